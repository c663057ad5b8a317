//! Two replicas of the operator: who leads, how that changes, and what stops the old leader.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use kube::Api;
use kube::api::{Patch, PatchParams};
use refit_api::{NodeCapability, NodeCapabilitySpec, Phase, SyncTask, TaskPhase};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, Launch, Spec};
use refit_testbed::process::Signal;
use refit_testbed::proxy::{Proxy, Verdict};
use serde_json::json;

use crate::assert_refused;

/// It outlasts any test, so a replica that takes over has not waited for it.
const LONG_LEASE: [&str; 1] = ["--lease-duration=1h"];

/// One node, a leader and a standby.
async fn two_replicas(name: &str) -> Result<Fleet> {
    let mut fleet = Fleet::private(name).await?;
    fleet.add_operator(&Launch::flags(&LONG_LEASE)).await?;
    fleet.add_nodes(1, &Launch::default()).await?;
    fleet.add_operator(&Launch::flags(&LONG_LEASE)).await?;
    Ok(fleet)
}

async fn is_leading(fleet: &Fleet, replica: usize) -> Result<bool> {
    Ok(fleet.operators[replica].metric("refit_leader", &[]).await? == 1.0)
}

/// Waits until a replica leads and the node has accepted its signed bulletin. Gives its epoch.
async fn term_of(fleet: &Fleet, replica: usize) -> Result<u64> {
    let known = async || {
        ensure!(is_leading(fleet, replica).await?, "it stands by");
        let epoch = fleet.operators[replica].metric("refit_leader_epoch", &[]).await?;
        let heard = fleet.nodes[0].sidecar.metric("refit_heartbeat_bulletin_epoch", &[]).await?;
        ensure!(heard == epoch && epoch > 0.0, "its epoch is {epoch}, and the node's {heard}");
        Ok(epoch as u64)
    };
    fleet.until(&format!("the node knows that replica {replica} leads"), known).await
}

/// The spec of the node's NodeCapability, which holds its inbox and the operator's keys.
async fn node_spec(fleet: &Fleet) -> Result<NodeCapabilitySpec> {
    Ok(fleet.api::<NodeCapability>().get(&fleet.nodes[0].name).await?.spec)
}

#[tokio::test]
async fn each_leader_has_a_higher_epoch_and_the_same_key() -> Result<()> {
    let mut fleet = two_replicas("handover").await?;
    let first = term_of(&fleet, 0).await?;
    let keys = node_spec(&fleet).await?.operator_keys;
    assert!(!is_leading(&fleet, 1).await?);

    fleet.operators[0].process.stop()?;
    let second = term_of(&fleet, 1).await?;
    assert_eq!(node_spec(&fleet).await?.operator_keys, keys);

    fleet.operators[1].process.kill();
    fleet.kubectl().run(["delete", "lease", "refit-operator", "--namespace", NAMESPACE])?;
    fleet.operators[0].process.restart()?;
    let third = term_of(&fleet, 0).await?;
    assert_eq!(node_spec(&fleet).await?.operator_keys, keys);
    assert!(first < second && second < third, "the epochs were {first}, {second} and {third}");
    Ok(())
}

#[tokio::test]
async fn a_new_leader_dispatches_an_unclaimed_task_again_and_fences_the_old_one() -> Result<()> {
    let mut fleet = two_replicas("again").await?;
    // Freeze the sidecar, so that its task stays unclaimed. With no peers, the node stays Online.
    fleet.nodes[0].sidecar.process.signal(Signal::STOP)?;
    fleet.apply(&Spec::version("1")).await?;
    let old = dispatch_after(&fleet, 0).await?;
    fleet.operators[0].process.stop()?;
    let new = dispatch_after(&fleet, old.epoch).await?;
    assert_eq!(new.inbox[0].task, old.inbox[0].task);

    let records = Api::<NodeCapability>::all(fleet.operators[0].kubectl().client().await?);
    let late_write = Patch::Merge(json!({"spec": old}));
    let answer = records.patch("again-1", &PatchParams::default(), &late_write).await;
    assert_refused(answer.map_err(Into::into), "a newer leader has written to this node");

    fleet.nodes[0].sidecar.process.signal(Signal::CONT)?;
    fleet.reaches(Phase::Healthy).await?;
    let phases: Vec<_> = fleet.history().await?.tasks().iter().map(|task| task.phase()).collect();
    assert_eq!(phases, [TaskPhase::Succeeded]);
    Ok(())
}

