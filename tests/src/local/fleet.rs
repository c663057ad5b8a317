//! The nodes and the one release that a test works with, on a cluster of its own or a shared one.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use refit_api::{Liveness, NodeCapability, NodeCapabilityStatus};
use serde_json::json;
use tokio::sync::{OnceCell, Semaphore};

use super::history::Recorder;
use super::{Cluster, History, Launch, Node, PATIENCE, Server};
use crate::control_plane::{ControlPlane, log};
use crate::eventually::{Diagnose, eventually};
use crate::inventory::first_inventory_is_taken;
use crate::kubectl::Kubectl;
use crate::loopback::Subnet;
use crate::paths::scratch;

/// Each node has its fleet's name in this label, and the fleet's release selects by it.
pub const FLEET_LABEL: &str = "fleet";
const SHARED_OPERATOR: &str = "operator-shared";

/// Statics are never dropped: this cluster's watchdog ends it when the tests have ended.
static SHARED: OnceCell<(Arc<Cluster>, Server)> = OnceCell::const_new();
static SHARED_NAMES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// More control planes than this starve each other as they start, on a small machine.
static STARTING_CLUSTERS: Semaphore = Semaphore::const_new(2);

/// Dropping a fleet kills its processes. If the test is panicking, it first prints a diagnosis.
pub struct Fleet {
    /// Also the name of its release.
    pub name: String,
    pub nodes: Vec<Node>,
    /// The replicas that this fleet started, so none on the shared cluster.
    pub operators: Vec<Server>,
    pub client: Client,
    recorder: Recorder,
    nodes_made: usize,
    cluster: Arc<Cluster>,
}

impl Fleet {
    /// Online nodes on the cluster that tests share, whose operator and API server they must not
    /// disturb. No two tests may use one name.
    pub async fn shared(name: &str, nodes: usize) -> Result<Self> {
        ensure!(SHARED_NAMES.lock().insert(name.into()), "another test has a fleet named {name}");
        let start = async || {
            let cluster = throwaway_cluster("shared").await?;
            let client = cluster.plane.kubectl().client().await?;
            let launch = Launch::flags(&["--grace=5s"]);
            let operator = cluster.start_operator(&client, SHARED_OPERATOR, &launch).await?;
            anyhow::Ok((Arc::new(cluster), operator))
        };
        let (cluster, _) = SHARED.get_or_try_init(start).await?;
        let mut fleet = Self::on(cluster.clone(), name).await?;
        fleet.add_nodes(nodes, &Launch::default()).await?;
        Ok(fleet)
    }

    /// A cluster of its own, with no operator or node yet.
    pub async fn private(name: &str) -> Result<Self> {
        let _permit = STARTING_CLUSTERS.acquire().await?;
        Self::on(throwaway_cluster(name).await?, name).await
    }

    /// A cluster of its own, with one operator and Online nodes, all with default settings.
    pub async fn private_with_nodes(name: &str, nodes: usize) -> Result<Self> {
        let mut fleet = Self::private(name).await?;
        fleet.add_operator(&Launch::default()).await?;
        fleet.add_nodes(nodes, &Launch::default()).await?;
        Ok(fleet)
    }

    /// An empty fleet on any cluster.
    pub async fn on(cluster: impl Into<Arc<Cluster>>, name: &str) -> Result<Self> {
        let cluster = cluster.into();
        let kubectl = cluster.plane.kubectl();
        // The watch must reconnect at once after an outage, or it could miss a whole task.
        let (client, watching) = (kubectl.client().await?, kubectl.client_without_retries().await?);
        Ok(Self {
            name: name.to_owned(),
            nodes: Vec::new(),
            operators: Vec::new(),
            recorder: Recorder::start(Api::all(watching), name).await?,
            nodes_made: 0,
            client,
            cluster,
        })
    }

