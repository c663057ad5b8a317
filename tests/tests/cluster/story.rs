//! The main story: a good version reaches every node through a canary, and a bad one does not.

use anyhow::{Result, ensure};
use refit_api::{BreakerReason, ConditionKind, HoldReason, Phase, Reason};
use refit_testbed::archive::tar_gz;
use refit_testbed::local::{Fleet, Node, Spec};
use refit_testbed::origin::Origin;
use serde_json::json;

const AGENT: &str = "#!/bin/sh\necho $$ > \"$1\"\nexec sleep infinity\n";
const BROKEN_AGENT: &str = "#!/bin/sh\necho 'cannot parse agent.conf' >&2\nexit 1\n";

/// A release of a program that is packed the way upstream projects pack theirs.
fn agent(origin: &Origin, version: &str, program: &str) -> Result<Spec> {
    let archive = tar_gz(&[
        (&format!("agent-{version}/README"), 0o644, b"Not for the host."),
        (&format!("agent-{version}/agent"), 0o755, program.as_bytes()),
    ])?;
    let digest = origin.publish(&format!("/agent-{version}.tar.gz"), archive).digest;
    let source = json!({"urls": [origin.url("/agent-$(VERSION).tar.gz")], "digest": digest});
    let spec = Spec::version(version).with(json!({
        "artifacts": [{"name": "bundle", "stripComponents": 1, "sources": [source]}],
        "files": [{"path": "/usr/local/bin/agent", "from": {"artifact": "bundle", "member": "agent"}}],
        "health": {"stableFor": "1s"},
    }));
    Ok(spec.service(&["/usr/local/bin/agent", "$(ROOT)/agent.pid"]))
}

fn runs_the_good_agent(node: &Node) -> bool {
    let running = |pid: String| std::fs::exists(format!("/proc/{}/exe", pid.trim()));
    node.read("/usr/local/bin/agent").as_deref() == Some(AGENT)
        && node.read("/agent.pid").is_some_and(|pid| running(pid).unwrap_or(false))
}

#[tokio::test]
async fn a_good_version_reaches_the_fleet_and_a_broken_one_only_its_canary() -> Result<()> {
    let fleet = Fleet::shared("story", 4).await?;
    let origin = Origin::loopback()?;
    let running = || fleet.nodes.iter().filter(|node| runs_the_good_agent(node)).count();
    // A service counts as running before its script has written anything.
    let runs_on = async |nodes| {
        let probe = async || {
            ensure!(running() == nodes, "{} do", running());
            Ok(())
        };
        fleet.until(&format!("{nodes} nodes run the good version"), probe).await
    };

    let good = agent(&origin, "1.0", AGENT)?;
    fleet.apply(&good.clone().bake("1h")).await?;
    let baking = fleet.holds_for(HoldReason::Baking).await?;
    assert_eq!((baking.nodes.targeted, baking.nodes.updated), (4, 1));
    runs_on(1).await?;
    assert!(!baking.holds(ConditionKind::Ready));

    fleet.apply(&good.bake("1s")).await?;
    let healthy = fleet.reaches(Phase::Healthy).await?;
    assert_eq!(healthy.nodes.updated, 4);
    runs_on(4).await?;
    assert!(healthy.holds(ConditionKind::Converged));
    assert_eq!(origin.requests("/agent-1.0.tar.gz"), 1, "the canary serves the others");
    fleet.kubectl().run(["wait", "--for=condition=Ready", "pluginrelease/story"])?;

    let broken = agent(&origin, "1.1", BROKEN_AGENT)?;
    // However slowly it starts, it must not pass for healthy first.
    fleet.apply(&broken.with(json!({"health": {"stableFor": "1m"}}))).await?;
    let status = fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::CanaryFailed));
    assert_eq!(status.stable_revision, healthy.revision);
    assert!(status.holds(ConditionKind::Stalled));
    assert_eq!(status.failures[0].reason, Reason::Unhealthy);
    assert!(status.failures[0].message.contains("cannot parse agent.conf"));
    assert_eq!(fleet.history().await?.touched_by("1.1").len(), 1);
    assert_eq!(origin.requests("/agent-1.0.tar.gz"), 1, "undoing needs no download");

    runs_on(4).await?;
    let (operator, canary) = (fleet.operator()?, fleet.node(&status.failures[0].node)?);
    let release = ("release", "story");
    fleet
        .until("the metrics agree with the status", async || {
            ensure!(operator.metric("refit_breaker_open", &[release]).await? == 1.0);
            let phase = [release, ("phase", "RolledBack")];
            ensure!(operator.metric("refit_release_phase", &phase).await? == 1.0);
            ensure!(operator.metric("refit_tasks_total", &[release]).await? == 5.0);
            let plugin = [("plugin", "story"), ("version", "1.0")];
            ensure!(canary.sidecar.metric("refit_plugin_healthy", &plugin).await? == 1.0);
            Ok(())
        })
        .await?;
    assert!(!operator.page("/metrics").await?.contains(&canary.name), "no label names a node");
    Ok(())
}
