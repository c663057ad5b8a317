//! How soon a rollout is held after its canary is cut off.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use refit_api::HoldReason;
use serde_json::json;

use super::figure::{Figure, RUNS, Series};
use super::serf;
use crate::kubelet::{Cluster, workers};
use crate::release::is_held;

const TARGET_SECONDS: f64 = 3.0;

pub(super) async fn run(cluster: &Cluster) -> Result<Vec<Figure>> {
    let (mut refit, mut serf) = (Vec::new(), Vec::new());
    for round in 0..RUNS {
        refit.push(time_to_hold(cluster, round).await?.as_secs_f64());
    }
    for round in 0..RUNS {
        serf.push(serf::times_to_notice(cluster, round).await?.map(|it| it.as_secs_f64()));
    }
    let figure = |quantity, i: usize, target| Figure {
        quantity,
        refit: Series::new("Refit", refit.clone()),
        baseline: Series::new("Serf", serf.iter().map(|it| it[i])),
        target,
    };
    Ok(vec![
        figure("seconds until held / first suspected", 0, Some(TARGET_SECONDS)),
        figure("seconds until held / declared failed", 1, None),
    ])
}

async fn time_to_hold(cluster: &Cluster, round: usize) -> Result<Duration> {
    let name = format!("silent-{round}");
    let started = format!("/var/lib/{name}-started");
    let script = format!("touch {started}; exec sleep inf");
    let release = cluster.release(&name);
    let service = json!({"name": "program", "command": ["/bin/sh", "-c", script]});
    let selector = workers();
    release.apply(json!({"version": "1", "nodeSelector": selector, "services": [service]})).await?;

    let active = async || {
        cluster.nodes().iter().find(|node| node.file(&started).exists()).context("none has it")
    };
    let canary = cluster.until("the canary runs the plugin", active).await?;
    let start = Instant::now();
    canary.link().cut()?;
    cluster
        .watch_release(&release, "is held", |status| is_held(status, HoldReason::NodeSilent))
        .await?;
    let time = start.elapsed();

    canary.link().mend()?;
    release.holds_for(HoldReason::Baking).await?;
    release.delete().await?;
    cluster.wait_until_online().await?;
    Ok(time)
}
