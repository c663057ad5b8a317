//! A control plane with the chart installed, and the operators and nodes that can join it.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Node as NodeObject, ServiceAccount};
use kube::api::{ApiResource, DynamicObject, PostParams, WatchParams};
use kube::{Api, Client};
use refit_api::{NodeCapability, PluginRelease, SyncTask};
use serde_json::{Value, json};

use super::{Node, Server};
use crate::control_plane::{Audit, ControlPlane, Network, log, logs};
use crate::eventually::eventually;
use crate::image::ARCH;
use crate::kubectl::{Kubectl, NAMESPACE};
use crate::loopback::{Subnet, free_port, free_udp_port};
use crate::paths::{chart, product};
use crate::process::{Cmd, ProcessRecord, Watchdog};

/// How long to wait for what should happen. It is generous, as only a failure takes all of it.
pub const PATIENCE: Duration = Duration::from_secs(120);

const NO_INVENTORY: &str = "--inventory-interval=0s";

/// Nodes count up from here, so that `node-1` has 127.0.0.11.
const FIRST_NODE: u8 = 11;
/// As many nodes as the subnet has addresses for.
pub const MAX_NODES: u8 = u8::MAX - FIRST_NODE;
pub(super) const OPERATOR_PORT: u16 = 9090;
const MAX_LABEL: usize = 63;
/// Only a folder with this file is ever deleted.
const MARKER: &str = "refit-cluster";
/// Nothing renews a token here, so it has to outlast any cluster.
const TOKEN_SECONDS: i64 = 365 * 24 * 60 * 60;

/// How to start an operator or a sidecar.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// More arguments, such as `--grace=2s`.
    pub flags: Vec<String>,
    /// More environment variables.
    pub env: Vec<(String, String)>,
    /// The URL of a proxy to call in place of the API server.
    pub via: Option<String>,
    /// A node's address, in place of the next one of the cluster's subnet.
    pub ip: Option<IpAddr>,
    /// A folder with another version's programs, to run in place of those just built.
    pub programs: Option<PathBuf>,
}

