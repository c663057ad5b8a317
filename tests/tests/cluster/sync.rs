//! Tasks and receipts when nodes are offline, deliveries repeat and writes fail.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use parking_lot::Mutex;
use refit_api::{
    BreakerReason, ConditionKind, Liveness, Phase, PluginRelease, Reason, Span, SyncTask, TaskPhase,
};
use refit_testbed::eventually::eventually;
use refit_testbed::local::{Fleet, GATE, Launch, PATIENCE, Spec, VERSION_FILE};
use refit_testbed::proxy::{Proxy, Verdict};
use serde_json::json;

use crate::assert_refused;

const RUNS: &str = "/runs";

/// A command that adds a line to [`RUNS`] each time that it starts, and then does `next`.
fn counted(next: &str) -> [String; 3] {
    ["sh".into(), "-c".into(), format!("echo run >> $(ROOT){RUNS}; exec {next}")]
}

async fn take_offline(fleet: &mut Fleet, node: &str) -> Result<()> {
    fleet.node_mut(node)?.sidecar.process.kill();
    fleet.set_ready(node, false).await?;
    fleet.node_becomes(node, Liveness::Offline).await
}

async fn bring_back(fleet: &mut Fleet, node: &str) -> Result<()> {
    fleet.node_mut(node)?.sidecar.process.restart()?;
    fleet.set_ready(node, true).await
}

/// Deletes a task once it is audited, makes it again, and waits until that one is audited too.
/// Gives whether each of the task's audit records is marked as a duplicate.
async fn deliver_again(fleet: &Fleet, api: &Api<SyncTask>, first: &SyncTask) -> Result<Vec<bool>> {
    let name = first.id();
    let audited = async |duplicate| {
        fleet.audited(json!({"kind": "Task", "task": name, "duplicate": duplicate})).await
    };
    audited(false).await?;
    api.delete(&name, &DeleteParams::default()).await?;
    api.create(&PostParams::default(), &SyncTask::new(&name, first.spec.clone())).await?;
    assert_eq!(audited(true).await?["receipt"], "Verified");

    let second = fleet.api::<SyncTask>().get(&name).await?;
    let gist = |task: &SyncTask| {
        let receipt = task.receipt().cloned().unwrap_or_default();
        (task.phase(), receipt.before, receipt.after, receipt.changes)
    };
    assert_eq!(gist(&second), gist(first));
    assert_eq!(second.claimed_at(), None);
    let records = fleet.audit_records()?.into_iter().filter(|record| record["task"] == *name);
    Ok(records.map(|record| record["duplicate"] == true).collect())
}

