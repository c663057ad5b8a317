//! Failures that are not the revision's fault.

use refit_api::{BreakerReason, HoldReason, Phase, Reason};
use serde_json::{Value, json};

use crate::world::*;

fn at(url: &str, mut spec: Value) -> Value {
    spec["artifacts"][0]["sources"][0]["urls"] = json!([url]);
    spec
}

#[test]
fn a_corrected_url_lets_the_same_revision_go_on() {
    for wait in [5 * SECOND, 5 * HOUR] {
        let mut world = World::new(5);
        world.apply(at("https://example.com/404", spec("1")));
        world.run(wait);
        let revision = world.status().revision.clone();
        assert_eq!(world.status().failures[0].reason, Reason::FetchFailed);
        assert!(!world.status().breaker.is_open());
        world.apply(spec("1"));
        world.run(50 * SECOND);
        assert_eq!((world.count_on("1"), world.status().nodes.failed), (1, 0));
        world.wait_for(|it| it.phase() == Phase::Healthy);
        assert_eq!(world.status().revision, revision);
    }
}

#[test]
fn a_dead_url_is_tried_by_one_node_at_a_time_and_within_bounds() {
    let mut world = World::new(5);
    world.apply(at("https://example.com/404", spec("1")));
    world.run(20 * SECOND);
    assert_eq!((world.hold(), world.status().nodes.failed), (Some(HoldReason::Fetching), 1));
    world.run(2 * HOUR);
    let writes = world.writes;
    world.run(20 * HOUR);
    assert_eq!(
        (world.phase(), world.writes, world.fleet.task_count()),
        (Phase::Degraded, writes, 5)
    );
}

#[test]
fn a_wrong_digest_halts_with_no_rollback() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.count_on("2") == 1);
    world.apply(at("https://example.com/tampered", spec("2")));
    world.run(HOUR);
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::DigestMismatch));
    assert_eq!((world.phase(), world.count_on("2")), (Phase::Halted, 1));
}

#[test]
fn a_canary_with_a_broken_proxy_does_not_hold_the_fleet() {
    let mut world = World::new(10);
    world.apply(spec("1"));
    let canary = world.first_to_claim("1");
    world.run(HOUR);
    world.change(&canary, |host| host.fault = Some(Reason::FetchFailed));
    world.apply(spec("2"));
    world.run(4 * MINUTE);
    assert_eq!((world.phase(), world.count_on("2")), (Phase::Degraded, 9));
}

#[test]
fn a_canary_with_a_broken_disk_vetoes_one_revision_at_most() {
    let mut world = World::new(10);
    world.apply(spec("1"));
    let canary = world.first_to_claim("1");
    world.run(HOUR);
    world.change(&canary, |host| host.fault = Some(Reason::WriteFailed));
    world.apply(spec("2"));
    world.run(HOUR);
    assert_eq!(world.phase(), Phase::RolledBack);
    for version in ["3", "4"] {
        world.apply(spec(version));
        world.run(HOUR);
        assert_eq!((world.phase(), world.count_on(version)), (Phase::Degraded, 9));
    }
}

#[test]
fn a_corrected_digest_does_not_excuse_the_canary() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(at("https://example.com/tampered", spec("2")));
    world.run(MINUTE);
    world.apply(spec("broken"));
    world.run(HOUR);
    assert_eq!((world.phase(), world.touched_by("broken").len()), (Phase::RolledBack, 1));
}
