//! A bad revision leaves its nodes, whoever asks for that and whatever is applied next.

use std::fs;

use anyhow::{Context, Result, ensure};
use refit_api::{Controls, HoldReason, Phase, PluginReleaseStatus, TaskPhase};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, GATE, Launch, Spec, VERSION_FILE};
use refit_testbed::origin::Origin;
use refit_testbed::process::Signal;
use serde_json::json;

use crate::assert_refused;

async fn hosts_with(fleet: &Fleet, version: &str, count: usize) -> Result<()> {
    let have_it = async || {
        let hosts = fleet.hosts_with(version);
        ensure!(hosts.len() == count, "{hosts:?} have it");
        Ok(())
    };
    fleet.until(&format!("{count} hosts have {version}"), have_it).await
}

fn refit(fleet: &Fleet, command: &str) -> Result<String> {
    fleet.kubectl().refit([command, &fleet.name])?.run()
}

#[tokio::test]
async fn a_version_that_crashes_after_its_first_step_is_rolled_back() -> Result<()> {
    let fleet = Fleet::shared("late-crash", 4).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.open_gates()?;
    let steps = json!([{"nodes": 1, "bake": "0s"}, {"nodes": 2, "bake": "1h"}]);
    fleet.apply(&Spec::version("2").gated().rollout(json!({"steps": steps}))).await?;
    fleet.holds_for(HoldReason::Baking).await?;

    for node in fleet.hosts_with("2") {
        fs::remove_file(fleet.node(node)?.path(GATE))?;
    }
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.hosts_with("1").len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_revision_whose_nodes_are_silent_does_not_become_stable() -> Result<()> {
    for (name, silent) in [("one-silent", 1), ("all-silent", 3)] {
        let fleet = Fleet::shared(name, 3).await?;
        let good = fleet.roll_out(&Spec::version("1")).await?.revision;
        fleet.roll_out(&Spec::version("2")).await?;
        for node in &fleet.nodes[..silent] {
            node.sidecar.process.signal(Signal::STOP)?;
        }
        fleet.apply(&Spec::version("3").broken()).await?;
        let is_sent = async || {
            ensure!(!fleet.history().await?.installs("3").is_empty(), "it has no task");
            Ok(())
        };
        fleet.until("the next revision is under way", is_sent).await?;
        assert_eq!(fleet.status().await?.stable_revision, good, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_reverted_spec_takes_every_node_back_and_promotes_nothing() -> Result<()> {
    let fleet = Fleet::shared("revert", 3).await?;
    let good = fleet.roll_out(&Spec::version("1")).await?.revision;
    fleet.roll_out(&Spec::version("2")).await?;

    fleet.apply(&Spec::version("1").bake("1h")).await?;
    fleet.revision().await?;
    assert_eq!(fleet.status().await?.stable_revision, good);
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(fleet.hosts_with("1").len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_rollback_goes_on_when_the_fix_is_applied() -> Result<()> {
    const FIRST_GATE: &str = "/first-gate";
    let fleet = Fleet::shared("fix-mid-rollback", 4).await?;
    fleet.open_gates()?;
    fleet.nodes.iter().try_for_each(|node| node.write(FIRST_GATE, ""))?;
    fleet.roll_out(&Spec::version("1").gated_by(FIRST_GATE)).await?;
    fleet.roll_out(&Spec::version("2").gated()).await?;

    // Without version 1's gate, the first node to go back waits for its health, and holds up the
    // others.
    for node in &fleet.nodes {
        fs::remove_file(node.path(FIRST_GATE))?;
        fs::remove_file(node.path(GATE))?;
    }
    let is_broken_everywhere = |it: &PluginReleaseStatus| it.nodes.failed == 4;
    fleet.reaches(Phase::RollingBack).await?;
    fleet.status_shows("every node has failed", is_broken_everywhere).await?;
    fleet.apply(&Spec::version("3").bake("1h")).await?;
    fleet.revision().await?;
    assert!(fleet.status().await?.nodes.failed >= 3, "the broken nodes are not counted");

    fleet.nodes.iter().try_for_each(|node| node.write(FIRST_GATE, ""))?;
    hosts_with(&fleet, "2", 0).await?;
    hosts_with(&fleet, "3", 1).await?;
    hosts_with(&fleet, "1", 3).await
}

#[tokio::test]
async fn abort_takes_a_first_revision_off_every_host() -> Result<()> {
    let fleet = Fleet::shared("abort-first", 3).await?;
    fleet.nodes[0].write(VERSION_FILE, "the host's own")?;
    let before: Vec<_> = fleet.nodes.iter().map(|node| node.snapshot()).collect::<Result<_>>()?;
    fleet.roll_out(&Spec::version("1")).await?;

    refit(&fleet, "abort")?;
    fleet.reaches(Phase::RolledBack).await?;
    for (node, before) in fleet.nodes.iter().zip(before) {
        assert_eq!(node.snapshot()?, before);
    }
    Ok(())
}

#[tokio::test]
async fn abort_of_a_stable_revision_is_refused_and_points_to_rollback() -> Result<()> {
    let fleet = Fleet::shared("abort-stable", 2).await?;
    let brief = json!({"breaker": {"observationWindow": "1s"}});
    fleet.roll_out(&Spec::version("1").rollout(brief)).await?;
    fleet.status_shows("it is stable", |it| it.stable_revision == it.revision).await?;

    assert_refused(refit(&fleet, "abort"), "kubectl refit rollback abort-stable");
    assert!(!fleet.status().await?.breaker.is_open());
    Ok(())
}

#[tokio::test]
async fn a_rollback_goes_ahead_of_another_releases_download() -> Result<()> {
    let fleet = Fleet::shared("overtake", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.roll_out(&Spec::version("2")).await?;

    let origin = Origin::loopback()?;
    origin.limit(20_000);
    let program = origin.publish("/slow", vec![7; 16 << 20]);
    let slow = Spec::version("1").with(json!({
        "artifacts": [program.artifact("a")],
        "files": [{"path": "/opt/slow", "from": {"artifact": "a"}}],
    }));
    fleet.other_release("slow").apply(fleet.for_own_nodes(&slow)).await?;
    let is_asked =
        async |times| (origin.requests("/slow") >= times).then_some(()).context("not yet");
    fleet.until("the download has begun", async || is_asked(1).await).await?;

    fleet.control(Controls::ABORT, &fleet.revision().await?).await?;
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.hosts_with("1").len(), 1);
    fleet.until("the download goes on", async || is_asked(2).await).await
}

#[tokio::test]
async fn nodes_return_to_their_own_copy_of_a_deleted_stable_revision() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("own-copy", 2).await?;
    let files = json!([{"path": VERSION_FILE, "content": "1 for this kernel"}]);
    let variants = json!({"variants": [{"when": {"kernel": ">=1"}, "files": files}]});
    let stable = fleet.roll_out(&Spec::version("1").with(variants)).await?.revision;
    fleet.roll_out(&Spec::version("2")).await?;

    // Delete the stable revision while no operator runs, so that the next leader has no copy of it.
    fleet.operators[0].process.stop()?;
    let stable = stable.context("it has a revision")?;
    fleet.kubectl().run(["delete", "controllerrevision", &stable, "--namespace", NAMESPACE])?;
    fleet.add_operator(&Launch::default()).await?;

    refit(&fleet, "abort")?;
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.hosts_with("1 for this kernel").len(), 2);
    let history = fleet.history().await?;
    assert!(history.tasks().iter().all(|task| task.phase() == TaskPhase::Succeeded));
    Ok(())
}

#[tokio::test]
async fn rollback_leaves_a_stable_revision_and_everything_says_where_the_nodes_are() -> Result<()> {
    let fleet = Fleet::shared("rollback", 4).await?;
    let brief = json!({"breaker": {"observationWindow": "1s"}});
    for version in ["1", "2", "3"] {
        fleet.roll_out(&Spec::version(version).rollout(brief.clone())).await?;
        fleet.status_shows("it is stable", |it| it.stable_revision == it.revision).await?;
    }
    let run = |args: &[&str]| fleet.kubectl().refit(args.iter().copied())?.run();
    assert_refused(run(&["rollback", "rollback", "--to=9"]), "has no version 9");
    assert!(refit(&fleet, "rollback")?.contains("the nodes go back to version 2"));
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.hosts_with("2").len(), 4);

    let status = refit(&fleet, "status")?;
    for words in ["4 of 4 nodes back on 2", "4/4 on 2", "4 rolled back"] {
        assert!(status.contains(words), "{words:?} is not in:\n{status}");
    }
    assert!(run(&["why", "rollback", "rollback-1"])?.contains("RolledBack"));
    assert!(run(&["status"])?.contains("4 of 4 nodes back on 2"));

    run(&["rollback", "rollback", "--to=1"])?;
    hosts_with(&fleet, "1", 4).await?;
    assert_refused(run(&["rollback", "rollback", "--to=2"]), "2 is Rejected");
    Ok(())
}

#[tokio::test]
async fn a_control_fails_if_no_operator_answers_it() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("unanswered", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.operators[0].process.stop()?;
    assert_refused(refit(&fleet, "abort"), "has had no effect so far");
    Ok(())
}

#[tokio::test]
async fn a_deleted_release_leaves_no_series() -> Result<()> {
    let fleet = Fleet::shared("no-series", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").broken()).await?;
    fleet.reaches(Phase::RolledBack).await?;
    let servers = [fleet.operator()?, &fleet.nodes[0].sidecar];
    for server in servers {
        assert!(server.page("/metrics").await?.contains("\"no-series\""));
    }
    fleet.delete_release().await?;
    let are_gone = async || {
        for server in servers {
            let page = server.page("/metrics").await?;
            let left = page.lines().find(|line| line.contains("\"no-series\""));
            ensure!(left.is_none(), "there is {left:?}");
        }
        Ok(())
    };
    fleet.until("no series names the release", are_gone).await
}
