//! Refit on a cluster: the chart's own pods, and releases to follow.

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::{
    Health, Liveness, NodeCapability, NodeCapabilityStatus, PluginRelease, PluginReleaseStatus,
};
use serde_json::{Value, json};

use super::{Cluster, Node};
use crate::eventually::Diagnose;
use crate::kubectl::NAMESPACE;
use crate::release::{Release, current_status};

/// No node is given more peers than this.
const MAX_PEERS: usize = 6;

/// A chart value that keeps both operators on `node-1`, so that a fault elsewhere is no failover.
pub const OPERATOR_ON_FIRST_NODE: &str = r"operator.nodeSelector.kubernetes\.io/hostname=node-1";

/// A release's selector for every node but `node-1`.
pub fn workers() -> Value {
    let others =
        json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node-1"]});
    json!({"matchExpressions": [others]})
}

impl Cluster {
    /// Installs or upgrades the chart, and waits until its pods run and every node is Online.
    pub async fn install_refit(&self, values: &[&str]) -> Result<()> {
        self.kubectl().install_chart(values)?;
        self.wait_until_installed().await
    }

    /// Waits until the chart's pods run and every node is Online.
    pub async fn wait_until_installed(&self) -> Result<()> {
        let kubectl = self.kubectl();
        let timeout = format!("--timeout={}s", self.patience().as_secs());
        for workload in [
            "deployment/refit-operator",
            "daemonset/refit-sidecar",
            "daemonset/refit-sidecar-unprivileged",
        ] {
            (kubectl.run(["rollout", "status", workload, "--namespace", NAMESPACE, &timeout]))
                .with_context(|| self.diagnose())?;
        }
        self.wait_until_online().await
    }

    /// Waits until every node is Online, has peers, and suspects none of them.
    pub async fn wait_until_online(&self) -> Result<()> {
        let size = self.nodes().len();
        self.until("every node is Online", async || {
            let nodes = self.capabilities().list(&ListParams::default()).await?.items;
            ensure!(nodes.len() == size, "only {} are known", nodes.len());
            for node in nodes {
                let name = node.name_any();
                let status = node.status.unwrap_or_default();
                ensure!(status.liveness == Some(Liveness::Online), "{name} is not");
                ensure!(status.suspicions.is_empty(), "{name} suspects {:?}", status.suspicions);
                // In a larger cluster, a node's rings may share neighbours.
                let expected = if size - 1 <= MAX_PEERS { size - 1 } else { 2 };
                ensure!(node.spec.peers.len() >= expected, "{name} lacks peers");
            }
            Ok(())
        })
        .await
    }

    /// What a node's sidecar has reported.
    pub async fn report(&self, node: &Node) -> Result<NodeCapabilityStatus> {
        self.capabilities().get(node.name()).await?.status.context("it has reported nothing")
    }

    /// Waits until the sidecar has restarted since the report `before`, and all its plugins are
    /// healthy.
    pub async fn wait_until_recovered(
        &self,
        node: &Node,
        before: &NodeCapabilityStatus,
    ) -> Result<()> {
        let recovered = |node: &NodeCapability| {
            node.status.as_ref().is_some_and(|now| {
                now.incarnation > before.incarnation
                    && now.plugins.len() == before.plugins.len()
                    && now.plugins.iter().all(|plugin| plugin.health == Health::Healthy)
            })
        };
        self.watch(&self.capabilities(), node.name(), "has recovered", recovered).await.map(drop)
    }

    pub fn capabilities(&self) -> Api<NodeCapability> {
        Api::all(self.client())
    }

    /// The release of that name, which need not exist yet.
    pub fn release(&self, name: &str) -> Release<'_, Self> {
        Release::new(name, self.client(), self, self.patience())
    }

    /// Returns the moment that a status of the release's current spec meets a condition.
    pub async fn watch_release(
        &self,
        release: &Release<'_, Self>,
        what: &str,
        condition: impl Fn(&PluginReleaseStatus) -> bool,
    ) -> Result<()> {
        let met = |release: &PluginRelease| current_status(release).is_some_and(&condition);
        self.watch(&release.api, &release.name, what, met).await.map(drop)
    }
}
