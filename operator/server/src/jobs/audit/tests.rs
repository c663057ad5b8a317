//! The trail over made-up fleets: what is recorded, and what a restart repeats.

use std::collections::BTreeSet;

use jiff::Timestamp;
use refit_api::{
    Flaw, Forwarded, KeyBinding, NodeCapability, NodeCapabilitySpec, NodeCapabilityStatus,
    Operation, Reason, Rejection, Statement, SyncTask, SyncTaskSpec, SyncTaskStatus, TaskPhase,
};
use refit_planner::{Fleet, Kind, Object, Plan};
use refit_protocol::NodeKey;
use serde_json::{Value, json};

use super::{
    cursor::{MAX_RUNS, Progress},
    fact::{self, Fact},
    trail::{FACTS_AT_ONCE, QUEUE, Review, Trail},
};

fn task(number: usize, phase: TaskPhase) -> SyncTask {
    let spec = SyncTaskSpec::new("n".into(), Operation::Verify, None);
    let mut task = SyncTask::new(&format!("t{number:03}"), spec);
    task.metadata.uid = Some(format!("uid{number}"));
    let finished_at = Timestamp::from_second(number as i64).ok();
    task.status = Some(SyncTaskStatus { phase, finished_at, ..Default::default() });
    task
}

fn fleet(tasks: impl IntoIterator<Item = SyncTask>) -> Fleet {
    let mut fleet = Fleet::default();
    fleet.tasks = tasks.into_iter().map(|task| (task.id(), task)).collect();
    fleet
}

fn cancelled(count: usize) -> Fleet {
    fleet((0..count).map(|number| task(number, TaskPhase::Cancelled)))
}

fn add_node(fleet: &mut Fleet, status: NodeCapabilityStatus) {
    let spec = NodeCapabilitySpec { system_uuid: "a".into(), ..Default::default() };
    let capability = NodeCapability { status: Some(status), ..NodeCapability::new("n", spec) };
    fleet.insert(Object::NodeCapability(capability.into()));
}

fn trail_after(last: Option<&Trail>, has_webhook: bool) -> Trail {
    Trail::new(has_webhook, Vec::from_iter(last.and_then(Trail::progress)), vec![])
}

/// Reviews until there is no more to take on.
fn settle(trail: &mut Trail, fleet: &Fleet) -> Review {
    let (plan, mut all) = (Plan::default(), Review::default());
    loop {
        let review =
            trail.review(|| fact::all(fleet, &plan), fleet.deleted_tasks(), Timestamp::UNIX_EPOCH);
        assert!(review.to_log.len() <= 3 * FACTS_AT_ONCE);
        all.to_log.extend(review.to_log);
        all.audited.extend(review.audited);
        all.has_moved |= review.has_moved;
        if !review.has_more {
            return Review { backlog: review.backlog, ..all };
        }
    }
}

fn deliver(trail: &mut Trail) -> Vec<Value> {
    let (records, facts) = trail.batch();
    trail.delivered(facts);
    records
}

#[test]
fn a_finished_task_is_logged_and_reported_once() {
    let fleet = fleet([task(0, TaskPhase::Cancelled), task(1, TaskPhase::Running)]);
    let mut trail = trail_after(None, false);
    let first = settle(&mut trail, &fleet);
    assert_eq!((first.to_log.len(), first.audited), (1, vec!["uid0".into()]));
    let again = settle(&mut trail, &fleet);
    assert!(again.to_log.is_empty() && again.audited.is_empty() && !again.has_moved);
    assert_eq!(settle(&mut trail_after(None, false), &fleet).to_log, first.to_log);
}

