//! Starts the control plane and the nodes, and waits for what they do.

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

use super::network::{Entered, GATEWAY, Namespace};
use super::node::Node;
use super::requirements::{busybox_image, check_machine};
use super::site::Site;
use super::vm::Debian;
use crate::audit::AuditLog;
use crate::control_plane::{ControlPlane, Network, log};
use crate::eventually::{Diagnose, eventually};
use crate::image;
use crate::kubectl::Kubectl;
use crate::origin::Origin;
use crate::process::{Cmd, Process};

/// Long enough for anything that is going to happen, also on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(240);
/// The same for virtual machines, whose processor may be emulated, and whose boot may have to time
/// out.
const PATIENCE_WITH_MACHINES: Duration = Duration::from_mins(15);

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
        // Build the root folders now, while this thread can still reach Debian's mirror.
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