#[tokio::test]
async fn a_task_id_submitted_twice_runs_once_and_the_repeat_is_marked_duplicate() -> Result<()> {
    let fleet = Fleet::shared("twice", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let node = &fleet.nodes[0];
    let task = fleet.verify_task("check", &node.name);
    fleet.submit(&task).await?;
    assert_refused(fleet.submit(&task).await, "already exists");
    let first = fleet.task_reaches(&task, TaskPhase::Succeeded).await?;

    // A second run would repair this.
    node.write(VERSION_FILE, "edited")?;
    assert_eq!(deliver_again(&fleet, &fleet.api(), &first).await?, [false, true]);
    assert_eq!(node.read(VERSION_FILE).as_deref(), Some("edited"));
    Ok(())
}

#[tokio::test]
async fn an_install_that_is_deleted_and_made_again_gets_its_first_receipt() -> Result<()> {
    let mut fleet = Fleet::shared("remade", 1).await?;
    let hook = json!({"hooks": {"afterApply": {"command": counted("true")}}});
    fleet.roll_out(&Spec::version("1").with(hook)).await?;
    let first = fleet.history().await?.installs("1")[0].clone();
    fleet.nodes[0].sidecar.process.restart()?;

    let as_operator = Api::all(fleet.operator()?.kubectl().client().await?);
    assert_eq!(deliver_again(&fleet, &as_operator, &first).await?, [false, true]);
    assert_eq!(fleet.nodes[0].read(RUNS).as_deref(), Some("run\n"));
    assert_eq!(fleet.reaches(Phase::Healthy).await?.nodes.updated, 1);
    assert_eq!(fleet.node_status("remade-1").await?.rejections, []);
    Ok(())
}

#[tokio::test]
async fn a_task_for_an_offline_node_wakes_on_its_return_or_expires_with_a_reason() -> Result<()> {
    let mut fleet = Fleet::shared("asleep", 1).await?;
    take_offline(&mut fleet, "asleep-1").await?;
    let patient = fleet.submit(&fleet.verify_task("patient", "asleep-1")).await?;
    let mut hasty = fleet.verify_task("hasty", "asleep-1");
    hasty.spec.ttl = Span::seconds(1);
    fleet.submit(&hasty).await?;

    let expired = fleet.task_reaches(&hasty, TaskPhase::Failed).await?;
    assert_eq!((expired.reason(), expired.receipt()), (Some(Reason::Expired), None));
    fleet.audited(json!({"kind": "Task", "task": hasty.id(), "reason": "Expired"})).await?;
    let queued = fleet.task_reaches(&patient, TaskPhase::Queued).await?;
    assert_eq!(queued.reason(), Some(Reason::NodeOffline));

    bring_back(&mut fleet, "asleep-1").await?;
    fleet.task_reaches(&patient, TaskPhase::Succeeded).await.map(drop)
}

#[tokio::test]
async fn nodes_that_are_offline_beforehand_queue_and_hold_no_slot() -> Result<()> {
    let mut fleet = Fleet::shared("absent", 10).await?;
    let absent = ["absent-2", "absent-5", "absent-9"];
    for node in absent {
        take_offline(&mut fleet, node).await?;
    }
    fleet.apply(&Spec::version("1")).await?;
    let status = fleet
        .status_shows("seven have it and three wait", |it| {
            (it.nodes.updated, it.nodes.queued, it.nodes.in_flight) == (7, 3, 0)
        })
        .await?;
    assert!(!status.holds(ConditionKind::Converged));
    assert_eq!(fleet.hosts_with("1").len(), 7);

    for node in absent {
        bring_back(&mut fleet, node).await?;
    }
    fleet.status_shows("all have it", |it| it.holds(ConditionKind::Converged)).await?;
    assert_eq!(fleet.hosts_with("1").len(), 10);
    assert_eq!(fleet.history().await?.tasks().len(), 10);
    Ok(())
}

#[tokio::test]
async fn failed_receipts_open_the_breaker_and_no_heartbeat_closes_it() -> Result<()> {
    let mut fleet = Fleet::shared("tripped", 5).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let canary = fleet.history().await?.tasks()[0].spec.node_name.clone();
    fleet.node(&canary)?.write(GATE, "")?;
    let rules = json!({"onFailure": "Halt", "breaker": {"consecutiveFailures": 2}});
    fleet.apply(&Spec::version("2").needs_gate().rollout(rules)).await?;
    let status = fleet.reaches(Phase::Halted).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::ConsecutiveFailures));
    fleet.audited(json!({"kind": "BreakerOpened", "plugin": fleet.name})).await?;

    // Every node registers again, is heard by its peers, and answers a task.
    fleet.nodes.iter_mut().try_for_each(|node| node.sidecar.process.restart())?;
    for node in &fleet.nodes {
        let task = fleet.submit(&fleet.verify_task(&node.name, &node.name)).await?;
        fleet.task_reaches(&task, TaskPhase::Succeeded).await?;
        fleet.node_becomes(&node.name, Liveness::Online).await?;
    }
    assert!(fleet.status().await?.breaker.is_open());
    assert_eq!(fleet.history().await?.touched_by("2").len(), 3);

    fleet.open_gates()?;
    fleet.control("refit.dev/retry", &fleet.revision().await?).await?;
    fleet.status_shows("all have it", |status| status.nodes.updated == 5).await?;
    fleet.audited(json!({"kind": "BreakerClosed", "plugin": fleet.name})).await.map(drop)
}

