//! Who goes when.

use refit_api::{Arch, ConditionKind, HoldReason, Phase, Reason, TaskPhase};
use serde_json::json;

use crate::world::*;

#[test]
fn default_steps_bake_on_one_node_then_a_tenth_then_half() {
    let mut world = World::new(40);
    world.apply(spec("1"));
    for (step, nodes) in [(1, 1), (2, 4), (3, 20)] {
        world
            .wait_for(|it| it.status().step == Some(step) && it.hold() == Some(HoldReason::Baking));
        world.run(59 * SECOND);
        assert_eq!(world.touched_by("1").len(), nodes);
        assert!(!world.status().holds(ConditionKind::Ready));
    }
    world.wait_for(|it| it.phase() == Phase::Healthy);
    assert_eq!(world.count_on("1"), 40);
    assert!(world.status().holds(ConditionKind::Converged));
}

#[test]
fn a_step_that_adds_no_node_is_skipped() {
    let mut world = World::new(1);
    world.apply(spec("1"));
    world.run(66 * SECOND);
    assert_eq!(world.phase(), Phase::Healthy);
}

#[test]
fn each_platform_has_a_canary() {
    let mut world = World::new(30);
    world.change("n7", |host| host.arch = Arch::ARM64);
    world.apply(spec("1"));
    world.run(30 * SECOND);
    assert_eq!((world.count_on("1"), world.version_on("n7")), (2, Some("1")));
}

#[test]
fn a_bake_does_not_end_until_the_canary_confirms() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    let canary = world.first_to_claim("2");
    world.change(&canary, |host| host.is_connected = false);
    world.run(HOUR);
    assert_eq!((world.touched_by("2"), world.phase()), (vec![canary], Phase::Halted));
}

#[test]
fn a_failover_keeps_the_time_that_was_watched_and_adds_none() {
    let mut world = World::new(10);
    world.apply(spec("1"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    world.run(40 * SECOND);
    world.now += HOUR;
    world.fail_over();
    world.run(20 * SECOND);
    assert_eq!(world.touched_by("1").len(), 1);
    world.run(6 * SECOND);
    assert!(world.touched_by("1").len() > 1);
}

#[test]
fn a_step_that_adds_no_node_says_so() {
    let world = World::settled_on(4, spec("1"));
    assert_eq!(world.status().ledger.as_ref().unwrap().steps.skipped, [2]);
}

#[test]
fn no_step_passes_while_one_of_its_nodes_has_lost_its_health() {
    for recovers in [true, false] {
        let mut world = World::settled_on(100, spec("1"));
        world.apply(spec("2"));
        world.wait_for(|it| it.count_on("2") == 10 && it.hold() == Some(HoldReason::Baking));
        let node = world.touched_by("2").remove(3);
        world.fall_ill(&node);
        world.run(SECOND);
        if recovers {
            world.plugin_on(&node).health = refit_api::Health::Healthy;
        }
        world.run(9 * MINUTE);
        assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::NodeUnhealthy), 10));

        // One that stays unhealthy goes back alone, and is left alone once the rest are stable.
        world.run(5 * HOUR);
        let end = if recovers { (Phase::Healthy, Some("2")) } else { (Phase::Degraded, Some("1")) };
        assert_eq!((world.phase(), world.version_on(&node)), end);
        assert_eq!((world.touched_by("2").len(), world.stable_version()), (100, Some("2")));
    }
}

#[test]
fn a_revision_that_no_node_has_run_has_passed_nothing() {
    let mut world = World::new(20);
    world.apply(with(spec("1"), json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})));
    world.run(HOUR);
    assert_eq!(world.phase(), Phase::NoTargets);
    world.names().iter().for_each(|node| world.label(node, "pool", "a"));
    world.run(50 * SECOND);
    assert_eq!(world.count_on("1"), 1);
}