#[test]
fn forged_receipts_bad_downloads_and_dropped_dispatches_are_security_events() {
    let key = NodeKey::generate();
    let mut tasks = [0, 1].map(|number| task(number, TaskPhase::Failed));
    tasks[0].status.as_mut().unwrap().reason = Some(Reason::DigestMismatch);
    key.sign_receipt("a", &mut tasks[0]);
    NodeKey::generate().sign_receipt("a", &mut tasks[1]);
    let mut fleet = fleet(tasks);
    let rejection = Rejection { task: "t002".into(), flaw: Flaw::BadNonce, at: Timestamp::MAX };
    let public_key = Some(key.public().to_string());
    let status =
        NodeCapabilityStatus { public_key, rejections: vec![rejection], ..Default::default() };
    add_node(&mut fleet, status);

    let records = settle(&mut trail_after(None, false), &fleet).to_log;
    assert_eq!(records.iter().map(|record| &record.id).collect::<BTreeSet<_>>().len(), 5);
    let gist = |it: Value| json!([it["task"], it["receipt"], it["subject"], it["reason"]]);
    let expected = json!([
        ["t002", null, "Dispatch", "BadNonce"],
        ["t000", "Verified", null, "DigestMismatch"],
        ["t000", null, "Artifact", "DigestMismatch"],
        ["t001", "Invalid", null, null],
        ["t001", null, "Receipt", "BadSignature"],
    ]);
    assert_eq!(records.iter().map(|record| gist(json!(record))).collect::<Value>(), expected);
}

#[test]
fn a_dead_webhook_holds_back_deletion_but_not_the_log() {
    let count = 2 * QUEUE;
    let mut fleet = cancelled(count);
    let mut trail = trail_after(None, true);
    let outage = settle(&mut trail, &fleet);
    assert_eq!((outage.to_log.len(), outage.backlog, outage.audited.len()), (count, count, 0));

    // This one is gone from the node's status before the webhook returns.
    let rejection = Rejection { task: "t".into(), flaw: Flaw::BadHash, at: Timestamp::MIN };
    add_node(
        &mut fleet,
        NodeCapabilityStatus { rejections: vec![rejection], ..Default::default() },
    );
    settle(&mut trail, &fleet);
    fleet.node_capabilities.clear();

    let (mut received, mut audited) = (0, 0);
    while let records @ [_, ..] = deliver(&mut trail).as_slice() {
        received += records.len();
        let review = settle(&mut trail, &fleet);
        audited += review.audited.len();
        assert!(review.to_log.is_empty() && audited <= received);
    }
    assert_eq!((received, audited), (count + 1, count));
}

#[test]
fn a_record_that_has_left_its_object_reaches_the_webhook_through_later_leaders() {
    let (mut fleet, mut trail) = (Fleet::default(), trail_after(None, true));
    let rejection = Rejection { task: "t".into(), flaw: Flaw::BadHash, at: Timestamp::MIN };
    add_node(
        &mut fleet,
        NodeCapabilityStatus { rejections: vec![rejection], ..Default::default() },
    );
    let logged = settle(&mut trail, &fleet).to_log;
    for fleet in [fleet, Fleet::default(), Fleet::default()] {
        trail = trail_after(Some(&trail), true);
        assert_eq!(settle(&mut trail, &fleet).backlog, 1);
    }
    assert_eq!((logged.len(), json!(deliver(&mut trail))), (1, json!(logged)));
    assert_eq!(trail.progress(), Some(Progress::default()));
}

#[test]
fn the_next_leader_sends_each_destination_only_what_it_lacks() {
    let mut first = trail_after(None, true);
    settle(&mut first, &cancelled(100));
    let sent = deliver(&mut first);

    let mut next = trail_after(Some(&first), true);
    let review = settle(&mut next, &cancelled(101));
    assert_eq!((review.to_log.len(), review.audited.len()), (1, sent.len()));
    let ids: BTreeSet<_> =
        deliver(&mut next).into_iter().chain(sent).map(|it| it["id"].to_string()).collect();
    assert_eq!(ids.len(), 101);
}

#[test]
fn tasks_that_are_out_of_view_stay_in_the_cursor_until_they_are_deleted() {
    let (all, mut first) = (cancelled(3 * MAX_RUNS), trail_after(None, false));
    settle(&mut first, &all);
    settle(&mut first, &Fleet::default());

    let earlier = all.tasks.values().map(|task| Fact::Task(task, &all).entry()).collect();
    let mut next = Trail::new(false, Vec::from_iter(first.progress()), earlier);
    settle(&mut next, &Fleet::default());
    let review = settle(&mut next, &all);
    assert_eq!((review.to_log.len(), review.audited.len()), (0, all.tasks.len()));

    let mut emptied = all.clone();
    all.tasks.keys().for_each(|name| emptied.remove(Kind::Task, name));
    settle(&mut next, &emptied);
    assert_eq!(next.progress(), Some(Progress::default()));
}

