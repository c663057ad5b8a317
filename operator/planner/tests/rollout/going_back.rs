//! Verdicts, the history, and each way of going back.

use refit_api::{BreakerReason, Controls, HoldReason, Phase, Reason, STOP_SWITCH, Verdict};
use serde_json::json;

use crate::world::*;

fn verdicts(world: &World) -> Vec<(&str, Verdict)> {
    world.status().history.iter().map(|it| (&*it.version, it.verdict)).collect()
}

fn stable_in_turn(versions: &[&str]) -> World {
    let mut world = World::new(4);
    for version in versions {
        world.apply(spec(version));
        world.run(HOUR);
    }
    world
}

fn last_answer(world: &World) -> (bool, &str) {
    world.status().controls.last().map(|it| (it.accepted, &*it.message)).unwrap()
}

#[test]
fn harmed_nodes_that_fill_the_budget_open_the_breaker_in_a_fleet_of_any_size() {
    for size in [2, 4, 5, 10] {
        let mut world = World::settled_on(size, spec("1"));
        world.apply(spec("2"));
        world.wait_for(|it| it.count_on("2") == 2);
        world.fall_ill(&world.touched_by("2")[0]);
        world.run(MINUTE);
        assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, size));
        assert_eq!(world.status().breaker.reason, Some(BreakerReason::BudgetExhausted));
    }
}

#[test]
fn a_canary_that_dies_late_in_a_long_bake_is_rolled_back() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(with(spec("2"), json!({"rollout": {"steps": [{"nodes": 1, "bake": "2h"}]}})));
    world.run(HOUR);
    world.fall_ill(&world.touched_by("2")[0]);
    world.run(MINUTE);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 10));
}

#[test]
fn a_revision_with_a_silent_node_is_promoted_neither_by_time_nor_by_its_successor() {
    for is_noticed in [false, true] {
        for is_replaced in [false, true] {
            let mut world = World::settled_on(20, spec("1"));
            world.apply(direct("2", 20));
            world.run(MINUTE);
            world.change("n3", |host| (host.is_connected, host.is_ready) = (false, !is_noticed));
            if is_replaced {
                world.apply(direct("broken", 20));
            }
            world.run(HOUR);
            assert_eq!(world.stable_version(), Some("1"), "{is_noticed} {is_replaced}");
        }
    }
}

#[test]
fn an_abort_that_arrives_with_the_fix_still_counts() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(direct("2", 4));
    world.run(MINUTE);
    world.control(Controls::ABORT);
    world.apply(with(spec("3"), json!({"suspend": true})));
    world.run(MINUTE);
    assert_eq!(world.count_on("1"), 4);
    assert_eq!(verdicts(&world)[1..], [("2", Verdict::Rejected), ("3", Verdict::Rolling)]);
}

#[test]
fn a_reverted_spec_goes_back_past_the_stop_switch_and_may_be_applied_again() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(direct("2", 4));
    world.run(MINUTE);
    world.config_map(STOP_SWITCH, "incident");
    world.apply(spec("1"));
    world.run(30 * SECOND);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::Healthy, 4));
    assert_eq!(verdicts(&world), [("2", Verdict::Superseded), ("1", Verdict::Stable)]);

    world.fleet.remove(refit_planner::Kind::ConfigMap, STOP_SWITCH.0);
    world.apply(spec("2"));
    world.run(HOUR);
    assert_eq!(world.count_on("2"), 4);
}

#[test]
fn a_rollback_goes_on_whatever_is_applied_next() {
    let invalid = with(spec("3"), json!({"health": {"timeout": "0s"}}));
    for next in [spec("3"), with(spec("3"), json!({"suspend": true})), invalid] {
        let mut world = World::settled_on(8, spec("1"));
        world.apply(direct("dying", 1));
        world.wait_for(|it| it.phase() == Phase::RollingBack);
        let harmed = world.count_on("dying");
        assert!(harmed > 2);
        world.apply(next);
        world.run(55 * SECOND);
        assert_eq!(world.count_on("dying"), 0);
        assert!(world.count_on("3") <= 1);
    }
}

#[test]
fn a_revision_that_harms_its_nodes_after_it_was_replaced_leaves_them() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(with(
        spec("dying"),
        json!({"rollout": {"steps": [{"nodes": 3}], "maxUnavailable": 3}}),
    ));
    world.wait_for(|it| it.count_on("dying") == 3);
    world.apply(with(spec("3"), json!({"suspend": true})));
    world.run(MINUTE);
    assert_eq!(world.count_on("1"), 4);
}

#[test]
fn a_node_that_cannot_go_back_still_gets_the_fix() {
    let mut world = World::settled_on(1, spec("1"));
    world.apply(spec("dying"));
    world.wait_for(|it| it.count_on("dying") == 1);
    world.change("n0", |host| host.fault = Some(Reason::WriteFailed));
    world.run(2 * HOUR);
    assert_eq!((world.phase(), world.count_on("dying")), (Phase::Halted, 1));

    // The tries are bounded while nothing works.
    world.claims.clear();
    world.apply(spec("3"));
    world.run(9 * HOUR);
    assert!((2..=9).contains(&world.claims.len()) && !world.touched_by("3").is_empty());
}

#[test]
fn a_rejected_revision_stays_rejected_when_it_is_applied_again() {
    let mut world = stable_in_turn(&["1", "dying", "1"]);
    world.claims.clear();
    world.apply(spec("dying"));
    world.run(HOUR);
    assert_eq!((world.phase(), world.claims.len()), (Phase::RolledBack, 0));
    world.control(Controls::RETRY);
    world.first_to_claim("dying");
}

