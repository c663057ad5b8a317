//! The cluster of `make up`, which outlives the command, and the `cluster.json` that describes it.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::cluster::OPERATOR_PORT;
use super::{Cluster, Fleet, Launch, MAX_NODES, Server};
use crate::control_plane::{log, logs};
use crate::kubectl::NAMESPACE;
use crate::loopback::Subnet;
use crate::paths::{product, text, tool};
use crate::process::ProcessRecord;

/// The content of `cluster.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub kubeconfig: PathBuf,
    pub bin: PathBuf,
    pub namespace: String,
    pub operator: Running,
    pub nodes: Vec<Host>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub ip: IpAddr,
    pub root: PathBuf,
    pub state: PathBuf,
    #[serde(flatten)]
    pub sidecar: Running,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    pub http: SocketAddr,
    /// The command that starts the process again. Its last word names the process.
    pub restart: Vec<String>,
}

/// The folder that holds `cluster.json` and, in `cluster/`, everything else.
#[derive(Debug)]
pub struct StandingCluster(PathBuf);

impl StandingCluster {
    pub fn at(dir: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(dir)?))
    }

    /// Starts the cluster, and returns once every node is Online.
    pub async fn up(&self, names: &[String]) -> Result<Description> {
        ensure!(names.len() <= MAX_NODES.into(), "a local cluster has at most {MAX_NODES} nodes");
        ensure!(
            !ProcessRecord::all(&logs(&self.home())).iter().any(ProcessRecord::is_running),
            "a cluster is running in {}; run `make down`, or choose another folder with DEV=",
            self.0.display()
        );
        self.down()?;

        // The cluster that can bind the operator's usual address gets the first subnet.
        let claim = TcpListener::bind((Subnet::FIRST.host(1), OPERATOR_PORT));
        let subnet = if claim.is_ok() { Subnet::FIRST } else { Subnet::random() };
        let cluster = Cluster::start(&self.home(), subnet).await?;
        self.fill_bin()?;
        let mut fleet = Fleet::on(cluster, "local").await?;
        drop(claim);
        fleet.add_operator(&Launch::default()).await?;
        fleet.add_named_nodes(names, &Launch::default()).await?;

        let description = self.describe(&fleet)?;
        self.save(&description)?;
        fleet.detach()?;
        Ok(description)
    }

    /// Stops the cluster, if there is one, and deletes its files.
    pub fn down(&self) -> Result<()> {
        Cluster::destroy(&self.home())?;
        if self.file().exists() {
            fs::remove_file(self.file())?;
        }
        Ok(())
    }

    /// Starts an operator or sidecar again, first killing it if it still runs.
    pub fn restart(&self, name: &str) -> Result<()> {
        // Two restarts at once must not lose each other's pid.
        let lock = File::open(self.home()).context("there is no cluster; run `make up`")?;
        lock.lock()?;
        let mut description = self.load()?;
        let sidecars = description.nodes.iter_mut().map(|node| &mut node.sidecar);
        let running = (sidecars.chain([&mut description.operator]))
            .find(|running| running.restart.last().is_some_and(|last| last == name))
            .with_context(|| format!("{} has no process named {name}", self.file().display()))?;

        let record = ProcessRecord::of(&log(&self.home(), name))?;
        record.kill();
        let mut process = record.spawn()?;
        process.detach();
        running.pid = process.pid();
        self.save(&description)
    }

    pub fn load(&self) -> Result<Description> {
        Ok(serde_json::from_slice(&fs::read(self.file())?)?)
    }

    /// Where `cluster.json` is.
    pub fn file(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    fn home(&self) -> PathBuf {
        self.0.join("cluster")
    }

    fn bin(&self) -> PathBuf {
        self.home().join("bin")
    }

    fn fill_bin(&self) -> Result<()> {
        fs::create_dir(self.bin())?;
        for name in ["kubectl", "helm"] {
            symlink(tool(name)?, self.bin().join(name))?;
        }
        for name in ["kubectl-refit", "kubectl_complete-refit"] {
            symlink(product("kubectl-refit")?, self.bin().join(name))?;
        }
        // A copy, so that `make down` needs no build, even after `cargo clean`.
        fs::copy(product("refit-dev")?, self.bin().join("refit-dev"))?;
        Ok(())
    }

    fn describe(&self, fleet: &Fleet) -> Result<Description> {
        let running = |server: &Server| {
            let name = server.process.log().file_stem().unwrap_or_default();
            let program = text(self.bin().join("refit-dev"));
            let restart =
                vec![program, "restart".into(), "--dir".into(), text(&self.0), text(name)];
            Running { pid: server.process.pid(), http: server.http, restart }
        };
        let nodes = fleet.nodes.iter().map(|node| Host {
            name: node.name.clone(),
            ip: node.ip,
            root: node.root.clone(),
            state: node.state.clone(),
            sidecar: running(&node.sidecar),
        });
        Ok(Description {
            kubeconfig: fleet.plane().kubeconfig(),
            bin: self.bin(),
            namespace: NAMESPACE.to_owned(),
            operator: running(fleet.operator()?),
            nodes: nodes.collect(),
        })
    }

    /// Replaces the file in one step, since scripts read it at any time.
    fn save(&self, description: &Description) -> Result<()> {
        let draft = self.home().join("cluster.json.new");
        fs::write(&draft, serde_json::to_string_pretty(description)? + "\n")?;
        Ok(fs::rename(draft, self.file())?)
    }
}
