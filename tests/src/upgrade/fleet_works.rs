//! Evidence that operator and sidecars understand each other, whatever their versions.

use std::fs;

use anyhow::{Result, ensure};
use refit_api::{HoldReason, Phase};
use serde_json::json;

use crate::kubectl::NAMESPACE;
use crate::local::{Fleet, GATE, Spec, VERSION_FILE};
use crate::origin::Origin;

/// A plugin that exercises the formats that the programs exchange: it has a download that peers
/// share, and a sealed secret.
pub(super) struct Plugin {
    origin: Origin,
    /// The number of the last good version.
    good: u32,
}

impl Plugin {
    pub(super) fn prepare(fleet: &Fleet) -> Result<Self> {
        let secret = ["create", "secret", "generic", "plugin", "--from-literal=token=not-a-secret"];
        fleet.kubectl().run(secret.into_iter().chain(["--namespace", NAMESPACE]))?;
        Ok(Self { origin: Origin::loopback()?, good: 0 })
    }

    pub(super) async fn good_version_reaches_all(&mut self, fleet: &Fleet) -> Result<()> {
        self.good += 1;
        fleet.roll_out(&self.version(&self.good.to_string())).await?;
        ensure_on_every_host(fleet, &self.good.to_string())
    }

    /// Rolls out two bad versions. The canary undoes the first by itself, and the operator has to
    /// take the second off every node.
    pub(super) async fn bad_versions_are_undone(&self, fleet: &Fleet) -> Result<()> {
        fleet.apply(&self.version(&format!("{}-broken", self.good)).broken()).await?;
        self.comes_back(fleet).await?;

        let version = format!("{}-dying", self.good);
        let on_all = json!({"maxUnavailable": "100%", "steps": [{"nodes": "100%", "bake": "1h"}]});
        fleet.open_gates()?;
        fleet.apply(&self.version(&version).gated().rollout(on_all)).await?;
        fleet.holds_for(HoldReason::Baking).await?;
        ensure_on_every_host(fleet, &version)?;
        fleet.nodes.iter().try_for_each(|node| fs::remove_file(node.path(GATE)))?;
        self.comes_back(fleet).await
    }

    async fn comes_back(&self, fleet: &Fleet) -> Result<()> {
        let breaker = fleet.reaches(Phase::RolledBack).await?.breaker;
        ensure!(breaker.is_open(), "after a rollback, the breaker is {breaker:?}");
        ensure_on_every_host(fleet, &self.good.to_string())
    }

    fn version(&self, version: &str) -> Spec {
        let program = self.origin.publish(&format!("/{version}"), format!("program {version}\n"));
        Spec::version(version).service(&["sleep", "1d"]).with(json!({
            "artifacts": [program.artifact("program")],
            "files": [
                {"path": VERSION_FILE, "content": version},
                {"path": "/opt/plugin/program", "from": {"artifact": "program"}},
                {"path": "/opt/plugin/token", "from": {"secret": "plugin", "key": "token"}},
            ],
            "health": {"stableFor": "0s"},
        }))
    }
}

fn ensure_on_every_host(fleet: &Fleet, version: &str) -> Result<()> {
    let hosts = fleet.hosts_with(version);
    ensure!(hosts.len() == fleet.nodes.len(), "only {hosts:?} have version {version}");
    Ok(())
}

pub(super) async fn all_hear_each_other(fleet: &Fleet) -> Result<()> {
    let others = (fleet.nodes.len() - 1) as f64;
    for node in &fleet.nodes {
        let hears_all = async || {
            for metric in ["refit_peer_alive", "refit_peer_reachable"] {
                let peers = node.sidecar.metric(metric, &[]).await?;
                ensure!(peers == others, "{metric} counts {peers} of {others}");
            }
            Ok(())
        };
        fleet.until(&format!("{} hears every other node", node.name), hears_all).await?;
    }
    Ok(())
}

pub(super) async fn nothing_was_refused(fleet: &Fleet) -> Result<()> {
    // Wait until every task is audited, so that no record is still to come.
    for task in fleet.history().await?.tasks() {
        fleet.audited(json!({"kind": "Task", "task": task.id()})).await?;
    }
    for record in fleet.audit_records()? {
        let is_sound = record["kind"] != "Security" && record["receipt"] != "Invalid";
        ensure!(is_sound, "the audit trail has {record}");
    }
    let refusals: [(_, &[_]); 2] = [
        ("refit_heartbeat_dropped_total", &[("reason", "Malformed")]),
        ("refit_heartbeat_bulletins_refused_total", &[]),
    ];
    for node in &fleet.nodes {
        for (metric, labels) in refusals {
            let count = node.sidecar.metric(metric, labels).await?;
            ensure!(count == 0.0, "{} has {metric}{labels:?} at {count}", node.name);
        }
    }
    Ok(())
}
