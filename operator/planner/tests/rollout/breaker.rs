//! Stopping a revision, and going back.

use refit_api::{Arch, BreakerReason, Controls, HoldReason, Phase, Reason, TaskPhase};
use serde_json::{Value, json};

use crate::world::*;

fn breaker(version: &str, rules: Value) -> Value {
    with(spec(version), json!({"rollout": {"steps": [], "maxUnavailable": 1, "breaker": rules}}))
}

#[test]
fn a_version_that_dies_after_it_starts_touches_one_node_and_is_rolled_back() {
    let mut world = World::settled_on(10, spec("1"));
    world.events.clear();
    world.apply(spec("dying"));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 10));
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::CanaryFailed));
    let [failure] = &world.status().failures[..] else { panic!("{:?}", world.status()) };
    assert_eq!(
        (vec![failure.node.clone()], &*failure.message),
        (world.touched_by("dying"), "exited with 1")
    );
    let events: Vec<_> = world.events.iter().map(|event| &event.reason).collect();
    assert_eq!(events, ["NewRevision", "HealthLost", "BreakerOpened", "RollingBack", "RolledBack"]);
}

#[test]
fn with_no_stable_revision_only_the_failed_nodes_lose_the_plugin() {
    let mut world = World::new(5);
    world.apply(with(spec("1"), json!({"rollout": {"steps": [{"nodes": 3}]}})));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    let canary = world.first_to_claim("1");
    world.fall_ill(&canary);
    world.run(HOUR);
    assert_eq!(
        (world.phase(), world.version_on(&canary), world.count_on("1")),
        (Phase::Halted, None, 2)
    );
}

#[test]
fn trouble_after_the_observation_window_is_not_blamed_on_the_revision() {
    let mut world = World::settled_on(5, spec("1"));
    world.names().iter().for_each(|node| world.fall_ill(node));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::Degraded, 5));
    assert!(!world.status().breaker.is_open());
}

#[test]
fn trouble_on_the_stable_revision_halts_and_never_rolls_back() {
    let mut world = World::settled_on(3, spec("1"));
    for node in ["a", "b", "c", "d", "e"] {
        world.add_node(node);
        world.change(node, |host| host.fault = Some(Reason::Unhealthy));
    }
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1"), world.claims.len()), (Phase::Halted, 3, 2));
}

#[test]
fn failures_in_a_row_open_the_breaker() {
    let mut world = World::settled_on(20, spec("1"));
    world.apply(direct("broken", 1));
    world.run(HOUR);
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::ConsecutiveFailures));
    assert_eq!((world.touched_by("broken").len(), world.status().nodes.failed), (3, 3));
}

#[test]
fn a_small_platform_that_fails_opens_the_breaker_for_all() {
    let mut world = World::settled_on(60, spec("1"));
    for node in &world.names()[..3] {
        world.change(node, |host| (host.arch, host.fault) = (Arch::ARM64, Some(Reason::Unhealthy)));
    }
    world.apply(breaker("2", json!({"minSamples": 3, "failureRate": "90%"})));
    world.run(HOUR);
    let message = world.status().breaker.message.as_deref().unwrap();
    assert!(message.starts_with("3 of 3 arm64/debian/Server nodes failed"), "{message}");
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 60));
}

#[test]
fn a_failure_below_the_threshold_degrades_and_waits_for_a_retry() {
    let mut world = World::settled_on(20, spec("1"));
    world.change("n4", |host| host.fault = Some(Reason::Unhealthy));
    world.apply(breaker("2", json!({"failureRate": "50%"})));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("2"), world.claims.len()), (Phase::Degraded, 19, 20));
    world.change("n4", |host| host.fault = None);
    world.control(Controls::RETRY);
    world.run(MINUTE);
    assert_eq!((world.phase(), world.count_on("2")), (Phase::Healthy, 20));
}

#[test]
fn abort_rolls_back_and_retry_takes_the_steps_again() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.count_on("2") == 5);
    world.control(Controls::ABORT);
    world.run(HOUR);
    world.fail_over();
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 10));
    world.control(Controls::RETRY);
    world.run(50 * SECOND);
    assert_eq!(world.count_on("2"), 1);
    world.wait_for(|it| it.phase() == Phase::Healthy);
}

