//! A control plane, the operator and a swarm, and what the measures do with them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::api::ListParams;
use kube::{Api, Client};
use refit_api::{NodeCapability, Phase, PluginReleaseStatus, SyncTask};
use serde_json::json;
use tokio::time::sleep;

use super::memory_host::Tally;
use super::meters::{ApiMetrics, Writes, stored_bytes};
use super::swarm::{Features, Swarm};
use crate::bench::usage::cpu_seconds;
use crate::control_plane::Audit;
use crate::eventually::{Diagnose, eventually};
use crate::local::{Cluster, Launch, PATIENCE, Server, Spec};
use crate::loopback::Subnet;
use crate::paths::{chart, scratch};
use crate::release::Release;

const SIDECARS_STARTED_AT_ONCE: usize = 500;
/// A fleet that writes nothing for this long has no work left.
const QUIET: Duration = Duration::from_secs(1);
/// How much longer to wait for each task that a node is to run.
const PATIENCE_PER_TASK: Duration = Duration::from_millis(200);

pub struct Rig {
    pub(super) swarm: Swarm,
    pub(super) operator: Server,
    pub(super) admin: Client,
    pub(super) cluster: Cluster,
    /// How many releases there are.
    pub(super) plugins: usize,
    versions: usize,
    stored_by_the_chart: usize,
}

/// What a change to every node took. The parties' times are seconds of CPU.
#[derive(Debug)]
pub struct Cost {
    pub writes: Writes,
    pub(super) seconds: f64,
    pub(super) api_server: f64,
    pub(super) etcd: f64,
    pub(super) operator: f64,
    /// This process: the sidecars, or the floor's client.
    pub(super) clients: f64,
}

impl Rig {
    /// Returns once every node is Online and knows its peers.
    pub async fn start(nodes: usize, features: Features) -> Result<Self> {
        let dir = scratch("fleet")?.keep();
        let cluster = Cluster::start_with(&dir, Subnet::random(), Audit::Off, &chart()).await?;
        let admin = cluster.plane.kubectl().client().await?;
        let mut rig = Self {
            stored_by_the_chart: stored_bytes(cluster.plane.etcd_url()).await?,
            swarm: Swarm::create(&cluster.plane, &admin, nodes, features).await?,
            operator: cluster.start_operator(&admin, "operator", &Launch::default()).await?,
            admin,
            cluster,
            plugins: 0,
            versions: 0,
        };
        rig.start_sidecars().await?;
        rig.until("every node is Online", async || {
            let online = rig.nodes_that_are("Online").await?;
            ensure!(online == nodes, "{online} are");
            Ok(())
        })
        .await?;
        rig.settle().await?;
        Ok(rig)
    }

    /// Applies further releases until there are `count`, and waits for none.
    pub async fn add_plugins(&mut self, count: usize) -> Result<()> {
        self.swarm.tally.send_replace(Tally::default());
        while self.plugins < count {
            self.plugins += 1;
            self.release(self.plugins).apply(self.spec(self.plugins)).await?;
        }
        Ok(())
    }

    /// Waits until every node has every release, and only the last task of each is left.
    pub async fn converge(&self) -> Result<()> {
        for plugin in 1..=self.plugins {
            let status = self.verdict(plugin).await?;
            ensure!(!status.breaker.is_open(), "a breaker opened: {:?}", status.breaker);
        }
        self.wait_until_tidy().await
    }

    async fn wait_until_tidy(&self) -> Result<()> {
        let (tasks, one) =
            (Api::<SyncTask>::all(self.admin.clone()), ListParams::default().limit(1));
        self.until("the earlier tasks are deleted", async || {
            let page = tasks.list_metadata(&one).await?;
            let left = page.items.len() + page.metadata.remaining_item_count.unwrap_or(0) as usize;
            ensure!(left == self.nodes() * self.plugins, "there are {left} tasks");
            Ok(())
        })
        .await
    }

    /// Measures the rollout of a new version of the first plugin.
    pub async fn change(&mut self) -> Result<Cost> {
        self.next_version();
        self.cost(self.roll_out()).await
    }

    /// Measures the confirmation that makes the first plugin's revision stable, and the bulletin
    /// that announces it. That bulletin waits a while, and would fall into the next measure.
    pub async fn promote(&self) -> Result<Cost> {
        let spec = self.spec(1).rollout(json!({"breaker": {"observationWindow": "1s"}}));
        self.cost(async {
            self.release(1).apply(spec).await?;
            self.release(1).shows("it is stable", |it| it.stable_revision == it.revision).await?;
            let capabilities = Api::<NodeCapability>::all(self.admin.clone());
            self.until("a node has the bulletin", async || {
                let all = capabilities.list(&ListParams::default()).await?;
                let mut signed = all.iter().flat_map(|it| &it.spec.bulletin);
                ensure!(signed.any(|it| !it.bulletin.generations.is_empty()), "none has");
                Ok(())
            })
            .await
        })
        .await
    }

    /// Measures the return of every node to the stable revision, and the command that asks for it.
    pub(super) async fn roll_back(&self) -> Result<(Cost, f64)> {
        let mut answered = 0.0;
        let cost = self.cost(async {
            self.swarm.tally.send_replace(Tally::default());
            answered = self.command("rollback")?;
            self.hosts_show("all have gone back", |it| it.installs.len() >= self.nodes()).await?;
            self.release(1).reaches(Phase::RolledBack).await?;
            self.wait_until_tidy().await
        });
        Ok((cost.await?, answered))
    }

