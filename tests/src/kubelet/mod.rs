//! A Kubernetes cluster with real kubelets on one machine. It needs root, and no registry.
//!
//! Each node has its own network, root filesystem and systemd, so a plugin can break it freely.
//! It is a container, or a virtual machine with a kernel and a boot loader too.

mod boot;
mod cgroup;
mod container;
mod disk;
mod network;
mod node;
mod refit;
mod site;
mod tree;
mod vm;
mod workloads;

use std::fmt::Debug;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::runtime::{Handle, RuntimeFlavor};

pub use self::boot::Machine;
use self::cgroup::Cgroups;
pub use self::network::{DNS_IP, GATEWAY, Link};
use self::network::{Entered, Namespace};
pub use self::node::Node;
pub use self::refit::{OPERATOR_ON_FIRST_NODE, workers};
use self::site::Site;
pub use self::site::clear;
pub use self::tree::Tree;
pub use self::vm::Debian;
pub use self::workloads::BROKEN_BRIDGE;
use crate::audit::AuditLog;
use crate::control_plane::{ControlPlane, Network, log};
use crate::eventually::{Diagnose, eventually};
use crate::image;
use crate::kubectl::Kubectl;
use crate::origin::Origin;
use crate::process::{Cmd, Process};

/// An image on every node, with nothing but `/bin/busybox`. It is also the pods' sandbox.
pub const BUSYBOX: &str = "testbed.invalid/busybox:1";

/// Long enough for anything that is going to happen, also on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(240);
/// The same with an emulated processor, and a boot that has to run out of time.
const PATIENCE_WITH_MACHINES: Duration = Duration::from_mins(15);

/// A file that nodes need from this machine, and the Debian package that has it.
const REQUIREMENTS: [(&str, &str); 8] = [
    ("/bin/busybox", "busybox-static"),
    ("/lib/systemd/systemd", "systemd"),
    ("/sbin/bridge", "iproute2"),
    ("/usr/bin/containerd", "containerd"),
    ("/usr/lib/cni/bridge", "containernetworking-plugins"),
    ("/usr/sbin/dnsmasq", "dnsmasq-base"),
    ("/usr/sbin/nft", "nftables"),
    ("/usr/sbin/runc", "runc"),
];

/// A running cluster. Nothing of it is left after a drop, or after this program is killed.
///
/// Until then, the thread that started it is on its network: it can dial any node or pod, and
/// nothing else.
pub struct Cluster {
    nodes: Vec<Node>,
    client: Client,
    control_plane: ControlPlane,
    _dns: Process,
    _entered: Entered,
    site: Site,
}

impl Cluster {
    /// Starts `node-1` and so on, each with Refit's image, and waits until all are Ready.
    pub async fn start(size: u8) -> Result<Self> {
        Self::of(&vec![None; size.into()]).await
    }

    /// `node-1` is a container, for the operator, and `node-2` a virtual machine.
    pub async fn with_virtual_machine(system: Debian) -> Result<Self> {
        Self::of(&[None, Some(system)]).await
    }

    async fn of(systems: &[Option<Debian>]) -> Result<Self> {
        check_machine(systems.len())?;
        // While this thread can still reach Debian's mirror.
        systems.iter().flatten().try_for_each(|system| system.root().map(drop))?;
        let site = Site::claim()?;
        let hub = Namespace::with_bridge(site.name()?)?;
        let entered = hub.enter()?;
        let network = Network::Namespace(GATEWAY);
        let mut control_plane = ControlPlane::start(&site.dir, network).await?;
        control_plane.start_controllers()?;
        let dns = hub.dns().spawn(&log(&site.dir, "dnsmasq"))?;

        image::write(&site.images().join("refit.tar"))?;
        fs::write(site.images().join("busybox.tar"), busybox_image()?)?;
        let kubeconfig = control_plane.kubeconfig();
        let mut nodes = Vec::new();
        for (number, system) in (1..).zip(systems) {
            let mut node = Node::new((&site, &hub), number, *system, &kubeconfig)?;
            node.power_on()?;
            nodes.push(node);
        }

        let client = control_plane.kubectl().client().await?;
        let cluster = Self { nodes, client, control_plane, _dns: dns, _entered: entered, site };
        for node in &cluster.nodes {
            cluster.wait_until_ready(node).await?;
        }
        Ok(cluster)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node with an index into [`Self::nodes`], to switch it on or off.
    pub fn node_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }

