//! Versions that harm their canary in ways that its own health checks cannot report.

use anyhow::{Context, Result, bail, ensure};
use refit_api::{BreakerReason, Phase, PluginReleaseStatus, SyncTask, TaskPhase};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::kubelet::{Cluster, GATEWAY, Node};
use refit_testbed::local::{Spec, VERSION_FILE};
use serde_json::{Value, json};

use crate::plugin;

/// Whether the node has run a harmful script, which marks it with this file.
fn is_canary(node: &Node) -> bool {
    node.file("/var/lib/canary").exists()
}

/// The index of the node that runs the harmful version.
async fn canary(cluster: &Cluster) -> Result<usize> {
    let marked = async || cluster.nodes().iter().position(is_canary).context("none has run it");
    cluster.until("a canary runs the new version", marked).await
}

#[tokio::test]
async fn a_plugin_that_blocks_the_api_server_is_rolled_back_through_peers() -> Result<()> {
    let cluster = plugin::cluster(3).await?;
    let release = cluster.release(plugin::NAME);
    // systemd signals the whole unit, which would also kill the nft that cleans up.
    let script = format!(
        "trap 'trap \"\" TERM; nft delete table ip plugin; exit 0' TERM
         nft 'table ip plugin {{
             chain output {{ type filter hook output priority 0; ip daddr {GATEWAY} tcp dport 6443 drop; }}
         }}' || exit 1
         touch /var/lib/canary
         sleep inf & wait"
    );
    release
        .apply(plugin::running("2", &script).with(json!({"health": {"stableFor": "1s"}})))
        .await?;
    let canary = &cluster.nodes()[canary(&cluster).await?];

    // The rule goes only with the service, so until then nothing but peers could reach the node.
    let stored = async || {
        let mut tasks = cluster.kubectl().list::<SyncTask>()?.into_iter();
        let task = tasks.find(|task| task.spec.revision.iter().any(|it| it.version == "2"));
        task.filter(|task| task.phase().is_final()).context("it has not")
    };
    let task = cluster.until("the canary stores its receipt", stored).await?;
    assert_eq!(task.phase(), TaskPhase::Succeeded);
    let undone = async || {
        let status = cluster.report(canary).await?;
        let outcome = status.outcome(plugin::NAME).context("it has no outcome")?;
        ensure!(Some(outcome.finished_at) >= task.claimed_at(), "its status is from before");
        ensure!(status.plugins[0].version == "1", "it has {:?}", status.summary);
        Ok(())
    };
    cluster.until("the canary reports its undo", undone).await?;
    let status = release.reaches(Phase::Halted).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::NodeSilent));
    assert_eq!(plugin::versions(&cluster), ["1", "1"]);
    assert!(!canary.run(["nft", "list", "tables"])?.contains("plugin"));
    assert_eq!(plugin::recipients(&cluster, "2")?, [canary.name()]);
    cluster.wait_until_online().await?;

    let records = audit_records(&cluster, &task)?;
    let [record] = &records[..] else { bail!("the task has these records: {records:?}") };
    assert!(record["forwardedBy"].is_string() && record["receipt"] == "Verified", "{record}");
    assert_eq!(record["time"], json!(task.status)["finishedAt"]);
    Ok(())
}

fn audit_records(cluster: &Cluster, task: &SyncTask) -> Result<Vec<Value>> {
    let operators = "--selector=app.kubernetes.io/component=operator";
    let log = cluster.kubectl().run(["logs", operators, "--namespace", NAMESPACE, "--tail=-1"])?;
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let records = lines.map(|mut line| line["audit"].take());
    Ok(records.filter(|record| record["task"] == *task.id()).collect())
}

#[tokio::test]
async fn a_canary_that_is_powered_off_and_deleted_halts_the_rollout() -> Result<()> {
    let mut cluster = plugin::cluster(3).await?;
    // The script sleeps at the end. A power-off takes a moment, in which a service that exits would
    // be reported and undone.
    let script = "touch /var/lib/canary; systemctl poweroff --force --force; sleep inf";
    cluster.release(plugin::NAME).apply(plugin::running("2", script)).await?;
    let index = canary(&cluster).await?;
    let canary = &cluster.nodes()[index];
    let name = canary.name().to_owned();
    cluster.wait_until_off(canary).await?;
    cluster.kubectl().run(["delete", "node", &name])?;

    let settled = |status: &PluginReleaseStatus| {
        status.phase == Some(Phase::Halted) && status.nodes.targeted == 1
    };
    let status =
        cluster.release(plugin::NAME).shows("the rollout halts without it", settled).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::NodeSilent));

    // When the canary returns, it undoes the version, and no other node gets it.
    cluster.node_mut(index).power_on()?;
    cluster.wait_until_ready(&cluster.nodes()[index]).await?;
    cluster.wait_until_online().await?;
    let undone = async || {
        ensure!(plugin::versions(&cluster) == ["1", "1"], "it has not");
        Ok(())
    };
    cluster.until("the canary has the old version", undone).await?;
    let status =
        cluster.release(plugin::NAME).shows("it counts again", |s| s.nodes.targeted == 2).await?;
    assert!(status.breaker.is_open());
    assert!(plugin::recipients(&cluster, "2")?.iter().all(|node| *node == name));
    assert_eq!(cluster.nodes().iter().filter(|node| is_canary(node)).count(), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: ten nodes"]
async fn with_default_settings_a_version_that_dies_late_touches_one_node_of_ten() -> Result<()> {
    let cluster = plugin::cluster(11).await?;
    let release = cluster.release(plugin::NAME);
    release.apply(plugin::running("2", "touch /var/lib/canary; sleep 20; exit 1")).await?;

    release.reaches(Phase::RolledBack).await?;
    assert_eq!(cluster.nodes().iter().filter(|node| is_canary(node)).count(), 1);
    assert_eq!(plugin::versions(&cluster), ["1"; 10]);
    Ok(())
}

#[tokio::test]
async fn with_default_settings_a_version_that_crashes_every_110_seconds_is_rolled_back()
-> Result<()> {
    let cluster = Cluster::start(4).await?;
    cluster.install_refit(&[]).await?;
    let release = cluster.release(plugin::NAME);
    let everywhere = |spec: Spec| spec.with(json!({"nodeSelector": null}));
    release.roll_out(everywhere(plugin::healthy("1").all_at_once())).await?;
    release.apply(everywhere(plugin::running("2", "sleep 110; exit 1"))).await?;

    // The canary's first crash comes in the second bake.
    release.shows("the first bake has ended", |it| it.step > Some(1)).await?;
    release.reaches(Phase::RolledBack).await?;
    for node in cluster.nodes() {
        assert_eq!(node.read(VERSION_FILE).as_deref(), Some("1"), "on {}", node.name());
    }
    Ok(())
}