    /// Seconds that a command of `kubectl refit` takes on the first plugin.
    pub(super) fn command(&self, verb: &str) -> Result<f64> {
        let start = Instant::now();
        self.cluster.plane.kubectl().refit([verb, &plugin_name(1)])?.run()?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// The writes of a fleet that is left alone for this long.
    pub async fn idle(&self, span: Duration) -> Result<Writes> {
        let before = self.api_metrics().await?.writes();
        sleep(span).await;
        Ok(self.api_metrics().await?.writes().since(&before))
    }

    pub(super) fn nodes(&self) -> usize {
        self.swarm.nodes.len()
    }

    /// How many nodes have this liveness, according to the operator's metrics.
    pub(super) async fn nodes_that_are(&self, liveness: &str) -> Result<usize> {
        Ok(self.operator.metric("refit_nodes", &[("liveness", liveness)]).await? as usize)
    }

    pub(super) async fn start_sidecars(&mut self) -> Result<()> {
        loop {
            let running = self.swarm.start(SIDECARS_STARTED_AT_ONCE)?;
            self.until("the sidecars watch", async || self.are_watching(running).await).await?;
            if running == self.nodes() {
                return Ok(());
            }
        }
    }

    pub(super) async fn are_watching(&self, nodes: usize) -> Result<()> {
        let watching = self.api_metrics().await?.node_watches();
        if watching != nodes {
            // Poll slowly: a scrape costs the API server as much as dozens of writes.
            sleep(Duration::from_millis(500)).await;
        }
        ensure!(watching == nodes, "{watching} of {nodes} do");
        Ok(())
    }

    /// Makes the next [`Self::spec`] a change.
    pub(super) fn next_version(&mut self) {
        self.versions += 1;
    }

    /// A release of one file, for all nodes at once.
    pub(super) fn spec(&self, plugin: usize) -> Spec {
        let version = format!("1.0.{}", 100 + self.versions);
        let file = json!({"path": format!("/etc/plugin-{plugin}/version"), "content": version});
        Spec::version(&version).with(json!({"files": [file]})).all_at_once()
    }

    pub(super) async fn roll_out(&self) -> Result<()> {
        self.swarm.tally.send_replace(Tally::default());
        self.release(1).apply(self.spec(1)).await?;
        // The tally costs nothing to watch, so the API server is asked only at the very end.
        self.hosts_show("all have installed", |it| it.installs.len() >= self.nodes()).await?;
        self.converge().await
    }

    /// Waits until a release is on every node, or its breaker has opened.
    pub(super) async fn verdict(&self, plugin: usize) -> Result<PluginReleaseStatus> {
        let has_ended = |status: &PluginReleaseStatus| {
            status.breaker.is_open()
                || status.phase == Some(Phase::Healthy)
                    && status.nodes.updated as usize == self.nodes()
        };
        self.release(plugin).shows("the rollout has ended", has_ended).await
    }

    pub(super) async fn hosts_show(&self, what: &str, it: impl Fn(&Tally) -> bool) -> Result<()> {
        let mut tally = self.swarm.tally.subscribe();
        let came = tokio::time::timeout(self.patience(), tally.wait_for(it)).await.is_ok();
        ensure!(came, "waited in vain until {what}\n\n{}", self.diagnose());
        Ok(())
    }

    /// Runs `work` on a quiet fleet. The writes that trail it are counted, and not timed.
    pub(super) async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let [etcd, api_server] = self.cluster.plane.pids();
        let operator = Some(&self.operator.process).filter(|process| process.is_running());
        let cpu = || {
            let operator = operator.map_or(Ok(0.0), |process| cpu_seconds(process.pid()))?;
            let clients = cpu_seconds(std::process::id())?;
            anyhow::Ok([cpu_seconds(api_server)?, cpu_seconds(etcd)?, operator, clients])
        };
        let (writes, before, start) = (self.settle().await?, cpu()?, Instant::now());
        work.await?;
        let (seconds, after) = (start.elapsed().as_secs_f64(), cpu()?);
        let [api_server, etcd, operator, clients] = std::array::from_fn(|i| after[i] - before[i]);
        let writes = self.settle().await?.since(&writes);
        Ok(Cost { writes, seconds, api_server, etcd, operator, clients })
    }

    /// Waits until the fleet is quiet, and gives the writes so far.
    pub(super) async fn settle(&self) -> Result<Writes> {
        self.until("the fleet is quiet", async || {
            let writes = self.idle(QUIET).await?;
            ensure!(writes.count(|it| !it.is_of_a_lease()) == 0, "{}", writes.by_kind());
            Ok(self.api_metrics().await?.writes())
        })
        .await
    }

    pub(super) async fn kibibytes_per_node_and_plugin(&self) -> Result<f64> {
        let bytes = stored_bytes(self.cluster.plane.etcd_url()).await? - self.stored_by_the_chart;
        Ok(bytes as f64 / 1024.0 / (self.nodes() * self.plugins) as f64)
    }

    pub(super) async fn until<T>(
        &self,
        what: &str,
        probe: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        eventually(self, what, self.patience(), probe).await
    }

    pub(super) fn release(&self, plugin: usize) -> Release<'_, Self> {
        Release::new(&plugin_name(plugin), self.admin.clone(), self, self.patience())
    }

    async fn api_metrics(&self) -> Result<ApiMetrics> {
        ApiMetrics::read(&self.admin).await
    }

    fn patience(&self) -> Duration {
        PATIENCE + PATIENCE_PER_TASK.mul_f64((self.nodes() * self.plugins.max(1)) as f64)
    }
}

pub(super) fn plugin_name(number: usize) -> String {
    format!("plugin-{number}")
}

impl Diagnose for Rig {
    fn diagnose(&self) -> String {
        let plane = &self.cluster.plane;
        let releases = plane.kubectl().show(&["get", "pluginreleases", "--output=wide"]);
        releases + &self.operator.process.tail(30) + &plane.diagnose()
    }
}
