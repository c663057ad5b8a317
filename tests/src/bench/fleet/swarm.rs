//! Thousands of sidecars in this process, each with its own Node, token, connections and key.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use kube::{Api, Client, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::memory_host::{MemoryHost, Tally};
use crate::control_plane::ControlPlane;
use crate::kubectl::NAMESPACE;
use crate::local::{node_object, token};
use crate::paths::text;

const NODES_MADE_AT_ONCE: usize = 32;
/// On the loopback interface, where the nodes send each other their heartbeats.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 100, 100, 0);

/// What the sidecars do beside their tasks. They never share artifacts, since they install none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Features {
    TasksOnly,
    HeartbeatsAndInventory,
}

pub(super) struct Swarm {
    features: Features,
    pub(super) nodes: BTreeMap<String, Node>,
    pub(super) tally: watch::Sender<Tally>,
    sidecars: JoinSet<()>,
    /// The sidecars have a runtime of their own, so that they do not stall while the benchmark
    /// blocks to start or stop a process.
    runtime: Option<Runtime>,
    /// The state folders are in memory, since real nodes would not share one disk.
    state: TempDir,
}

pub(super) struct Node {
    pub(super) access: Config,
    ip: Ipv4Addr,
    host: MemoryHost,
}

impl Swarm {
    /// Registers the Nodes, as their kubelets would. No sidecar runs yet.
    pub(super) async fn create(
        plane: &ControlPlane,
        admin: &Client,
        size: usize,
        features: Features,
    ) -> Result<Self> {
        // A sidecar holds one connection for its watch, and one or two for its calls.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

        let tally = watch::Sender::default();
        let create = async |number: u32| {
            let name = format!("node-{number:04}");
            let ip = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number);
            let zone = json!({"topology.kubernetes.io/zone": format!("zone-{}", number % 3)});
            let object = node_object(&name, ip.into(), &zone)?;
            Api::all(admin.clone()).create(&PostParams::default(), &object).await?;
            let access = plane.access(token(admin, "refit-sidecar", Some(&name)).await?)?;
            anyhow::Ok((name, Node { access, ip, host: MemoryHost::new(tally.clone()) }))
        };
        let nodes = stream::iter(1..).take(size).map(create).buffer_unordered(NODES_MADE_AT_ONCE);
        Ok(Self {
            features,
            nodes: nodes.try_collect().await?,
            tally,
            sidecars: JoinSet::new(),
            state: TempDir::with_prefix_in("refit-swarm-", "/dev/shm")?,
            runtime: Some(Runtime::new()?),
        })
    }

    /// Starts up to `count` more sidecars, and says how many run.
    pub(super) fn start(&mut self, count: usize) -> Result<usize> {
        let _inside = self.runtime.as_ref().map(Runtime::enter);
        for (name, node) in self.nodes.iter().skip(self.sidecars.len()).take(count) {
            let has_all = self.features == Features::HeartbeatsAndInventory;
            let arguments = [
                "refit-sidecar".into(),
                format!("--namespace={NAMESPACE}"),
                format!("--node-name={name}"),
                format!("--node-ip={}", node.ip),
                format!("--state-dir={}", text(self.state.path().join(name))),
            ];
            let no_inventory = (!has_all).then(|| "--inventory-interval=0s".into());
            let options =
                refit_sidecar::Options::try_parse_from(arguments.into_iter().chain(no_inventory))?;
            let (access, host) = (node.access.clone(), node.host.clone());
            self.sidecars.spawn(refit_sidecar::serve_alone(&options, access, host, has_all)?);
        }
        Ok(self.sidecars.len())
    }

    /// Ends every sidecar without telling the API server. Hosts and state folders stay.
    pub(super) async fn kill(&mut self) {
        self.sidecars.shutdown().await;
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        // A plain drop would block, which the caller's runtime forbids.
        if let Some(runtime) = self.runtime.take() {
            std::thread::scope(|scope| _ = scope.spawn(|| drop(runtime)));
        }
    }
}