impl Launch {
    pub fn flags(flags: &[&str]) -> Self {
        Self { flags: flags.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    /// A sidecar that gets no Inventory task, for tests that count or intercept the writes of tasks.
    pub fn without_inventory() -> Self {
        Self::flags(&[NO_INVENTORY])
    }

    pub(super) fn takes_inventory(&self) -> bool {
        self.flags.iter().all(|flag| flag != NO_INVENTORY)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn via(self, url: String) -> Self {
        Self { via: Some(url), ..self }
    }

    pub fn at(self, ip: IpAddr) -> Self {
        Self { ip: Some(ip), ..self }
    }

    pub fn programs_in(self, folder: &Path) -> Self {
        Self { programs: Some(folder.to_owned()), ..self }
    }

    fn program(&self, name: &str) -> Result<PathBuf> {
        self.programs.as_ref().map_or_else(|| product(name), |folder| Ok(folder.join(name)))
    }
}

/// A local cluster. All its files are in one folder, which is deleted when the cluster is dropped
/// or its owner dies.
#[derive(Debug)]
pub struct Cluster {
    pub plane: ControlPlane,
    subnet: Subnet,
    next_node: AtomicU8,
    teardown: Teardown,
}

impl Cluster {
    /// Starts a cluster in `dir`, a new or empty folder.
    pub async fn start(dir: &Path, subnet: Subnet) -> Result<Self> {
        Self::start_with(dir, subnet, Audit::On, &chart()).await
    }

    pub async fn start_with(
        dir: &Path,
        subnet: Subnet,
        audit: Audit,
        chart: &Path,
    ) -> Result<Self> {
        let teardown = Teardown::arm(dir)?;
        let plane = ControlPlane::start_with(dir, Network::Loopback, audit).await?;
        plane.kubectl().install_chart_from(chart, &[])?;
        admission_in_force(&plane.kubectl()).await?;
        kinds_watchable(&plane.kubectl()).await?;
        Ok(Self { plane, subnet, next_node: FIRST_NODE.into(), teardown })
    }

    /// Starts an operator replica, with the chart's account.
    pub async fn start_operator(
        &self,
        client: &Client,
        name: &str,
        launch: &Launch,
    ) -> Result<Server> {
        let http = free_port(self.subnet.host(1), OPERATOR_PORT)?;
        let cmd = Cmd::new(launch.program("refit-operator")?)
            .flag("identity", name)
            .flag("http", http.to_string());
        let token = token(client, "refit-operator", None).await?;
        self.serve(name, cmd, http, &token, launch)
    }

    /// Registers a Ready node, as a kubelet would, and starts its sidecar.
    pub async fn start_node(
        &self,
        client: &Client,
        name: &str,
        labels: &Value,
        launch: &Launch,
    ) -> Result<Node> {
        let ip = launch.ip.map_or_else(|| self.next_ip(), Ok)?;
        let object = node_object(name, ip, labels)?;
        Api::all(client.clone()).create(&PostParams::default(), &object).await?;
        self.start_sidecar(client, name, ip, launch).await
    }

    /// Starts a registered node's sidecar, on the folders that an earlier one left.
    pub(super) async fn start_sidecar(
        &self,
        client: &Client,
        name: &str,
        ip: IpAddr,
        launch: &Launch,
    ) -> Result<Node> {
        // A node's name may be too long for a file's.
        let short = if name.len() <= MAX_LABEL { name.to_owned() } else { ip.to_string() };
        let home = self.plane.dir().join("nodes").join(&short);
        let (root, state) = (home.join("root"), home.join("state"));
        fs::create_dir_all(&root)?;
        fs::create_dir_all(&state)?;
        let http = free_port(ip, 9091)?;
        let cmd = Cmd::new(launch.program("refit-sidecar")?)
            .flag("node-name", name)
            .flag("node-ip", ip.to_string())
            .flag("root", &root)
            .flag("state-dir", &state)
            .flag("http-port", http.port().to_string())
            .flag("gossip-port", free_udp_port(ip, 9092)?.to_string());
        let token = token(client, "refit-sidecar", Some(name)).await?;
        let sidecar = self.serve(&format!("sidecar-{short}"), cmd, http, &token, launch)?;
        Ok(Node { name: name.to_owned(), ip, root, state, sidecar })
    }

    /// Leaves the control plane running after this program, until [`Cluster::destroy`].
    pub fn detach(&mut self) {
        self.plane.processes().for_each(|process| process.detach());
        self.teardown.watchdog = None;
    }

    /// Kills what still runs of the cluster in `dir`, and deletes the folder.
    pub fn destroy(dir: &Path) -> Result<()> {
        if !dir.join(MARKER).exists() {
            return Ok(());
        }
        ProcessRecord::all(&logs(dir)).iter().for_each(ProcessRecord::kill);
        fs::remove_dir_all(dir).with_context(|| format!("cannot delete {}", dir.display()))
    }

    pub(super) fn next_ip(&self) -> Result<IpAddr> {
        let next = |number: u8| number.checked_add(1);
        let number = self.next_node.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        let number =
            number.map_err(|_| anyhow!("a local cluster has at most {MAX_NODES} nodes"))?;
        Ok(self.subnet.host(number))
    }

    fn serve(
        &self,
        name: &str,
        cmd: Cmd,
        http: SocketAddr,
        token: &str,
        launch: &Launch,
    ) -> Result<Server> {
        let kubeconfig = self.plane.dir().join(format!("{name}.kubeconfig"));
        let url = launch.via.clone().unwrap_or_else(|| self.plane.url());
        self.plane.write_kubeconfig(&kubeconfig, &url, token)?;
        let cmd =
            cmd.flag("namespace", NAMESPACE).args(&launch.flags).env("KUBECONFIG", &kubeconfig);
        let cmd = launch.env.iter().fold(cmd, |cmd, (name, value)| cmd.env(name, value));
        Ok(Server { process: cmd.spawn(&log(self.plane.dir(), name))?, http, kubeconfig })
    }
}

/// Destroys a cluster on drop, or through a watchdog if this program ends first.
#[derive(Debug)]
struct Teardown {
    dir: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Teardown {
    fn arm(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let is_empty = fs::read_dir(dir)?.next().is_none();
        ensure!(is_empty, "{} holds other files; choose another folder", dir.display());
        fs::write(dir.join(MARKER), "")?;
        let destroy = Cmd::new(product("refit-dev")?).arg("destroy").arg(dir);
        Ok(Self { dir: dir.to_owned(), watchdog: Some(Watchdog::arm(&destroy)?) })
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        if self.watchdog.is_some()
            && let Err(error) = Cluster::destroy(&self.dir)
        {
            eprintln!("{error:#}");
        }
    }
}

/// The API server takes up a new admission policy a moment after it has stored it.
async fn admission_in_force(kubectl: &Kubectl) -> Result<()> {
    let tasks = Api::all(kubectl.client().await?);
    let forged: SyncTask = serde_json::from_value(removal_task("probe", "probe"))?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let refused = async || match tasks.create(&dry_run, &forged).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
        answer => bail!("an administrator's task was not forbidden: {answer:?}"),
    };
    eventually(kubectl, "the chart's admission policy is in force", PATIENCE, refused).await
}

/// The API server answers the first watch of a new kind with 429, while it fills its cache. A
/// leader that met that would list again a second later, in the middle of a test.
async fn kinds_watchable(kubectl: &Kubectl) -> Result<()> {
    let client = kubectl.client().await?;
    let kinds = [
        ApiResource::erase::<PluginRelease>(&()),
        ApiResource::erase::<NodeCapability>(&()),
        ApiResource::erase::<SyncTask>(&()),
    ];
    let watched = async || {
        for kind in &kinds {
            let api = Api::<DynamicObject>::all_with(client.clone(), kind);
            drop(api.watch(&WatchParams::default(), "0").await?);
        }
        Ok(())
    };
    eventually(kubectl, "Refit's kinds can be watched", PATIENCE, watched).await
}

/// A valid task, which only the operator may create.
pub fn removal_task(name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "refit.dev/v1alpha1",
        "kind": "SyncTask",
        "metadata": {"name": name},
        "spec": {
            "nodeName": node,
            "operation": "Remove",
            "plugin": name,
            "ttl": "1h",
            "sequence": 1,
            "attempt": {"serial": 1, "basis": ""},
        },
    })
}

/// A token of one of the chart's accounts. Bound to a node, it names that node as a pod's would.
pub(crate) async fn token(client: &Client, account: &str, node: Option<&str>) -> Result<String> {
    let bound = node.map(|name| json!({"apiVersion": "v1", "kind": "Node", "name": name}));
    let request: TokenRequest = serde_json::from_value(json!({
        "spec": {"audiences": [], "expirationSeconds": TOKEN_SECONDS, "boundObjectRef": bound},
    }))?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), NAMESPACE);
    let answer = accounts.create_token_request(account, &PostParams::default(), &request).await?;
    Ok(answer.status.context("the API server issued no token")?.token)
}

pub(crate) fn node_object(name: &str, ip: IpAddr, extra_labels: &Value) -> Result<NodeObject> {
    let mut labels = extra_labels.clone();
    if name.len() <= MAX_LABEL {
        labels["kubernetes.io/hostname"] = name.into();
    }
    labels["kubernetes.io/os"] = "linux".into();
    labels["kubernetes.io/arch"] = ARCH.into();
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "status": {
            "addresses": [{"type": "InternalIP", "address": ip}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {
                "architecture": ARCH,
                "operatingSystem": "linux",
                "systemUUID": uuid::Uuid::new_v4().to_string(),
            },
        },
    }))?)
}
