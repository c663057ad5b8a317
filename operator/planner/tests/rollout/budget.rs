//! Slots: who holds one, and who does not.

use refit_api::{ConditionKind, Controls, HoldReason, Phase, Reason, TaskPhase};
use serde_json::json;

use crate::world::*;

#[test]
fn the_budget_is_used_in_full() {
    let mut world = World::new(20);
    world.apply(direct("1", 2));
    world.run(SECOND);
    assert_eq!(world.tasks_in(TaskPhase::Running).len(), 2);
    world.run(50 * SECOND);
    assert_eq!(world.phase(), Phase::Healthy);
}

#[test]
fn nodes_that_were_offline_beforehand_queue_and_hold_no_slot() {
    let mut world = World::new(10);
    ["n1", "n2", "n3"].iter().for_each(|node| world.set_online(node, false));
    world.apply(spec("1"));
    world.run(HOUR);
    assert_eq!(
        (world.phase(), world.count_on("1"), world.status().nodes.queued),
        (Phase::Healthy, 7, 3)
    );
    assert_eq!(world.tasks_in(TaskPhase::Queued).len(), 3);
    assert!(!world.status().holds(ConditionKind::Converged));

    ["n1", "n2", "n3"].iter().for_each(|node| world.set_online(node, true));
    world.wait_for(|it| it.status().holds(ConditionKind::Converged));
    assert_eq!(world.fleet.task_count(), 10);
}

#[test]
fn a_queued_task_expires_and_a_later_return_gets_a_fresh_one() {
    let mut world = World::new(2);
    world.set_online("n1", false);
    world.apply(spec("1"));
    world.run(30 * HOUR);
    let failed = world.tasks_in(TaskPhase::Failed);
    assert_eq!(Vec::from_iter(failed.iter().map(|it| it.reason())), [Some(Reason::Expired)]);
    assert!(world.tasks_in(TaskPhase::Queued).is_empty() && !world.status().breaker.is_open());
    world.set_online("n1", true);
    world.wait_for(|it| it.count_on("1") == 2);
}

#[test]
fn a_node_that_never_claims_gives_its_slot_up() {
    let mut world = World::settled_on(5, direct("1", 1));
    world.names()[..2].iter().for_each(|node| world.change(node, |host| host.is_connected = false));
    world.apply(spec("2"));
    world.run(HOUR);
    assert_eq!(world.count_on("2"), 3);
    assert!(!world.status().breaker.is_open());
}

#[test]
fn deleting_the_node_in_flight_frees_its_slot() {
    let mut world = World::new(10);
    world.apply(spec("1"));
    world.wait_for(|it| it.touched_by("1").len() == 2);
    world.delete_node(&world.touched_by("1")[1]);
    world.wait_for(|it| it.phase() == Phase::Healthy);
    assert_eq!((world.status().nodes.targeted, world.status().nodes.updated), (9, 9));
    world.run(2 * HOUR);
    assert_eq!(world.fleet.node_capabilities.len(), 9);
}

#[test]
fn broken_revisions_in_turn_touch_one_node_in_all() {
    for (kind, gap) in
        [("broken", 3), ("broken", 600), ("dying", 10), ("dying", 25), ("dying", 600)]
    {
        for on_failure in ["Rollback", "Halt"] {
            let rules = json!({"rollout": {"maxUnavailable": 1, "onFailure": on_failure}});
            let mut world = World::settled_on(10, spec("1"));
            let stable = world.status().stable_revision.clone();
            for version in 2..=4 {
                world.apply(with(spec(&format!("{kind}-{version}")), rules.clone()));
                world.run(gap * SECOND);
            }
            world.run(HOUR);
            assert_eq!(world.touched_by(kind).len(), 1, "{kind} {gap} {on_failure}");
            assert_eq!(world.status().stable_revision, stable);
        }
    }
}

#[test]
fn a_fix_goes_to_the_broken_nodes_first() {
    let rules = json!({"rollout": {"steps": [], "maxUnavailable": 1, "onFailure": "Halt"}});
    let mut world = World::settled_on(10, spec("1"));
    world.apply(with(spec("dying"), rules.clone()));
    world.run(HOUR);
    let mut broken = world.touched_by("dying");
    assert_eq!(world.phase(), Phase::Halted);
    world.apply(with(spec("3"), rules));
    world.wait_for(|it| it.phase() == Phase::Healthy);
    let mut first = world.touched_by("3")[..broken.len()].to_vec();
    first.sort();
    broken.sort();
    assert_eq!(first, broken);
}

#[test]
fn a_dead_node_keeps_its_slot_across_revisions_until_a_retry() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    let canary = world.first_to_claim("2");
    world.set_online(&canary, false);
    world.run(HOUR);
    world.apply(spec("3"));
    world.run(HOUR);
    assert_eq!((world.hold(), world.touched_by("3").len()), (Some(HoldReason::BudgetFull), 0));
    world.control(Controls::RETRY);
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("3")), (Phase::Healthy, 9));
}

#[test]
fn two_releases_take_turns_on_a_node() {
    let mut world = World::new(4);
    world.apply(direct("1", 4));
    world.apply_named("other", direct("other", 4));
    world.run(SECOND);
    assert_eq!(world.tasks_in(TaskPhase::Running).len(), 4);
    world.run(10 * SECOND);
    assert_eq!((world.claims.len(), world.tasks_in(TaskPhase::Running).len()), (8, 0));
}

#[test]
fn releases_that_wait_for_one_node_write_nothing_for_each_others_turns() {
    let writes = |releases: usize| {
        let mut world = World::new(1);
        (0..releases).for_each(|it| world.apply_named(&format!("plugin-{it}"), direct("1", 1)));
        world.run(2 * MINUTE);
        assert_eq!(world.claims.len(), releases);
        world.writes
    };
    let [few, many] = [4, 16].map(writes);
    assert!(many <= 5 * few, "{few} writes for 4 releases, and {many} for 16");
}
