//! One task, from dispatch to the status that names it.

use refit_api::{Health, MAX_PLUGINS, NodeClass, Outcome, Reason, TaskPhase};
use serde_json::json;

use super::{NOTHING, world::*};
use crate::{ApiError, Event, Request, task_patch};

pub(super) const INSTALL: [&str; 4] =
    ["t1 Running", "install motd=1", "t1 Succeeded", "status [motd=1] after t1"];

pub(super) fn dispatched() -> World {
    let mut world = World::registered();
    world.api.dispatch("t1", "motd", Some("1"));
    world
}

fn fetching() -> World {
    let mut world = dispatched();
    world.slow_fetch = Some(0);
    assert_eq!(world.settle(), NOTHING);
    assert!(matches!(world.pending[0], Request::Prepare(_)));
    world
}

#[test]
fn an_install_takes_three_writes_and_no_time_and_then_the_node_is_idle() {
    let mut world = dispatched();
    assert_eq!(world.settle(), INSTALL);
    assert_eq!(world.agent.deadline(), None);
    let receipt = world.api.task("t1").receipt.unwrap();
    assert_eq!((receipt.before, receipt.after), (None, Some(world.motd().revision)));
    assert_eq!(receipt.changes, ["+ /a"]);
    assert_eq!(world.api.status().last_nonce, world.api.tasks["t1"].metadata.uid);
    assert_eq!(world.api.status().outcomes, [Outcome::of(&world.api.tasks["t1"]).unwrap()]);
}

#[test]
fn a_claim_has_a_precondition_and_clears_the_reason_for_an_earlier_wait() {
    let mut world = dispatched();
    world.api.edit_task("t1", |status| status.reason = Some(Reason::Held));
    let Request::WriteTask(claim) = world.run_to(is_claim) else { unreachable!() };
    let expected = json!({
        "metadata": {"resourceVersion": world.api.tasks["t1"].metadata.resource_version},
        "status": {
            "phase": "Running", "claimedAt": world.now.api,
            "reason": null, "message": null, "awaitsDrain": null, "fetchedBytes": null,
        },
    });
    assert_eq!(task_patch(&claim), expected);
}

#[test]
fn a_removal_leaves_no_trace_of_the_plugin() {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "motd", None);
    assert_eq!(world.settle(), ["t2 Running", "remove motd", "t2 Succeeded", "status [] after t2"]);
    assert_eq!(world.api.status().outcomes, []);
}

#[test]
fn a_failure_before_the_claim_is_final_and_claims_nothing() {
    for (reason, written) in [
        (Reason::FetchFailed, "t1 Failed FetchFailed"),
        (Reason::Unsupported, "t1 Skipped Unsupported"),
        (Reason::Forbidden, "t1 Skipped Forbidden"),
    ] {
        let mut world = dispatched();
        world.prepare_fails = Some(reason);
        assert_eq!(world.wait(600), [written, "status [] after t1"]);
        assert!(!world.api.status().outcomes[0].claimed);
    }
}

#[test]
fn a_bad_revision_fails_the_task_but_an_absent_server_does_not() {
    for (error, first_write) in [
        (ApiError::NotFound, "t1 Failed FetchFailed"),
        (ApiError::Refused("forbidden".into()), "t1 Failed FetchFailed"),
        (ApiError::Malformed("unknown field".into()), "t1 Skipped Unsupported"),
        (ApiError::Unavailable, "t1 Running"),
    ] {
        let mut world = dispatched();
        world.run_to(|request| matches!(request, Request::ReadRevision(_)));
        world.tell(Event::Revision(Err(error)));
        assert_eq!(world.wait(1)[0], first_write);
    }
}

#[test]
fn a_failed_install_reports_the_revision_that_stayed() {
    let mut world = World::with_motd();
    world.install_fails = Some(Reason::Unhealthy);
    world.api.dispatch("t2", "motd", Some("2"));
    assert_eq!(world.settle(), ["t2 Running", "t2 Failed Unhealthy", "status [motd=1] after t2"]);
    let old = Some(world.motd().revision);
    let receipt = world.api.task("t2").receipt.unwrap();
    assert_eq!((&receipt.before, &receipt.after), (&old, &old));
}

#[test]
fn a_withdrawal_that_beats_the_claim_leaves_the_host_and_the_status_alone() {
    for phase in [Some(TaskPhase::Queued), Some(TaskPhase::Cancelled), None] {
        let mut world = dispatched();
        let claim = world.run_to(is_claim);
        match phase {
            Some(phase) => world.api.set_phase("t1", phase),
            None => world.api.tasks.clear(),
        }
        world.pending.push_back(claim);
        assert_eq!(world.wait(600), NOTHING);
    }
}

#[test]
fn a_task_that_wakes_from_the_queue_rings_again() {
    let mut world = dispatched();
    world.api.set_phase("t1", TaskPhase::Queued);
    assert_eq!(world.settle(), NOTHING);
    world.api.wake("t1");
    assert_eq!(world.settle(), INSTALL);
}

#[test]
fn a_lost_write_is_repeated_and_a_lost_reply_is_not() {
    for write in [is_claim, is_receipt] {
        for was_stored in [false, true] {
            let mut world = dispatched();
            let request = world.run_to(write);
            if was_stored {
                world.perform(request);
            }
            world.tell(Event::Task(Err(ApiError::Unavailable)));
            assert_eq!(world.wait(1), INSTALL);
        }
    }
}