/// Node `n` has claimed a task. Gives the task as it will be stored, and its statement of that.
fn cut_off(key: &NodeKey) -> (Fleet, SyncTask, Forwarded) {
    let (mut fleet, mut answered) =
        (fleet([task(1, TaskPhase::Running)]), task(1, TaskPhase::Succeeded));
    let public_key = Some(key.public().to_string());
    add_node(&mut fleet, NodeCapabilityStatus { public_key, ..Default::default() });
    key.sign_receipt("a", &mut answered);
    let status = answered.status.clone().unwrap().into();
    let statement = Statement::Receipt { task: answered.id(), status };
    (fleet, answered, key.sign_statement(&"n".into(), &statement))
}

fn carry(fleet: &mut Fleet, carrier: &str, forwarded: &[Forwarded]) {
    let mut capability = NodeCapability::new(carrier, NodeCapabilitySpec::default());
    capability.status.get_or_insert_default().forwarded = forwarded.into();
    fleet.insert(Object::NodeCapability(capability.into()));
}

#[test]
fn a_forwarded_receipt_is_recorded_once_and_its_task_is_kept_until_it_is_stored() {
    let (mut cut_off, answered, statement) = cut_off(&NodeKey::generate());
    let mut trail = trail_after(None, false);
    assert_eq!(settle(&mut trail, &cut_off).to_log, []);
    for carrier in ["p", "q"] {
        carry(&mut cut_off, carrier, std::slice::from_ref(&statement));
    }
    let forwarded = settle(&mut trail, &cut_off);
    let [record] = &forwarded.to_log[..] else { panic!("{:?}", forwarded.to_log) };
    let gist = ["result", "receipt", "forwardedBy"].map(|field| json!(record)[field].clone());
    assert_eq!(gist, ["Succeeded", "Verified", "p"]);
    assert!(forwarded.audited.is_empty());
    let successor = trail_after(Some(&trail), false);

    for carrier in ["p", "q"] {
        carry(&mut cut_off, carrier, &[]);
    }
    assert_eq!(settle(&mut trail, &cut_off).to_log, []);
    cut_off.tasks.insert(answered.id(), answered);
    for mut leader in [trail, successor] {
        let stored = settle(&mut leader, &cut_off);
        assert_eq!((stored.to_log, stored.audited), (vec![], vec!["uid1".into()]));
    }
    assert_eq!(settle(&mut trail_after(None, false), &cut_off).to_log[0].id, record.id);
}

#[test]
fn a_statement_that_its_carrier_reworded_is_a_security_event_and_no_result() {
    let (mut fleet, _, mut forwarded) = cut_off(&NodeKey::generate());
    forwarded.statement = forwarded.statement.replace("Succeeded", "Failed");
    carry(&mut fleet, "p", &[forwarded]);
    let records = json!(settle(&mut trail_after(None, false), &fleet).to_log);
    let gist = ["kind", "node", "subject", "reason"].map(|field| records[0][field].clone());
    assert_eq!(gist, ["Security", "p", "Statement", "BadSignature"]);
    assert_eq!(records[1], Value::Null);
}

#[test]
fn a_statement_that_a_new_task_or_a_new_key_has_overtaken_raises_no_alarm() {
    let key = NodeKey::generate();
    let (mut fleet, answered, forwarded) = cut_off(&key);
    carry(&mut fleet, "p", &[forwarded]);
    let kinds = |fleet: &Fleet| -> Vec<_> {
        let records = settle(&mut trail_after(None, false), fleet).to_log;
        records.into_iter().map(|record| record.kind).collect()
    };
    fleet.tasks.get_mut(&answered.id()).unwrap().metadata.uid = Some("again".into());
    assert!(kinds(&fleet).is_empty());

    let capability = fleet.node_capabilities.get_mut("n").unwrap();
    let (public_key, since) = (key.public().to_string(), Timestamp::UNIX_EPOCH);
    capability.spec.identity = Some(KeyBinding { public_key, previous_key: None, since });
    capability.status.as_mut().unwrap().public_key = Some(NodeKey::generate().public().to_string());
    assert_eq!(kinds(&fleet), ["NodeKey"]);
}
