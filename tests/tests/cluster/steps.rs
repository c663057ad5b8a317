//! What a step waits for, and what it must not be misled by.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use refit_api::{BreakerReason, HoldReason, Liveness, Phase};
use refit_testbed::local::{Fleet, Launch, Spec, VERSION_FILE};
use refit_testbed::origin::Origin;
use refit_testbed::upgrade::untouched::no_change_is_made;
use serde_json::json;

async fn report_runtime(fleet: &Fleet, runtime: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}));
    for node in &fleet.nodes {
        fleet.api::<Node>().patch_status(&node.name, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_runtime_changes_nothing_and_a_new_one_takes_the_steps() -> Result<()> {
    let fleet = Fleet::private_with_nodes("runtime", 3).await?;
    report_runtime(&fleet, "containerd://2.1.4").await?;
    let files = json!([{"path": VERSION_FILE, "content": "for 2"}]);
    let variants = json!({"variants": [{"when": {"runtimeVersion": ">=2"}, "files": files}]});
    let spec = Spec::version("base").with(variants);
    fleet.roll_out(&spec).await?;
    fleet.roll_out(&spec.bake("1h")).await?;

    let tasks = fleet.kubectl().list()?;
    report_runtime(&fleet, "containerd://Unknown").await?;
    no_change_is_made(&fleet, &tasks).await?;
    assert_eq!(fleet.hosts_with("for 2").len(), 3);

    report_runtime(&fleet, "containerd://1.7.24").await?;
    fleet.holds_for(HoldReason::Baking).await?;
    assert_eq!(fleet.hosts_with("base").len(), 1);
    Ok(())
}

/// Disturbs the fleet again and again, sooner than a bake can end, until the first step has passed.
async fn bake_ends_despite(
    fleet: &mut Fleet,
    mut disturb: impl AsyncFnMut(&mut Fleet) -> Result<()>,
) -> Result<()> {
    const ROUNDS: usize = 20;
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let has_run_a_while = async || {
            let has_passed = fleet.status().await?.step > Some(1);
            ensure!(has_passed || began.elapsed() > Duration::from_secs(3), "it bakes");
            Ok(has_passed)
        };
        if fleet.until("the bake has run a while", has_run_a_while).await? {
            return Ok(());
        }
        disturb(fleet).await?;
    }
    anyhow::bail!("the bake has not ended after {ROUNDS} disturbances")
}

#[tokio::test]
async fn a_bake_ends_though_a_node_outside_its_step_keeps_restarting() -> Result<()> {
    let mut fleet = Fleet::shared("bystander", 2).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").bake("8s")).await?;
    fleet.holds_for(HoldReason::Baking).await?;
    let bystander = fleet.hosts_with("1")[0].to_owned();

    bake_ends_despite(&mut fleet, async |fleet| {
        fleet.node_mut(&bystander)?.sidecar.process.stop()?;
        fleet.node_becomes(&bystander, Liveness::Left).await?;
        fleet.replace_sidecar(&bystander, &Launch::default()).await?;
        fleet.node_becomes(&bystander, Liveness::Online).await
    })
    .await
}

#[tokio::test]
async fn a_bake_ends_though_the_operator_keeps_restarting() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("restless", 2).await?;
    fleet.apply(&Spec::version("1").bake("8s")).await?;
    fleet.holds_for(HoldReason::Baking).await?;

    bake_ends_despite(&mut fleet, async |fleet| {
        fleet.operators.iter_mut().last().map(|it| it.process.stop()).transpose()?;
        fleet.add_operator(&Launch::default()).await
    })
    .await
}

#[tokio::test]
async fn a_digest_that_was_left_at_the_last_version_fails_before_any_host_is_touched() -> Result<()>
{
    let fleet = Fleet::shared("old-digest", 3).await?;
    let origin = Origin::loopback()?;
    let digest = origin.publish("/tool-1", "first").digest;
    origin.publish("/tool-2", "second");
    let version = |version| {
        let sources = json!([{"urls": [origin.url("/tool-$(VERSION)")], "digest": digest}]);
        Spec::version(version).with(json!({
            "artifacts": [{"name": "tool", "sources": sources}],
            "files": [{"path": "/opt/tool", "from": {"artifact": "tool"}}],
        }))
    };
    fleet.roll_out(&version("1")).await?;

    let plan = fleet.kubectl().refit(["plan", "-f", "-"])?;
    let plan = plan.stdin(fleet.manifest(&version("2")).to_string()).run()?;
    fleet.apply(&version("2")).await?;
    let is_over = |phase| [Phase::Healthy, Phase::Halted, Phase::RolledBack].contains(&phase);
    let status = fleet.status_shows("it has ended", |it| it.phase.is_some_and(is_over)).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::DigestMismatch));
    assert!(fleet.history().await?.touched_by("2").is_empty());
    assert!(plan.contains("Warning: artifact tool has the same digest as in version 1"), "{plan}");
    Ok(())
}