#[test]
fn nodes_that_a_selector_edit_adds_go_through_the_steps() {
    let mut world = World::new(20);
    world.label("n3", "pool", "a");
    world.apply(with(spec("1"), json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})));
    world.run(HOUR);
    world.apply(spec("1"));
    world.run(50 * SECOND);
    assert_eq!((world.count_on("1"), world.hold()), (2, Some(HoldReason::Baking)));
    world.wait_for(|it| it.count_on("1") == 20);
}

#[test]
fn a_node_that_joins_during_a_rollout_gets_the_stable_revision_first() {
    let mut world = World::settled_on(5, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    world.add_node("late");
    world.run(20 * SECOND);
    assert_eq!(world.version_on("late"), Some("1"));
    world.wait_for(|it| it.count_on("2") == 6);
}

#[test]
fn going_back_and_forth_installs_each_time() {
    let mut world = World::new(3);
    for version in ["1", "2", "1"] {
        world.apply(direct(version, 1));
        world.run(MINUTE);
        assert_eq!((world.count_on(version), world.phase()), (3, Phase::Healthy));
    }
    assert_eq!(world.claims.len(), 9);
}

#[test]
fn a_late_receipt_never_counts_for_the_next_revision() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("broken"));
    let canary = world.first_to_claim("broken");
    world.apply(spec("3"));
    world.run(30 * SECOND);
    assert_eq!((world.touched_by("3"), world.hold()), (vec![canary], Some(HoldReason::Baking)));
    assert!(!world.status().breaker.is_open());
}

#[test]
fn unsupported_nodes_are_skipped_with_the_reason() {
    let mut world = World::new(4);
    world.change("n0", |host| host.arch = Arch::ARM64);
    world.change("n1", |host| host.fault = Some(Reason::Unsupported));
    let mut spec = spec("1");
    spec["artifacts"][0]["sources"][0]["arch"] = json!("amd64");
    world.apply(spec.clone());
    world.run(HOUR);
    let status = world.status();
    assert_eq!(
        (world.phase(), status.nodes.updated, status.nodes.unsupported),
        (Phase::Healthy, 2, 2)
    );
    assert!(
        status.failures.iter().any(|it| *it.message == *"artifact tool has no source for arm64")
    );
    assert_eq!(world.tasks_in(TaskPhase::Skipped).len(), 1);

    world.apply(with(spec, json!({"version": "2", "requires": {"kernel": ">=6.2"}})));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::NoTargets, 2));
}

#[test]
fn suspend_stops_installs_and_resumes_where_it_was() {
    let mut world = World::new(5);
    world.apply(direct("1", 1));
    world.first_to_claim("1");
    world.apply(with(direct("1", 1), json!({"suspend": true})));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::Paused, 1));
    world.apply(direct("1", 1));
    world.wait_for(|it| it.phase() == Phase::Healthy);
    assert_eq!(world.claims.len(), 5);
}

#[test]
fn an_invalid_release_changes_nothing_and_disturbs_no_other() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(with(spec("2"), json!({"health": {"timeout": "0s"}})));
    world.apply_named("other", direct("other", 1));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::Invalid, 3));
    assert!(world.status().holds(ConditionKind::Stalled));
    assert_eq!(world.fleet.releases["other"].status.phase, Some(Phase::Healthy));
    world.apply(spec("1"));
    world.run(SECOND);
    assert_eq!((world.phase(), world.touched_by("1").len()), (Phase::Healthy, 0));
}

#[test]
fn a_settled_fleet_writes_nothing_and_keeps_only_what_a_rollback_needs() {
    let mut world = World::settled_on(8, spec("1"));
    world.apply(spec("2"));
    world.run(HOUR);
    assert_eq!((world.fleet.task_count(), world.fleet.revisions.len()), (8, 2));
    let writes = world.writes;
    world.run(20 * HOUR);
    assert_eq!(world.writes, writes);
    world.run(4 * HOUR);
    assert_eq!((world.fleet.task_count(), world.phase()), (0, Phase::Healthy));
}
