//! The command line.

use std::net::SocketAddr;

use clap::Parser;
use refit_api::Span;
use refit_planner::Settings;
use refit_service::LogOptions;

#[derive(Parser)]
#[command(version, about)]
pub(crate) struct Options {
    /// The namespace that holds the Lease, the signing key and the revisions.
    #[arg(long, env = "REFIT_NAMESPACE")]
    pub(crate) namespace: String,
    /// This replica's name, which no other running replica may have.
    #[arg(long, env = "REFIT_IDENTITY")]
    pub(crate) identity: String,
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, env = "REFIT_HTTP", default_value = "0.0.0.0:9090")]
    pub(crate) http: SocketAddr,
    /// How long the other replicas wait for a silent leader.
    #[arg(long, env = "REFIT_LEASE_DURATION", default_value = "15s", value_parser = lease_duration)]
    pub(crate) lease_duration: Span,
    /// How long nothing is overdue after a failover, an API outage or a sidecar's announced stop.
    #[arg(long, env = "REFIT_GRACE", default_value = "2m")]
    grace: Span,
    /// How long the NodeCapability of a deleted Node stays.
    #[arg(long, env = "REFIT_NODE_RETENTION", default_value = "1h")]
    node_retention: Span,
    /// Whether nodes get artifacts from each other, and ahead of their turn.
    #[arg(long, env = "REFIT_SHARING", default_value_t = true, action = clap::ArgAction::Set)]
    sharing: bool,
    /// The Prometheus that analyses query, unless they name their own.
    #[arg(long, env = "REFIT_PROMETHEUS_URL", hide_env_values = true)]
    pub(crate) prometheus_url: Option<String>,
    /// Where to post audit records. REFIT_AUDIT_TOKEN, if set, is sent as a bearer token.
    #[arg(long, env = "REFIT_AUDIT_WEBHOOK", hide_env_values = true)]
    pub(crate) audit_webhook: Option<String>,
    #[command(flatten)]
    pub(crate) log: LogOptions,
}

fn lease_duration(text: &str) -> anyhow::Result<Span> {
    let span = text.parse()?;
    anyhow::ensure!(span >= Span::seconds(1), "must be at least 1s");
    Ok(span)
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            grace: self.grace.duration(),
            node_retention: self.node_retention.duration(),
            sharing: self.sharing,
            ..Settings::default()
        }
    }
}
