//! Rollouts that 0.1.0 left unfinished.

use refit_api::{Controls, HoldReason, Phase, Verdict};
use serde_json::json;

use crate::world::*;

/// Takes out of the status all that 0.1.0 did not write, and starts a new leader on it.
fn as_left_by_0_1(world: &mut World, recall: &str) {
    world.edit_release(PLUGIN, |release| {
        let ledger =
            json!({"recall": recall, "bake": null, "stepsSkipped": null, "stableOutline": null});
        let nodes = json!({"rollingBack": null, "rolledBack": null});
        let status = json!({"history": null, "controls": null, "ledger": ledger, "nodes": nodes});
        merge(&mut release.data["status"], status);
    });
    world.fail_over();
}

#[test]
fn a_bake_goes_on_and_its_revision_becomes_stable() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    as_left_by_0_1(&mut world, "NoNodes");
    world.run(50 * SECOND);
    assert_eq!((world.count_on("2"), world.stable_version()), (1, Some("1")));
    world.run(HOUR);
    assert_eq!((world.claims.len(), world.stable_version()), (4, Some("2")));
}

#[test]
fn a_rollback_goes_on_within_its_budget() {
    let mut world = World::settled_on(6, spec("1"));
    world.apply(direct("2", 1));
    world.run(MINUTE);
    world.control(Controls::ABORT);
    world.wait_for(|it| it.count_on("1") == 2);
    as_left_by_0_1(&mut world, "AllNodes");
    world.run(6 * SECOND);
    assert_eq!(world.count_on("1"), 3);
    world.run(MINUTE);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 6));
    assert_eq!(world.status().history[1].verdict, Verdict::Rejected);
}

#[test]
fn a_first_revision_that_was_aborted_stays_on_its_nodes() {
    let mut world = World::new(3);
    world.apply(direct("1", 3));
    world.run(MINUTE);
    let breaker =
        json!({"state": "Open", "reason": "Aborted", "message": "refit.dev/abort was given"});
    world.edit_release(PLUGIN, |release| release.data["status"]["breaker"] = breaker);
    as_left_by_0_1(&mut world, "AllNodes");
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("1")), (Phase::Halted, 3));
}