#[test]
fn a_control_acts_once_and_only_on_the_revision_that_it_names() {
    let mut world = World::settled_on(5, spec("1"));
    world.control(Controls::ABORT);
    world.apply(spec("broken"));
    world.run(MINUTE);
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::CanaryFailed));
    for tries in 2..=4 {
        let hint = world.status().hold.clone().unwrap().message;
        let (key, value) = hint.rsplit_once(' ').unwrap().1.split_once('=').unwrap();
        world.annotate(key, value);
        world.run(HOUR);
        assert_eq!((world.phase(), world.claims.len()), (Phase::RolledBack, tries));
    }
}

#[test]
fn an_open_breaker_cancels_the_queue() {
    let mut world = World::settled_on(5, spec("1"));
    world.set_online("n2", false);
    world.apply(spec("broken"));
    world.run(MINUTE);
    let cancelled = world.tasks_in(TaskPhase::Cancelled);
    assert_eq!(Vec::from_iter(cancelled.iter().map(|it| it.reason())), [Some(Reason::BreakerOpen)]);
    world.set_online("n2", true);
    world.run(HOUR);
    assert_eq!(world.claims.len(), 1);
}

#[test]
fn a_revision_that_is_superseded_while_healthy_is_the_rollback_target() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.count_on("2") == 4 && it.phase() == Phase::Healthy);
    world.apply(spec("dying"));
    world.run(HOUR);
    assert_eq!(world.count_on("2"), 4);
}

#[test]
fn rollback_also_takes_back_a_revision_that_never_passed() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.count_on("2") == 4);
    world.apply(spec("broken"));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 10));
}

#[test]
fn a_cause_that_the_history_shortens_shows_that_it_is_cut() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(spec("broken"));
    world.run(MINUTE);
    let cause = world.status().history.iter().find_map(|it| it.message.as_deref()).unwrap();
    assert!(cause.len() < 300 && cause.ends_with('…'), "{cause}");
}

#[test]
fn status_stays_small_and_exact_when_a_whole_fleet_fails() {
    let mut world = World::new(5000);
    world.apply(direct("broken", 5000));
    world.run(MINUTE);
    assert_eq!((world.status().nodes.failed, world.status().failures.len()), (5000, 10));
    assert!(json!(world.status()).to_string().len() < 32 * 1024);
}

#[test]
fn a_revision_that_dies_everywhere_too_late_for_the_breaker_does_not_become_stable() {
    let mut world = World::settled_on(6, spec("1"));
    let stable = world.status().stable_revision.clone();
    let rollout = json!({"steps": [], "maxUnavailable": 6, "breaker": {"observationWindow": "1m"}});
    world.apply(with(spec("2"), json!({"rollout": rollout})));
    world.wait_for(|it| it.count_on("2") == 6);
    world.now += 61 * SECOND;
    world.names().iter().for_each(|node| world.fall_ill(node));
    world.run(HOUR);
    assert_eq!((world.phase(), &world.status().stable_revision), (Phase::Degraded, &stable));
}

#[test]
fn a_fleet_smaller_than_min_samples_is_judged_by_its_majority() {
    let mut world = World::settled_on(3, spec("1"));
    world.apply(direct("dying", 3));
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 3));
}

#[test]
fn a_canary_that_was_ill_beforehand_is_still_rolled_back_and_then_counts() {
    let mut world = World::settled_on(10, spec("1"));
    world.fall_ill("n3");
    world.apply(spec("dying"));
    world.run(HOUR);
    assert_eq!(
        (world.phase(), world.count_on("1"), world.touched_by("dying")),
        (Phase::RolledBack, 10, vec!["n3".into()])
    );
}

#[test]
fn a_node_that_is_ill_on_both_revisions_is_a_failure_and_no_progress() {
    let mut world = World::settled_on(1, spec("1"));
    world.fall_ill("n0");
    world.apply(direct("dying", 1));
    world.wait_for(|world| world.count_on("dying") == 1);
    // Or it would try again in the moment for which it seems well.
    world.apply(with(direct("dying", 1), json!({"suspend": true})));
    world.run(HOUR);
    world.fall_ill("n0");
    world.apply(direct("dying", 1));
    world.run(HOUR);
    assert_eq!((world.touched_by("dying").len(), world.count_on("1")), (1, 1));
    assert_eq!((world.phase(), world.status().nodes.failed), (Phase::Degraded, 1));
}

#[test]
fn a_control_that_names_no_revision_is_pointed_out() {
    let mut world = World::settled_on(2, spec("1"));
    world.annotate(Controls::ABORT, "true");
    world.run(SECOND);
    assert_eq!(
        (world.phase(), &*world.events.last().unwrap().reason),
        (Phase::Healthy, "ControlIgnored")
    );
}
