//! A change that breaks pods, with default settings; and what the check for that costs a good one.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use refit_api::{Phase, PluginReleaseStatus};
use serde_json::json;
use tokio::time::sleep;

use super::daemon_set::{self, DaemonSet};
use super::figure::{Figure, RUNS, Series};
use crate::kubelet::{BROKEN_BRIDGE, Cluster};
use crate::local::Spec;

const BRIDGE: &str = "/opt/cni/bin/bridge";
const MIN_READY: Duration = Duration::from_secs(5);
const BAKE: Duration = Duration::from_secs(10);

pub(super) async fn run(cluster: &Cluster) -> Result<Vec<Figure>> {
    let nodes = cluster.nodes();
    cluster.deploy("app", nodes.len(), "busybox sleep inf").await?;
    cluster.wait_until_deployed("app").await?;
    let broken = || nodes.iter().filter(|it| !it.file(BRIDGE).is_symlink());

    let (release, began) = (cluster.release("bad-change"), Instant::now());
    let bridge = json!({"path": BRIDGE, "mode": "0755", "content": BROKEN_BRIDGE});
    release.apply(json!({"version": "bad-change", "files": [bridge]})).await?;
    let is_undone = |it: &PluginReleaseStatus| {
        it.breaker.is_open() && it.nodes.updated + it.nodes.in_flight == 0
    };
    let (_, reached) =
        release.noting_nodes(cluster.watch_release(&release, "is undone", is_undone)).await?;
    for node in nodes.iter().filter(|node| reached.iter().any(|it| it == node.name())) {
        cluster.wait_until_pods_work(node).await?;
    }
    let refit = (reached.len(), broken().count(), began.elapsed());
    release.delete().await?;

    // A DaemonSet has no automatic rollback, so this plays a person who undoes it as soon as its
    // rollout has ended.
    let (daemon_set, began) = (DaemonSet::on(cluster), Instant::now());
    let write = format!(
        "busybox rm {BRIDGE}; busybox cat > {BRIDGE} <<'END'\n{BROKEN_BRIDGE}END\nbusybox chmod 755 {BRIDGE}"
    );
    daemon_set.roll_out(&format!("{write}; busybox sleep inf"), 1).await?;
    let is_written = async || {
        ensure!(broken().count() == nodes.len(), "some scripts have yet to run");
        Ok(nodes.len())
    };
    let left = cluster.until("every node has it", is_written).await?;
    let mend = async || {
        let script = format!("busybox ln -sf /usr/lib/cni/bridge {BRIDGE}; busybox sleep inf");
        daemon_set.roll_out(&script, nodes.len()).await?;
        try_join_all(nodes.iter().map(|node| cluster.wait_until_pods_work(node))).await
    };
    mend().await?;
    let by_hand = began.elapsed();

    // Younger pods would count as unavailable, and all be replaced at once.
    sleep(2 * MIN_READY).await;
    // The best case for a DaemonSet: its readiness probe looks for exactly this fault.
    let probe = format!("! CNI_COMMAND=ADD busybox sh {BRIDGE} | busybox grep -q code");
    let careful = DaemonSet::on(cluster).with_care(&probe, MIN_READY.as_secs() as u32);
    careful.apply(&format!("{write}; busybox sleep inf"), 1).await?;
    sleep(4 * MIN_READY).await;
    let left_with_care = broken().count();
    mend().await?;
    daemon_set.delete().await?;

    let pair = |quantity, refit: f64, name, baseline: f64| Figure {
        quantity,
        refit: Series::new("Refit", [refit]),
        baseline: Series::new(name, [baseline]),
        target: None,
    };
    let cost = cost_of_a_step(cluster).await?;
    cluster.deployments().delete("app", &Default::default()).await?;
    Ok(vec![
        pair("nodes reached", refit.0 as f64, daemon_set::NAME, left as f64).at_most(1.0),
        pair("nodes reached", refit.0 as f64, daemon_set::CAREFUL, left_with_care as f64),
        pair("nodes broken until a person acts", refit.1 as f64, daemon_set::NAME, left as f64)
            .at_most(0.0),
        pair(
            "nodes broken until a person acts",
            refit.1 as f64,
            daemon_set::CAREFUL,
            left_with_care as f64,
        ),
        pair(
            "seconds until all is well",
            refit.2.as_secs_f64(),
            "DaemonSet, undone at once by hand",
            by_hand.as_secs_f64(),
        ),
        cost,
    ])
}

/// Times a good rollout with and without the workload check. It has three steps with short bakes,
/// and then the remaining nodes.
async fn cost_of_a_step(cluster: &Cluster) -> Result<Figure> {
    let bake = format!("{}s", BAKE.as_secs());
    let steps =
        [json!(1), json!("30%"), json!("50%")].map(|nodes| json!({"nodes": nodes, "bake": bake}));
    let (release, mut seconds) = (cluster.release("good-change"), [Vec::new(), Vec::new()]);
    for (run, is_checked) in (0..RUNS).flat_map(|run| [(run, true), (run, false)]) {
        let rollout = json!({"steps": steps, "maxUnavailable": "10%", "workloadCheck": is_checked});
        let began = Instant::now();
        release.apply(Spec::version(&format!("{run}-{is_checked}")).rollout(rollout)).await?;
        cluster
            .watch_release(&release, "is healthy", |it| it.phase == Some(Phase::Healthy))
            .await?;
        let beyond = began.elapsed().saturating_sub(BAKE * steps.len() as u32);
        seconds[usize::from(is_checked)].push(beyond.as_secs_f64() / (steps.len() + 1) as f64);
    }
    release.delete().await?;
    let [unchecked, checked] = seconds;
    Ok(Figure {
        quantity: "seconds a good step takes beyond its bake",
        refit: Series::new("Refit", checked),
        baseline: Series::new("With no workload check", unchecked),
        target: Some(3.0),
    })
}
