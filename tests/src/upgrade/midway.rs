//! Rollouts that the old operator leaves unfinished, and the new one must see through.

use std::fs;

use anyhow::{Result, ensure};
use refit_api::{Health, HoldReason, Phase, SyncTask};
use serde_json::json;

use super::untouched::no_change_is_made;
use crate::local::{Fleet, GATE, Spec};

/// Version 1 is healthy only with this file, so a test can hold up the rollback to it.
const FIRST_GATE: &str = "/first-gate";

#[derive(Clone, Copy, Debug)]
pub(super) enum Midway {
    Baking,
    Halted,
    RollingBack,
}

impl Midway {
    pub(super) const ALL: [Self; 3] = [Self::Baking, Self::Halted, Self::RollingBack];

    /// Takes the fleet from version 1 to this point in the rollout of version 2.
    pub(super) async fn reach(self, fleet: &Fleet) -> Result<()> {
        fleet.open_gates()?;
        open_first_gates(fleet)?;
        fleet.roll_out(&Spec::version("1").gated_by(FIRST_GATE)).await?;
        let on_all = |on_failure| {
            let steps = json!([{"nodes": "100%", "bake": "1h"}]);
            json!({"maxUnavailable": "100%", "steps": steps, "onFailure": on_failure})
        };
        let (second, lost, phase) = match self {
            Self::Baking => (Spec::version("2").bake("60s"), &[][..], Phase::Progressing),
            Self::Halted => {
                (Spec::version("2").rollout(on_all("Halt")), &[GATE][..], Phase::Halted)
            }
            Self::RollingBack => (
                Spec::version("2").rollout(on_all("Rollback")),
                &[FIRST_GATE, GATE][..],
                Phase::RollingBack,
            ),
        };
        fleet.apply(&second.gated()).await?;
        fleet.holds_for(HoldReason::Baking).await?;
        for file in lost {
            fleet.nodes.iter().try_for_each(|node| fs::remove_file(node.path(file)))?;
        }
        fleet.reaches(phase).await.map(drop)
    }

    /// Sees the rollout through under the new operator, and returns a summary to print.
    pub(super) async fn finish(self, fleet: &Fleet) -> Result<&'static str> {
        let (all, tasks) = (fleet.nodes.len(), fleet.kubectl().list::<SyncTask>()?);
        let status = fleet.status_shows("it has a history", |it| it.history.len() == 2).await?;
        ensure!(status.stable_revision.as_ref() == Some(&status.history[0].revision), "{status:?}");
        let done = match self {
            Self::Baking => {
                ensure!(fleet.hosts_with("2").len() == 1, "the bake was cut short");
                fleet.reaches(Phase::Healthy).await?;
                ensure!(fleet.hosts_with("2").len() == all, "some host lacks version 2");
                fleet.kubectl().refit(["rollback", &fleet.name])?.run()?;
                "The bake went on, the version reached every host, and `rollback` took it back."
            }
            Self::Halted => {
                fleet.open_gates()?;
                fleet
                    .until("the hosts are well again", async || all_are_healthy(fleet).await)
                    .await?;
                no_change_is_made(fleet, &tasks).await?;
                fleet.reaches(Phase::Halted).await?;
                fleet.kubectl().refit(["abort", &fleet.name])?.run()?;
                "It stayed halted with no host changed, until `abort` took every host back."
            }
            Self::RollingBack => {
                open_first_gates(fleet)?;
                "The rollback went on to every host."
            }
        };
        let breaker = fleet.reaches(Phase::RolledBack).await?.breaker;
        ensure!(breaker.is_open(), "the breaker has closed");
        ensure!(fleet.hosts_with("1").len() == all, "some host is not back on version 1");
        Ok(done)
    }
}

async fn all_are_healthy(fleet: &Fleet) -> Result<()> {
    for node in &fleet.nodes {
        let plugins = fleet.node_status(&node.name).await?.plugins;
        ensure!(plugins.iter().all(|it| it.health == Health::Healthy), "{} is not", node.name);
    }
    Ok(())
}

fn open_first_gates(fleet: &Fleet) -> Result<()> {
    fleet.nodes.iter().try_for_each(|node| node.write(FIRST_GATE, ""))
}
