//! Changes that need a drain or a reboot.

use refit_api::{Disruption, Flaw, Health, SyncTaskSpec, TaskPhase};

use super::{NOTHING, server::change, task::INSTALL, world::*};
use crate::Event;

fn dispatched(version: Option<&str>, needed: Disruption) -> World {
    let mut world = World::registered();
    world.disruption = needed;
    world
        .api
        .submit("t1", SyncTaskSpec { disruption: Disruption::Drain, ..change("motd", version) });
    world
}

fn awaiting_drain(version: Option<&str>) -> World {
    let mut world = dispatched(version, Disruption::Drain);
    assert_eq!(world.wait(600), ["t1 Pending"]);
    assert!(world.api.task("t1").awaits_drain);
    world
}

#[test]
fn a_disruptive_change_is_claimed_only_once_the_node_is_drained() {
    for (version, deed) in [(Some("1"), "install motd=1"), (None, "remove motd")] {
        let mut world = awaiting_drain(version);
        world.api.put_in_inbox_with("t1", |dispatch| dispatch.drained = true);
        assert_eq!(world.settle()[..3], ["t1 Running", deed, "t1 Succeeded"]);
        assert!(!world.api.task("t1").awaits_drain);
    }
}

#[test]
fn a_change_that_changes_nothing_needs_no_drain() {
    assert_eq!(dispatched(Some("1"), Disruption::None).settle(), INSTALL);
}

#[test]
fn only_the_operators_signature_says_that_a_node_is_drained() {
    let mut world = awaiting_drain(Some("1"));
    world.api.edit_node(|node| node.spec.inbox[0].drained = true);
    assert_eq!(world.wait(60), ["status [] after none"]);
    assert_eq!(world.api.status().rejections[0].flaw, Flaw::BadSignature);
}

#[test]
fn a_drain_does_not_outlast_the_tasks_time_in_the_queue() {
    let mut world = awaiting_drain(Some("1"));
    world.api.put_in_inbox_with("t1", |dispatch| dispatch.drained = true);
    let claim = world.run_to(is_claim);
    world.api.set_phase("t1", TaskPhase::Queued);
    world.api.wake("t1");
    world.pending.push_back(claim);
    assert_eq!(world.wait(60), NOTHING);
}

#[test]
fn a_reboot_is_neither_a_stop_nor_a_lapse_and_the_next_start_waits_for_its_verdict() {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "kernel", Some("1"));
    let install = world.run_to(is_install);
    world.tell(Event::Rebooting(true));
    world.set_health("motd", Health::Unhealthy);
    world.tell(Event::Stop);
    assert_eq!(world.settle(), ["t2 Running"]);
    assert!(world.agent.is_stopped());

    let Event::Applied(verdict) = world.perform(install) else { unreachable!() };
    world.resumable = Some(verdict);
    world.restart();
    assert_eq!(world.settle().iter().filter(|line| line.starts_with("install")).count(), 1);
    assert_eq!(world.api.task("t2").receipt.unwrap().changes, ["+ /a"]);
}