    /// Starts one more replica, `operator-1` first, and waits until it is ready.
    pub async fn add_operator(&mut self, launch: &Launch) -> Result<()> {
        let name = format!("operator-{}", self.operators.len() + 1);
        self.operators.push(self.cluster.start_operator(&self.client, &name, launch).await?);
        let operator = &self.operators[self.operators.len() - 1];
        let ready = async || operator.page("/readyz").await.map(drop);
        self.comes_up(operator, &format!("{name} is ready"), ready).await
    }

    /// Starts more nodes, `<fleet>-1` first, and waits until they are Online.
    pub async fn add_nodes(&mut self, count: usize, launch: &Launch) -> Result<()> {
        let numbers = (self.nodes_made + 1..).take(count);
        let names: Vec<String> = numbers.map(|number| format!("{}-{number}", self.name)).collect();
        self.add_named_nodes(&names, launch).await
    }

    /// Starts more nodes, and waits until they are Online.
    pub async fn add_named_nodes(&mut self, names: &[String], launch: &Launch) -> Result<()> {
        let labels = json!({FLEET_LABEL: self.name});
        for name in names {
            self.nodes.push(self.cluster.start_node(&self.client, name, &labels, launch).await?);
            self.nodes_made += 1;
        }
        for name in names {
            let online = async || self.node_is(name, Liveness::Online).await;
            self.comes_up(&self.node(name)?.sidecar, &format!("{name} is Online"), online).await?;
        }
        // Its first Inventory task would race with whatever the test does to the node next.
        for name in names.iter().filter(|_| launch.takes_inventory()) {
            let taken = async || first_inventory_is_taken(&self.client, name).await;
            self.until(&format!("{name} has answered its first Inventory task"), taken).await?;
        }
        Ok(())
    }

    /// Kills a node's sidecar, and starts it again at a new address.
    pub async fn move_node(&mut self, name: &str, launch: &Launch) -> Result<()> {
        self.replace_sidecar(name, &launch.clone().at(self.cluster.next_ip()?)).await
    }

    /// Kills a node's sidecar if it still runs, and starts another on the same folders.
    pub async fn replace_sidecar(&mut self, name: &str, launch: &Launch) -> Result<()> {
        self.node_mut(name)?.sidecar.process.kill();
        let ip = launch.ip.unwrap_or(self.node(name)?.ip);
        *self.node_mut(name)? = self.cluster.start_sidecar(&self.client, name, ip, launch).await?;
        Ok(())
    }

    /// Deletes a Node, and kills what runs on it.
    pub async fn delete_node(&mut self, name: &str) -> Result<()> {
        self.api::<NodeObject>().delete(name, &DeleteParams::default()).await?;
        self.nodes.retain(|node| node.name != name);
        Ok(())
    }

