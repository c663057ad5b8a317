//! One local node and an origin, and the stopwatch for what a user does with them.

use std::time::Instant;

use anyhow::{Context, Result};
use kube::runtime::wait::await_condition;
use refit_api::{Phase, PluginRelease};
use serde_json::json;

use super::figure::{Figure, Series};
use crate::eventually::Diagnose;
use crate::local::{Fleet, Node, PATIENCE, Spec};
use crate::origin::{Origin, Published};
use crate::release::current_status;

/// Where [`Rig::unpack`] puts an archive's files.
pub(super) const UNPACKED: &str = "/opt/unpacked";

pub(super) struct Rig {
    pub(super) fleet: Fleet,
    pub(super) origin: Origin,
}

impl Rig {
    pub(super) async fn start() -> Result<Self> {
        let fleet = Fleet::private_with_nodes("rig", 1).await?;
        Ok(Self { fleet, origin: Origin::loopback()? })
    }

    pub(super) fn node(&self) -> &Node {
        &self.fleet.nodes[0]
    }

    /// Seconds from the apply until the release is Healthy.
    pub(super) async fn roll_out(&self, spec: Spec) -> Result<f64> {
        let is_healthy = |release: Option<&PluginRelease>| {
            release.and_then(current_status).is_some_and(|it| it.phase == Some(Phase::Healthy))
        };
        seconds(async {
            self.fleet.apply(&spec.all_at_once()).await?;
            self.watch("is Healthy", is_healthy).await
        })
        .await
    }

    /// The same, for a release of everything in one archive.
    pub(super) async fn unpack(&self, archive: &Published) -> Result<f64> {
        self.roll_out(unpacking(archive)).await
    }

    /// Seconds from the deletion until the release is gone.
    pub(super) async fn remove(&self) -> Result<f64> {
        seconds(async {
            let releases = self.fleet.api::<PluginRelease>();
            releases.delete(&self.fleet.name, &Default::default()).await?;
            self.watch("is gone", |release| release.is_none()).await
        })
        .await
    }

    /// Waits with a watch, since polling would add its pauses to the measured time.
    async fn watch(&self, what: &str, met: impl Fn(Option<&PluginRelease>) -> bool) -> Result<()> {
        let met = await_condition(self.fleet.api(), &self.fleet.name, met);
        let stuck = || format!("the release never {what}\n{}", self.fleet.diagnose());
        tokio::time::timeout(PATIENCE, met).await.with_context(stuck)??;
        Ok(())
    }
}

pub(super) fn unpacking(archive: &Published) -> Spec {
    Spec::version("1").with(json!({
        "artifacts": [archive.artifact("archive")],
        "files": [{"path": UNPACKED, "from": {"artifact": "archive"}}],
    }))
}

/// Times `work`. It syncs the disk first, so that no contender pays for what another left
/// unwritten.
pub(super) async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    rustix::fs::sync();
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64())
}

/// A figure from a pair of samples for each run: Refit's, then the baseline's.
pub(super) fn beside(quantity: String, baseline: &'static str, runs: &[(f64, f64)]) -> Figure {
    Figure {
        quantity: quantity.leak(),
        refit: Series::new("Refit", runs.iter().map(|run| run.0)),
        baseline: Series::new(baseline, runs.iter().map(|run| run.1)),
        target: None,
    }
}