#[test]
fn another_nodes_task_is_left_alone() {
    let mut world = dispatched();
    world.api.tasks.get_mut("t1").unwrap().spec.node_name = "node-2".into();
    world.api.watch.clear();
    world.api.put_in_inbox("t1");
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn a_class_gets_only_the_plugins_on_its_allowlist_but_may_lose_any() {
    let mut world = World::with_motd();
    world.settings.guardrails.class_plugins.insert(NodeClass::Edge, vec!["vpn".into()]);
    world.api.edit_node(|node| node.spec.class = Some(NodeClass::Edge));
    world.restart();
    world.settle();
    world.api.dispatch("t2", "motd", Some("2"));
    assert_eq!(world.settle()[0], "t2 Skipped Forbidden");
    world.api.dispatch("t3", "vpn", Some("1"));
    assert_eq!(world.settle()[1], "install vpn=1");
    world.api.dispatch("t4", "motd", None);
    assert_eq!(world.settle()[1], "remove motd");
}

#[test]
fn a_deposed_leaders_dispatch_waits_until_the_new_leader_repeats_it() {
    let mut world = dispatched();
    world.revoke(2, &[]);
    assert_eq!(world.settle(), NOTHING);
    world.api.fail_over();
    assert_eq!(world.settle(), NOTHING);
    world.api.put_in_inbox("t1");
    assert_eq!(world.settle(), INSTALL);
}

#[test]
fn an_emptied_inbox_or_a_new_leader_abandons_a_fetch() {
    let changes: [fn(&mut refit_api::NodeCapability); 2] =
        [|node| node.spec.inbox.clear(), |node| node.spec.epoch += 1];
    for change in changes {
        let mut world = fetching();
        world.api.edit_node(change);
        assert_eq!(world.settle(), NOTHING);
        assert!(world.pending.is_empty());
    }
}

#[test]
fn a_new_dispatch_replaces_a_fetch() {
    let mut world = fetching();
    world.api.dispatch("t2", "motd", Some("2"));
    world.slow_fetch = None;
    assert_eq!(world.settle()[..2], ["t2 Running", "install motd=2"]);
}

#[test]
fn a_claimed_task_is_reported_before_the_next_begins() {
    let mut world = dispatched();
    let install = world.run_to(is_install);
    world.api.dispatch("t2", "motd", None);
    world.pending.push_back(install);
    let trace = world.settle();
    assert_eq!(trace[..4], INSTALL);
    assert_eq!(trace[4], "t2 Running");
}

#[test]
fn a_long_fetch_reports_its_progress_only_when_it_has_moved() {
    let mut world = fetching();
    assert_eq!(world.wait(30), NOTHING);
    world.slow_fetch = Some(4096);
    assert_eq!(world.wait(29), NOTHING);
    assert_eq!(world.wait(120), ["t1 Pending"]);
    assert_eq!(world.api.task("t1").fetched_bytes, 4096);
    world.slow_fetch = None;
    assert_eq!(world.settle(), INSTALL);
}

#[test]
fn nothing_is_published_about_a_plugin_while_its_task_runs() {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "motd", Some("2"));
    let install = world.run_to(is_install);
    world.set_health("motd", Health::Unhealthy);
    assert_eq!(world.settle(), ["t2 Running"]);
    world.pending.push_back(install);
    assert_eq!(world.settle(), ["install motd=2", "t2 Succeeded", "status [motd=2] after t2"]);
}

#[test]
fn a_task_that_was_ended_or_deleted_while_it_ran_is_still_accounted_for() {
    for is_deleted in [false, true] {
        let mut world = dispatched();
        let install = world.run_to(is_install);
        world.api.set_phase("t1", TaskPhase::Failed);
        world.api.tasks.retain(|_, _| !is_deleted);
        world.pending.push_back(install);
        assert_eq!(world.settle(), ["t1 Running", "install motd=1", "status [motd=1] after t1"]);
    }
}

#[test]
fn a_full_node_skips_one_more_plugin_and_forgets_its_oldest_outcome() {
    let mut world = World::registered();
    for number in 0..=MAX_PLUGINS {
        world.api.dispatch(&format!("t{number}"), &format!("p{number}"), Some("1"));
        world.settle();
    }
    let status = world.api.status();
    assert_eq!((status.plugins.len(), status.outcomes.len()), (MAX_PLUGINS, MAX_PLUGINS));
    assert_eq!(&*status.outcomes[0].plugin, "p1");
    assert_eq!(status.outcomes[MAX_PLUGINS - 1].phase, TaskPhase::Skipped);
}

#[test]
fn a_result_waits_out_an_outage_and_is_stored_soon_after_it() {
    let mut world = dispatched();
    let install = world.run_to(is_install);
    world.pending.push_back(install);
    world.is_api_down = true;
    assert_eq!(world.wait(3600), INSTALL[..2]);
    world.is_api_down = false;
    assert_eq!(world.wait(20), INSTALL[2..]);
}

#[test]
fn a_task_of_a_kind_that_only_a_newer_sidecar_knows_is_left_unclaimed() {
    let mut world = dispatched();
    for _ in 0..3 {
        world.run_to(|request| matches!(request, Request::ReadTask(_)));
        world.tell(Event::Task(Err(ApiError::Malformed("unknown variant".into()))));
        world.tick(std::time::Duration::MAX);
    }
    assert!(world.trace.is_empty() && world.host.is_empty(), "{:?}", world.trace);
    assert_eq!(world.settle()[0], "t1 Running");
}

#[test]
fn a_second_conflict_in_a_row_is_followed_by_a_pause() {
    let mut world = World::registered();
    world.api.dispatch("t1", "motd", Some("1"));
    for _ in 0..2 {
        world.run_to(is_claim);
        world.tell(Event::Task(Err(ApiError::Conflict)));
    }
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.wait(1)[0], "t1 Running");
}