/// Lets `allowed` writes to tasks through, and waits until it has refused two more.
async fn refuse_task_writes(fleet: &Fleet, proxy: &Proxy, allowed: usize) -> Result<SyncTask> {
    let writes = Arc::new(AtomicUsize::new(0));
    let counter = writes.clone();
    proxy.set_rule(move |call| {
        let is_task_write = call.is_write() && call.path.contains("/synctasks/");
        if is_task_write && counter.fetch_add(1, Ordering::Relaxed) >= allowed {
            return Verdict::Refuse(StatusCode::INTERNAL_SERVER_ERROR);
        }
        Verdict::Forward
    });
    fleet.apply(&Spec::version("1")).await?;
    let retried = async || {
        ensure!(writes.load(Ordering::Relaxed) >= allowed + 2, "it has made {writes:?}");
        Ok(())
    };
    fleet.until("the sidecar repeats a refused write", retried).await?;
    let status = fleet.status_shows("a node is in flight", |it| it.nodes.in_flight == 1).await?;
    assert!(status.nodes.updated == 0 && !status.holds(ConditionKind::Ready), "{status:?}");
    Ok(fleet.history().await?.tasks()[0].clone())
}

#[tokio::test]
async fn a_refused_write_leaves_the_task_as_it_was_and_is_never_a_success() -> Result<()> {
    let mut fleet = Fleet::shared("unwritten", 0).await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_nodes(1, &Launch::without_inventory().via(proxy.url())).await?;

    assert_eq!(refuse_task_writes(&fleet, &proxy, 0).await?.phase(), TaskPhase::Pending);
    assert_eq!(fleet.nodes[0].snapshot()?, Default::default());
    assert_eq!(refuse_task_writes(&fleet, &proxy, 1).await?.phase(), TaskPhase::Running);
    assert_eq!(fleet.hosts_with("1").len(), 1);

    proxy.set_rule(|_| Verdict::Forward);
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(fleet.history().await?.tasks().len(), 1);
    Ok(())
}

#[tokio::test]
async fn with_no_api_server_services_run_and_a_receipt_waits_on_disk() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("headless", 1).await?;
    let service = json!({"services": [{"name": "plugin", "command": counted("sleep infinity")}]});
    fleet.apply(&Spec::version("1").gated().with(service)).await?;
    // Wait for the host's file, since a claim can be stored before the sidecar has the answer.
    fleet.hosts_become("1", &["headless-1"]).await?;

    fleet.plane_mut()?.stop_api_server();
    fleet.open_gates()?;
    for starts in 1..=2 {
        let node = &fleet.nodes[0];
        let is_running = async || {
            ensure!(node.sidecar.metric("refit_plugin_healthy", &[]).await? == 1.0);
            ensure!(node.read(RUNS) == Some("run\n".repeat(starts)));
            ensure!(fs::read_to_string(node.state.join("tasks.json"))?.contains(VERSION_FILE));
            Ok(())
        };
        fleet.until("the service runs and the result is saved", is_running).await?;
        if starts == 1 {
            fleet.nodes[0].sidecar.process.restart()?;
        }
    }
    fleet.plane_mut()?.start_api_server().await?;

    fleet.reaches(Phase::Healthy).await?;
    let history = fleet.history().await?;
    let [task] = history.tasks()[..] else { panic!("{history:?}") };
    let changes = &task.receipt().context("it has no receipt")?.changes;
    assert!(changes.contains(&format!("+ {VERSION_FILE}")), "{changes:?}");
    assert_eq!(fleet.nodes[0].read(RUNS).as_deref(), Some("run\nrun\n"));
    Ok(())
}