    /// The cluster's folder. Its namespaces and cgroups are named after it.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// An administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn kubectl(&self) -> Kubectl {
        self.control_plane.kubectl()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig()
    }

    pub fn audit(&self) -> AuditLog {
        self.control_plane.audit()
    }

    /// A new web server that the nodes can reach.
    pub fn origin(&self) -> Result<Origin> {
        Origin::start(TcpListener::bind((GATEWAY, 0))?)
    }

    /// Starts a program that ends with the cluster at the latest, with a log of that name.
    pub fn spawn(&self, name: &str, cmd: &Cmd) -> Result<Process> {
        cmd.spawn(&log(self.dir(), name))
    }

    pub fn patience(&self) -> Duration {
        if self.nodes.iter().any(Node::is_virtual) { PATIENCE_WITH_MACHINES } else { PATIENCE }
    }

    /// Calls `probe` until it succeeds, with all [`Self::patience`].
    pub async fn until<T>(&self, what: &str, probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        eventually(self, what, self.patience(), probe).await
    }

    /// Watches one object, and returns it the moment that it meets a condition.
    pub async fn watch<K>(
        &self,
        api: &Api<K>,
        name: &str,
        what: &str,
        condition: impl Fn(&K) -> bool,
    ) -> Result<K>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let met = await_condition(api.clone(), name, |k: Option<&K>| k.is_some_and(&condition));
        match tokio::time::timeout(self.patience(), met).await {
            Ok(object) => object?.with_context(|| format!("{name} is gone")),
            Err(_) => {
                bail!("waited in vain until {name} {what}\n\n{}", self.diagnose())
            }
        }
    }

    /// Plays a node's firmware: waits until it has shut itself down, and boots it again.
    pub async fn complete_reboot(&mut self, index: usize) -> Result<()> {
        self.wait_until_off(&self.nodes[index]).await?;
        self.nodes[index].power_on()?;
        self.wait_until_ready(&self.nodes[index]).await
    }

    pub async fn wait_until_off(&self, node: &Node) -> Result<()> {
        self.until(&format!("{} is off", node.name()), async || {
            ensure!(!node.is_on(), "it is on");
            Ok(())
        })
        .await
    }

    /// Waits until a node is Ready, as reported since its last boot.
    pub async fn wait_until_ready(&self, node: &Node) -> Result<()> {
        let nodes = Api::<core::Node>::all(self.client());
        self.until(&format!("{} is Ready", node.name()), async || {
            let status = nodes.get(node.name()).await?.status.context("it has no status")?;
            let mut conditions = status.conditions.iter().flatten();
            ensure!(conditions.any(|c| c.type_ == "Ready" && c.status == "True"), "it is not");
            let reported = status.node_info.unwrap_or_default().boot_id;
            ensure!(reported == node.boot_id()?, "its status is from an earlier boot");
            Ok(())
        })
        .await
    }
}

impl Diagnose for Cluster {
    fn diagnose(&self) -> String {
        self.kubectl().diagnose() + &self.nodes.iter().map(Node::diagnose).collect::<String>()
    }
}

/// Runs a cluster with Refit's image but no chart, until this program is interrupted.
pub async fn serve(size: u8, machine: Option<Debian>) -> Result<()> {
    let systems = std::iter::repeat_n(None, size.into()).chain(machine.map(Some));
    let cluster = Cluster::of(&Vec::from_iter(systems)).await?;
    println!("The nodes are Ready and have Refit's image. The chart is yours to install.");
    println!("Ctrl-C removes the cluster. To reach it:");
    let (name, kubeconfig) = (cluster.site.name()?, cluster.kubeconfig());
    println!("ip netns exec {name} kubectl get nodes --kubeconfig {}", kubeconfig.display());
    std::future::pending().await
}

/// The path of a program from a Debian package, or an error that names the package.
pub fn require<'a>(path: &'a str, package: &str) -> Result<&'a str> {
    ensure!(Path::new(path).exists(), "{path} is missing; run `apt-get install {package}`");
    Ok(path)
}

fn check_machine(size: usize) -> Result<()> {
    ensure!((1..=200).contains(&size), "a cluster has 1 to 200 nodes, not {size}");
    ensure!(rustix::process::geteuid().is_root(), "real kubelets need root; use sudo");
    ensure!(
        Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread,
        "only one thread joins the cluster's network; use a current-thread runtime"
    );
    for (path, package) in REQUIREMENTS {
        require(path, package)?;
    }
    Cgroups::detect()?.check()
}

fn busybox_image() -> Result<Vec<u8>> {
    let config = json!({"Entrypoint": ["/bin/busybox", "sleep", "inf"]});
    image::from_scratch(BUSYBOX, &[("bin/busybox", 0o755, &fs::read("/bin/busybox")?)], &config)
}
