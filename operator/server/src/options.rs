//! The command line.

use std::net::{IpAddr, SocketAddr};

use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use refit_api::{Amount, Span};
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
    #[arg(long, env = "REFIT_HTTP", default_value = "0.0.0.0:19790")]
    http: SocketAddr,
    /// Serve them on this address alone, with the port of --http.
    #[arg(long, env = "REFIT_HTTP_IP")]
    http_ip: Option<IpAddr>,
    /// The node that this replica runs on.
    #[arg(long, env = "REFIT_NODE_NAME")]
    pub(crate) node_name: Option<String>,
    /// The workload check's pod, as JSON. Without it, no release gets that check.
    #[arg(long, env = "REFIT_PROBE_POD", value_parser = |json: &str| serde_json::from_str::<Pod>(json))]
    pub(crate) probe_pod: Option<Pod>,
    /// How many nodes may be drained or rebooting at once, over all releases.
    #[arg(long, env = "REFIT_MAX_DISRUPTED", default_value = "10%", value_parser = amount)]
    max_disrupted: Amount,
    /// The key of the taint to lift once a node's required plugins are healthy.
    #[arg(long, env = "REFIT_STARTUP_TAINT", default_value = refit_api::STARTUP_TAINT)]
    startup_taint: String,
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

fn amount(text: &str) -> serde_json::Result<Amount> {
    serde_json::from_value(text.parse::<u32>().map_or(text.into(), Into::into))
}

impl Options {
    pub(crate) fn http_address(&self) -> SocketAddr {
        SocketAddr::new(self.http_ip.unwrap_or(self.http.ip()), self.http.port())
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            grace: self.grace.duration(),
            node_retention: self.node_retention.duration(),
            sharing: self.sharing,
            workload_check: self.probe_pod.is_some(),
            max_disrupted: self.max_disrupted,
            startup_taint: self.startup_taint.clone(),
            ..Settings::default()
        }
    }
}