#[tokio::test]
async fn sidecars_that_get_only_429_and_404_back_off_apart_and_remove_nothing() -> Result<()> {
    let mut fleet = Fleet::shared("throttled", 0).await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_nodes(6, &Launch::without_inventory().via(proxy.url())).await?;
    fleet.roll_out(&Spec::version("1").all_at_once()).await?;

    // An open watch would outlive the new rule, so all start again, as after a power cut.
    fleet.nodes.iter_mut().for_each(|node| node.sidecar.process.kill());
    let calls = Arc::<Mutex<BTreeMap<String, Vec<Instant>>>>::default();
    let log = calls.clone();
    proxy.set_rule(move |call| {
        let mut log = log.lock();
        let selector = call.query.iter().find(|(name, _)| name == "fieldSelector");
        let Some((_, node)) = selector else { return Verdict::Refuse(StatusCode::NOT_FOUND) };
        let times = log.entry(node.clone()).or_default();
        times.push(Instant::now());
        Verdict::Refuse([StatusCode::NOT_FOUND, StatusCode::TOO_MANY_REQUESTS][times.len() % 2])
    });
    fleet.nodes.iter_mut().try_for_each(|node| node.sidecar.process.restart())?;
    let fourth_calls = async || {
        let calls = calls.lock();
        let spans: Vec<_> = calls.values().filter_map(|at| Some(*at.get(3)? - at[0])).collect();
        ensure!(spans.len() == 6, "only {} have", spans.len());
        Ok(spans)
    };
    let mut spans = fleet.until("each sidecar has called four times", fourth_calls).await?;
    spans.sort();
    let (backoff, retry_after) = (250 + 500 + 1000, 2 * 1000);
    assert!(spans[0] >= Duration::from_millis(backoff + retry_after), "too soon: {spans:?}");
    assert!(spans[5] - spans[0] > Duration::from_millis(30), "no jitter: {spans:?}");
    assert_eq!(fleet.hosts_with("1").len(), 6);

    proxy.set_rule(|_| Verdict::Forward);
    fleet.apply(&Spec::version("2").all_at_once()).await?;
    fleet.status_shows("all have it", |status| status.nodes.updated == 6).await.map(drop)
}

#[tokio::test]
async fn a_verify_task_repairs_drift_and_says_what_differed() -> Result<()> {
    let fleet = Fleet::shared("drifted", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let node = &fleet.nodes[0];
    node.write(VERSION_FILE, "2")?;

    let task = fleet.submit(&fleet.verify_task("check", &node.name)).await?;
    let task = fleet.task_reaches(&task, TaskPhase::Succeeded).await?;
    assert_eq!(task.receipt().context("it has no receipt")?.changes, [format!("~ {VERSION_FILE}")]);
    assert_eq!(fleet.hosts_with("1").len(), 1);
    let shown = async || {
        let status = fleet.node_status(&node.name).await?;
        status.plugin(&fleet.name).and_then(|it| it.drift.clone()).context("it shows none")
    };
    let drift = fleet.until("the node's status shows the drift", shown).await?;
    assert!(drift.message.contains(VERSION_FILE), "{drift:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "a deletion waits five minutes for a dead node"]
async fn deleting_a_release_with_a_dead_node_ends_and_records_what_is_left() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("orphaned", 3).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    take_offline(&mut fleet, "orphaned-2").await?;

    let releases = fleet.api::<PluginRelease>();
    releases.delete(&fleet.name, &DeleteParams::default()).await?;
    let ended = async || {
        ensure!(releases.get_opt(&fleet.name).await?.is_none(), "it is still there");
        let events = fleet.kubectl().run(["get", "events", "--all-namespaces"])?;
        let is_note = |line: &str| line.contains("LeftBehind") && line.contains("from orphaned-2");
        ensure!(events.lines().any(is_note), "no Event names the node:\n{events}");
        Ok(())
    };
    eventually(&fleet, "the release is gone", Duration::from_mins(5) + PATIENCE, ended).await?;
    assert_eq!(fleet.hosts_with("1"), ["orphaned-2"]);
    assert!(fleet.node_status("orphaned-2").await?.plugin(&fleet.name).is_some());
    Ok(())
}
