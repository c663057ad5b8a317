//! `refit-operator`: elects a leader, which watches the cluster and carries out the planner's plans.

mod events;
mod executor;
mod guarded;
mod jobs;
mod lease;
mod metrics;
mod operator;
mod options;
mod outbound;
mod pace;
mod penalties;
mod probe;
mod signer;
mod term;
mod untyped;
mod watch;
mod writer;

use std::time::Duration;

use clap::Parser;
use refit_service::{Admin, Connection, shutdown_token, start_watchdog};

use crate::{
    jobs::{Audit, InventoryMetrics, Prometheus},
    lease::Candidate,
    metrics::Metrics,
    operator::Operator,
    options::Options,
};

/// Enough for a page of a list from a busy API server.
const CALL_DEADLINE: Duration = Duration::from_secs(15);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if std::env::args_os().nth(1).is_some_and(|it| it == "probe") {
        probe::Role::parse_from(std::env::args_os().skip(1)).run().await?;
        // A name lookup that hangs would keep the runtime from ending.
        std::process::exit(0);
    }
    let options = Options::parse();
    options.log.init();
    let shutdown = shutdown_token()?;
    start_watchdog()?;
    let admin = Admin::default();
    let connection = Connection::open("refit-operator", CALL_DEADLINE, &admin.registry).await?;
    let metrics = Metrics::new(&admin.registry)?;
    let audit = Audit::new(options.audit_webhook.as_deref(), &admin.registry)?;
    let inventory = InventoryMetrics::new(&admin.registry)?;
    let candidate = Candidate::new(&connection, &options);
    tokio::spawn(candidate.clone().report_readiness(admin.readiness.gate("the Lease")));
    admin.serve(options.http_address(), Default::default()).await?;

    let prometheus = Prometheus::new(options.prometheus_url.clone())?;
    let operator =
        Operator { options, connection, metrics, prometheus, audit, inventory, shutdown };
    while let Some(lease) = operator.shutdown.run_until_cancelled(candidate.win()).await {
        operator.lead(lease).await;
    }
    Ok(())
}