#[tokio::test]
async fn a_task_that_cannot_be_read_whole_stays_in_flight_for_a_new_leader() -> Result<()> {
    let mut fleet = two_replicas("garbled").await?;
    fleet.nodes[0].sidecar.process.signal(Signal::STOP)?;
    fleet.apply(&Spec::version("1")).await?;
    let old = dispatch_after(&fleet, 0).await?;
    let task = &old.inbox[0].task;
    // The schema takes this time, and jiff does not.
    let patch = Patch::Merge(json!({"status": {"claimedAt": "9999-12-31T23:59:59Z"}}));
    let tasks = Api::<SyncTask>::all(fleet.nodes[0].sidecar.kubectl().client().await?);
    let answer = tasks.patch_status(task, &PatchParams::default(), &patch).await;
    assert!(matches!(answer, Err(kube::Error::SerdeError(_))), "{answer:?}");

    fleet.operators[0].process.stop()?;
    assert_eq!(dispatch_after(&fleet, old.epoch).await?.inbox[0].task, *task);
    assert!(fleet.operators[1].process.tail(100).contains("cannot read an object"));
    Ok(())
}

/// Waits until the node's inbox has the release's task, from a leader later than `epoch`.
async fn dispatch_after(fleet: &Fleet, epoch: u64) -> Result<NodeCapabilitySpec> {
    let dispatched = async || {
        let spec = node_spec(fleet).await?;
        let dispatch = spec.inbox.first().context("the inbox is empty")?;
        ensure!(
            dispatch.epoch > epoch && !dispatch.task.starts_with("inventory-"),
            "it has {dispatch:?}"
        );
        Ok(spec)
    };
    fleet.until(&format!("a task is dispatched after epoch {epoch}"), dispatched).await
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_dispatches_nothing() -> Result<()> {
    let mut fleet = Fleet::private("deposed").await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_operator(&Launch::flags(&["--lease-duration=6s"]).via(proxy.url())).await?;
    // With no inventory, the freeze cannot catch a write between the leadership check and the
    // request.
    fleet.add_nodes(1, &Launch::without_inventory()).await?;
    term_of(&fleet, 0).await?;

    fleet.operators[0].process.signal(Signal::STOP)?;
    fleet.add_operator(&Launch::flags(&LONG_LEASE)).await?;
    term_of(&fleet, 1).await?;

    // The old leader wakes to work that nobody else is doing.
    fleet.operators[1].process.signal(Signal::STOP)?;
    fleet.apply(&Spec::version("1")).await?;
    let (log, calls) = mpsc::channel();
    proxy.set_rule(move |call| {
        let _ = log.send(call.clone());
        Verdict::Forward
    });
    fleet.operators[0].process.signal(Signal::CONT)?;
    let deposed = async || {
        ensure!(!is_leading(&fleet, 0).await?, "it still leads");
        Ok(())
    };
    fleet.until("the old leader steps down", deposed).await?;
    assert!(fleet.history().await?.tasks().is_empty());

    fleet.operators[1].process.signal(Signal::CONT)?;
    fleet.reaches(Phase::Healthy).await?;
    // A renewal that the freeze interrupted may still go out, and meets a conflict.
    let writes = calls.try_iter().filter(|call| call.is_write() && !call.path.contains("/leases"));
    assert_eq!(writes.map(|call| call.path).collect::<Vec<_>>(), [""; 0]);
    assert!(!is_leading(&fleet, 0).await?);
    Ok(())
}

#[tokio::test]
async fn an_operator_that_is_cut_off_is_not_ready_and_every_command_says_that_nobody_leads()
-> Result<()> {
    let mut fleet = Fleet::private("cut-off").await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_operator(&Launch::flags(&["--lease-duration=3s"]).via(proxy.url())).await?;
    fleet.add_nodes(1, &Launch::default()).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let warns = |command: &[&str]| -> Result<bool> {
        let output = fleet.kubectl().refit(command)?.std().output()?;
        Ok(String::from_utf8(output.stderr)?.contains("no operator has led since"))
    };
    let is_ready = async |wanted: bool| {
        let probe = async || {
            let is_ready = fleet.operators[0].page("/readyz").await.is_ok();
            ensure!(is_ready == wanted && warns(&["status"])? != wanted, "it is not so");
            Ok(())
        };
        fleet.until(&format!("its readiness is {wanted}"), probe).await
    };
    is_ready(true).await?;
    proxy.set_rule(|_| Verdict::Swallow);
    is_ready(false).await?;
    for command in [
        &["nodes"][..],
        &["history", "cut-off"],
        &["why", "cut-off", "cut-off-1"],
        &["stop", "--clear"],
    ] {
        assert!(warns(command)?, "{command:?}");
    }
    let wait = fleet.kubectl().refit(&["status", "cut-off", "--wait", "--timeout=2s"])?.run();
    let error = format!("{:#}", wait.expect_err("a Ready that nobody vouches for ends no wait"));
    assert!(error.contains("is not Ready after 2s: no operator has led"), "{error}");
    proxy.set_rule(|_| Verdict::Forward);
    is_ready(true).await
}
