//! The command line.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use bytesize::ByteSize;
use refit_api::{Guardrails, NodeClass, Span};
use refit_host::{Downloads, Executor};
use refit_service::LogOptions;
use refit_tasks::Settings;

use crate::mesh;

/// Leaves most of a 20 Mbit/s link to the node's own work.
const EDGE_BANDWIDTH: ByteSize = ByteSize::mib(1);

/// Installs Refit's plugins on one node, and reports on them.
///
/// It finds the API server through KUBECONFIG, or else its pod's service account.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Options {
    /// The namespace that Refit is installed in
    #[arg(long, env = "REFIT_NAMESPACE")]
    pub(crate) namespace: String,
    /// The name of this node's Node
    #[arg(long, env = "REFIT_NODE_NAME")]
    pub(crate) node_name: String,
    /// The address at which peers and health checks reach this node
    #[arg(long, env = "REFIT_NODE_IP")]
    pub(crate) node_ip: IpAddr,
    /// Where to keep the node's key, revisions and replaced files. It must outlive the sidecar
    #[arg(long, env = "REFIT_STATE_DIR")]
    pub(crate) state_dir: PathBuf,
    /// Keep every plugin's paths beneath this folder [default: STATE_DIR/root]
    #[arg(long, env = "REFIT_ROOT")]
    root: Option<PathBuf>,
    /// Change the real host, whose / is mounted here. It needs a privileged pod with hostPID
    #[arg(long, env = "REFIT_HOST_ROOT", conflicts_with = "root")]
    host_root: Option<PathBuf>,
    /// The port for metrics and probes, on the node's IP
    #[arg(long, env = "REFIT_HTTP_PORT", default_value_t = 19791)]
    http_port: u16,
    /// Another address for metrics and probes, as IP:PORT
    #[arg(long, env = "REFIT_HTTP", conflicts_with = "http_port")]
    http: Option<SocketAddr>,
    /// Limits on what any release may do, as JSON: the chart's guardrails
    #[arg(long, env = "REFIT_GUARDRAILS", default_value = "{}")]
    guardrails: Guardrails,
    #[command(flatten)]
    pub(crate) bandwidth: Bandwidth,
    /// How much of the state folder downloads may keep [default: 1Gi]
    #[arg(long, env = "REFIT_CACHE_SIZE")]
    cache_size: Option<ByteSize>,
    /// A PEM file of certificate authorities that downloads trust, beside the host's
    #[arg(long, env = "REFIT_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Whether to talk to other sidecars on the TCP port of the heartbeats, to share artifacts
    /// and to forward receipts
    #[arg(long, env = "REFIT_SHARING", default_value_t = true, action = clap::ArgAction::Set)]
    pub(crate) sharing: bool,
    /// How often to look for changes in the node's inventory; 0s reports none
    #[arg(long, env = "REFIT_INVENTORY_INTERVAL", default_value = "5m")]
    inventory_interval: Span,
    #[command(flatten)]
    pub(crate) mesh: mesh::Options,
    #[command(flatten)]
    pub logs: LogOptions,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Bandwidth {
    /// The most to download in a second, and to send to peers, such as 500k or 2Mi; 0 for no limit [default: 1Mi on a
    /// node of class Edge, else no limit]
    #[arg(long, env = "REFIT_BANDWIDTH_LIMIT")]
    bandwidth_limit: Option<ByteSize>,
}

impl Bandwidth {
    pub(crate) fn bytes_per_second(self, class: NodeClass) -> Option<u64> {
        let default = (class == NodeClass::Edge).then_some(EDGE_BANDWIDTH);
        self.bandwidth_limit.or(default).map(|limit| limit.as_u64()).filter(|limit| *limit > 0)
    }
}

impl Options {
    pub(crate) fn host(&self) -> refit_host::Config {
        let mut downloads = Downloads { ca_file: self.ca_file.clone(), ..Downloads::default() };
        if let Some(size) = self.cache_size {
            downloads.cache_bytes = size.as_u64();
        }
        refit_host::Config {
            state_dir: self.state_dir.clone(),
            executor: self.executor(),
            node_name: self.node_name.clone(),
            node_ip: self.node_ip,
            guardrails: self.guardrails.clone(),
            downloads,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        let interval = Some(self.inventory_interval.duration()).filter(|it| !it.is_zero());
        Settings { guardrails: self.guardrails.clone(), inventory_interval: interval }
    }

    pub(crate) fn http_address(&self) -> SocketAddr {
        self.http.unwrap_or(SocketAddr::new(self.node_ip, self.http_port))
    }

    pub(crate) fn executor(&self) -> Executor {
        match (self.host_root.clone(), self.root.clone()) {
            (Some(root), _) => Executor::Host { root },
            (None, root) => {
                Executor::Confined { root: root.unwrap_or_else(|| self.state_dir.join("root")) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Parser, error::ErrorKind};

    use super::*;

    fn parse(more: &str) -> Result<Options, clap::Error> {
        let needed = "refit-sidecar --namespace ns --node-name a --node-ip ::1 --state-dir /state";
        Options::try_parse_from(needed.split(' ').chain(more.split_whitespace()))
    }

    #[test]
    fn the_real_host_is_changed_only_when_asked_for() {
        let executor = |more| parse(more).unwrap().executor();
        assert!(matches!(executor(""), Executor::Confined { root } if root == *"/state/root"));
        assert!(matches!(executor("--host-root /host"), Executor::Host { .. }));
        let both = parse("--host-root /host --root /tmp").unwrap_err();
        assert_eq!(both.kind(), ErrorKind::ArgumentConflict);
    }

    #[test]
    fn only_an_edge_node_has_a_bandwidth_limit_unless_one_is_given() {
        let limits = |more| {
            let bandwidth = parse(more).unwrap().bandwidth;
            [NodeClass::Server, NodeClass::Edge].map(|class| bandwidth.bytes_per_second(class))
        };
        assert_eq!(limits(""), [None, Some(1 << 20)]);
        assert_eq!(limits("--bandwidth-limit 500k"), [Some(500_000); 2]);
        assert_eq!(limits("--bandwidth-limit 2Mi"), [Some(2 << 20); 2]);
        assert_eq!(limits("--bandwidth-limit 0"), [None; 2]);
    }

    #[test]
    fn a_mistyped_guardrail_stops_the_start() {
        let error = parse(r#"--guardrails {"allowedPath":[]}"#).unwrap_err();
        assert!(error.to_string().contains("unknown field `allowedPath`"), "{error}");
    }

    #[test]
    fn http_is_served_on_the_node_ip_unless_given_an_address() {
        let address = |more| parse(more).unwrap().http_address().to_string();
        assert_eq!(address(""), "[::1]:19791");
        assert_eq!(address("--http-port 80"), "[::1]:80");
        assert_eq!(address("--http 127.0.0.1:81"), "127.0.0.1:81");
    }
}