    /// Sets a label of a Node, or removes it.
    pub async fn label(&self, node: &str, key: &str, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {key: value}}}));
        self.api::<NodeObject>().patch(node, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Sets a Node's Ready condition, as its kubelet or the node controller would.
    pub async fn set_ready(&self, node: &str, ready: bool) -> Result<()> {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "Unknown" }});
        let patch = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        self.api::<NodeObject>().patch_status(node, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        Ok(&self.nodes[self.position(name)?])
    }

    pub fn node_mut(&mut self, name: &str) -> Result<&mut Node> {
        let position = self.position(name)?;
        Ok(&mut self.nodes[position])
    }

    /// The status of a node's NodeCapability.
    pub async fn node_status(&self, name: &str) -> Result<NodeCapabilityStatus> {
        Ok(self.api::<NodeCapability>().get(name).await?.status.unwrap_or_default())
    }

    /// Waits for the operator's verdict on a node.
    pub async fn node_becomes(&self, name: &str, wanted: Liveness) -> Result<()> {
        self.until(&format!("{name} is {wanted}"), async || self.node_is(name, wanted).await).await
    }

    /// The fleet's first replica, or else the shared cluster's.
    pub fn operator(&self) -> Result<&Server> {
        let shared = SHARED.get().filter(|(cluster, _)| Arc::ptr_eq(cluster, &self.cluster));
        self.operators.first().or(shared.map(|(_, operator)| operator)).context("no operator runs")
    }

    /// Everything that has happened to the release's tasks, up to this moment.
    pub async fn history(&self) -> Result<History> {
        let tasks = self.recorder.list().await?;
        self.until("the watch on tasks has caught up", async || self.recorder.through(&tasks)).await
    }

    /// Calls `probe` until it succeeds, and describes the fleet if it never does.
    pub async fn until<T>(&self, what: &str, probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        eventually(self, what, PATIENCE, probe).await
    }

    /// A cluster-scoped kind, as an administrator.
    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn kubectl(&self) -> Kubectl {
        self.plane().kubectl()
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.cluster.plane
    }

    /// The control plane of a private cluster, to stop and start.
    pub fn plane_mut(&mut self) -> Result<&mut ControlPlane> {
        Ok(&mut self.own_cluster()?.plane)
    }

    /// Leaves a private cluster and all its processes running after this program.
    pub fn detach(mut self) -> Result<()> {
        self.own_cluster()?.detach();
        let sidecars = self.nodes.iter_mut().map(|node| &mut node.sidecar);
        sidecars.chain(&mut self.operators).for_each(|server| server.process.detach());
        Ok(())
    }

    async fn node_is(&self, name: &str, wanted: Liveness) -> Result<()> {
        let liveness = self.node_status(name).await?.liveness;
        ensure!(liveness == Some(wanted), "it is {liveness:?}");
        Ok(())
    }

    /// Like [`Self::until`], but gives up at once if the server exits.
    async fn comes_up(
        &self,
        server: &Server,
        what: &str,
        probe: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let process = &server.process;
        self.until(what, async || if process.is_running() { probe().await } else { Ok(()) })
            .await?;
        ensure!(process.is_running(), "a process exited as it started:\n{}", process.tail(20));
        Ok(())
    }

    fn own_cluster(&mut self) -> Result<&mut Cluster> {
        Arc::get_mut(&mut self.cluster).context("other tests use this cluster; use Fleet::private")
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.nodes.iter().position(|node| node.name == name);
        position.with_context(|| format!("the fleet has no node {name}"))
    }

    fn node_names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| node.name.as_str())
    }
}

impl Diagnose for Fleet {
    fn diagnose(&self) -> String {
        let kubectl = self.kubectl();
        let tasks = format!("--field-selector=spec.plugin={}", self.name);
        let nodes: Vec<&str> =
            ["get", "nodecapabilities"].into_iter().chain(self.node_names()).collect();
        let mut report = [
            kubectl.show(&["describe", "pluginrelease", &self.name]),
            kubectl.show(&["get", "synctasks", &tasks]),
            kubectl.show(&nodes),
        ]
        .concat();
        if let Ok(shared) = fs::read_to_string(log(self.plane().dir(), SHARED_OPERATOR)) {
            let ours = |line: &&str| line.contains(&self.name) || line.contains("ERROR");
            let lines: Vec<&str> = shared.lines().rev().filter(ours).take(40).collect();
            report += &format!("--- {SHARED_OPERATOR}, newest first\n{}\n", lines.join("\n"));
        }
        report.extend(self.operators.iter().map(|operator| operator.process.tail(40)));
        report.extend(self.nodes.iter().map(|node| node.sidecar.process.tail(10)));
        report
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.diagnose());
        }
        // Dead nodes would stay in the other fleets' rings of peers.
        if self.own_cluster().is_err() && !self.nodes.is_empty() {
            let delete = ["delete", "nodes", "--wait=false"].into_iter().chain(self.node_names());
            let _ = self.kubectl().run(delete);
        }
    }
}

async fn throwaway_cluster(name: &str) -> Result<Cluster> {
    Cluster::start(&scratch(name)?.keep(), Subnet::random()).await
}