#[test]
fn rollback_leaves_a_stable_revision_and_a_second_one_goes_no_further() {
    let mut world = stable_in_turn(&["1", "2", "3"]);
    for _ in 0..2 {
        world.control(Controls::ROLLBACK);
        world.run(HOUR);
        assert_eq!((world.phase(), world.count_on("2")), (Phase::RolledBack, 4));
    }
    assert!(matches!(last_answer(&world), (false, it) if it.ends_with("--to VERSION")));
    assert_eq!(
        verdicts(&world),
        [("1", Verdict::Stable), ("2", Verdict::Stable), ("3", Verdict::Rejected)]
    );
}

#[test]
fn rollback_goes_to_a_named_revision_if_that_is_good() {
    let mut world = stable_in_turn(&["1", "broken", "2", "3"]);
    let name = |world: &World, index: usize| world.status().history[index].revision.clone();
    let (first, broken, current) = (name(&world, 0), name(&world, 1), name(&world, 3));
    world.annotate(Controls::ROLLBACK, &format!("{current}:{broken}"));
    world.run(HOUR);
    assert_eq!((last_answer(&world).0, world.count_on("3")), (false, 4));
    world.annotate(Controls::ROLLBACK, &format!("{current}:{first}"));
    world.run(HOUR);
    assert_eq!((last_answer(&world).0, world.count_on("1")), (true, 4));

    world.apply(spec("1"));
    world.run(HOUR);
    world.control(Controls::ROLLBACK);
    world.run(HOUR);
    assert_eq!((last_answer(&world).0, world.count_on("1")), (false, 4), "it went forward");

    // The next rollback returns to what ran before, and not to what was passed over.
    world.apply(spec("4"));
    world.run(HOUR);
    world.control(Controls::ROLLBACK);
    world.run(HOUR);
    assert_eq!(world.count_on("1"), 4);
}

#[test]
fn with_no_earlier_revision_the_breaker_names_abort_and_abort_restores_the_rest() {
    let mut world = World::new(5);
    world.apply(with(spec("1"), json!({"rollout": {"steps": [{"nodes": 3}]}})));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    world.fall_ill(&world.touched_by("1")[0]);
    world.run(HOUR);
    let headline = &world.status().conditions[0].message;
    assert!(headline.ends_with("remaining 2 nodes with: kubectl refit abort tool"), "{headline}");

    world.control(Controls::ROLLBACK);
    world.run(MINUTE);
    assert!(matches!(last_answer(&world), (false, it) if it.ends_with("kubectl refit abort tool")));
    world.control(Controls::ABORT);
    world.run(MINUTE);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 0));
}

#[test]
fn after_a_revision_that_never_became_stable_only_a_second_abort_removes_the_plugin() {
    let mut world = World::new(5);
    world.apply(with(spec("1"), json!({"rollout": {"steps": [{"nodes": 5, "bake": "24h"}]}})));
    world.run(MINUTE);
    world.apply(with(spec("2"), json!({"rollout": {"steps": [{"nodes": 2, "bake": "24h"}]}})));
    for (phase, on_second) in [(Phase::Halted, 2), (Phase::RolledBack, 0)] {
        world.run(MINUTE);
        world.control(Controls::ABORT);
        world.run(HOUR);
        assert_eq!(
            (world.phase(), world.count_on("1"), world.count_on("2")),
            (phase, 3, on_second)
        );
    }
}

#[test]
fn abort_goes_back_even_where_failures_only_halt() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(with(spec("dying"), json!({"rollout": {"onFailure": "Halt"}})));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("dying")), (Phase::Halted, 1));
    world.control(Controls::ABORT);
    world.run(MINUTE);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 3));
}

#[test]
fn the_phase_is_not_rolled_back_while_an_offline_node_has_the_revision() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(direct("2", 3));
    world.run(MINUTE);
    world.set_online("n1", false);
    world.control(Controls::ABORT);
    world.run(MINUTE);
    assert_eq!(world.phase(), Phase::Halted);
    assert!(world.status().conditions[0].message.starts_with("2 of 3 nodes back on 1, but not n1"));
    world.set_online("n1", true);
    world.wait_for(|it| it.phase() == Phase::RolledBack);
}

#[test]
fn the_history_keeps_ten_revisions_and_always_the_stable_one() {
    let mut world = World::settled_on(2, spec("1"));
    for version in 0..15 {
        world.apply(spec(&format!("broken-{version}")));
        world.run(MINUTE);
    }
    let history = verdicts(&world);
    assert_eq!((history.len(), history[0], history[1].0), (10, ("1", Verdict::Stable), "broken-6"));
    assert_eq!(world.fleet.revisions.len(), 2);
}

#[test]
fn a_rollback_lets_nodes_use_their_caches_of_a_revision_that_none_has_any_more() {
    let own_download = |version: &str| {
        let sources = json!([{"urls": ["https://example.com/tool"], "digest": version.repeat(64)}]);
        with(spec(version), json!({"artifacts": [{"name": "tool", "sources": sources}]}))
    };
    let mut world = World::settled_on(1, own_download("1"));
    world.apply(own_download("2"));
    world.run(HOUR);
    world.control(Controls::ROLLBACK);
    world.wait_for(|it| it.touched_by("1").len() == 1);
    assert_eq!(world.fleet.node_capabilities["n0"].spec.inbox[0].supply, None);
}
