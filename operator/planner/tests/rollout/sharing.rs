//! Who downloads from whom, and what peers pass on.

use std::collections::BTreeMap;

use refit_api::{
    BadHolder, BreakerReason, HoldReason, Lapse, NodeName, Phase, Reason, Statement, Supply,
    TaskPhase, ZONE_LABEL,
};
use serde_json::json;

use crate::world::*;

fn supplies(world: &World) -> BTreeMap<&NodeName, &Supply> {
    let capabilities = world.fleet.node_capabilities.iter();
    capabilities
        .filter_map(|(name, capability)| {
            Some((name, capability.spec.inbox.first()?.supply.as_ref()?))
        })
        .collect()
}

#[test]
fn one_node_of_each_zone_goes_outside_it_even_with_no_steps_and_no_budget() {
    let mut world = World::new(60);
    for (i, node) in world.names().iter().enumerate() {
        world.label(node, ZONE_LABEL, ["a", "b", "c"][i % 3]);
    }
    world.apply(direct("1", 60));
    world.wait_for(|it| {
        let mut load = BTreeMap::<_, usize>::new();
        for task in it.tasks_in(TaskPhase::Pending) {
            let holder = supplies(it).get(&task.spec.node_name).and_then(|it| it.holders.first());
            holder.into_iter().for_each(|holder| *load.entry(&holder.name).or_default() += 1);
        }
        assert!(load.values().all(|load| *load <= 4), "{load:?}");
        it.phase() == Phase::Healthy
    });
    let zone = |node: &NodeName| world.fleet.nodes[node].zone();
    let all = supplies(&world);
    let outside = all.iter().filter(|(node, it)| {
        it.holders.first().is_none_or(|holder| zone(&holder.name) != zone(node))
    });
    assert_eq!((all.len(), outside.count()), (60, 3));
    assert!(
        world
            .tasks_in(TaskPhase::Succeeded)
            .iter()
            .all(|it| it.status.as_ref().unwrap().wakes == 0)
    );
}

#[test]
fn a_node_that_has_the_artifact_already_waits_for_no_holder() {
    let mut world = World::settled_on(20, spec("1"));
    world.apply(direct("2", 20));
    world.wait_for(|it| !it.claims.is_empty());
    assert_eq!((world.claims.len(), supplies(&world).len()), (20, 0));
}

#[test]
fn a_holder_that_served_wrong_bytes_is_not_named_again() {
    let mut world = World::settled_on(2, spec("1"));
    let lie =
        BadHolder { node: "n0".into(), digest: "ab".repeat(32).parse().unwrap(), at: world.now };
    world
        .fleet
        .node_capabilities
        .get_mut("n1")
        .unwrap()
        .status
        .as_mut()
        .unwrap()
        .bad_holders
        .push(lie);
    world.add_node("late");
    world.run(MINUTE);
    assert_eq!(
        Vec::from_iter(
            supplies(&world)[&NodeName::from("late")].holders.iter().map(|it| &*it.name)
        ),
        ["n1"]
    );
}

fn staged(world: &World) -> Vec<NodeName> {
    let capabilities = world
        .fleet
        .node_capabilities
        .iter()
        .filter(|(_, capability)| !capability.spec.staging.is_empty());
    capabilities.map(|(name, _)| name.clone()).collect()
}

#[test]
fn the_next_steps_nodes_stage_during_a_bake_and_hold_no_slot() {
    let mut world = World::new(20);
    world.apply(spec("1"));
    world.run(MINUTE);
    let next = staged(&world);
    assert_eq!(
        (world.hold(), next.len(), world.fleet.task_count()),
        (Some(HoldReason::Baking), 1, 1)
    );
    world.wait_for(|it| it.claims.len() == 2);
    assert_eq!(world.claims[1].0, next[0]);
    world.wait_for(|it| it.phase() == Phase::Healthy);
    assert!(staged(&world).is_empty());
}

#[test]
fn staging_does_not_stretch_a_short_bake() {
    let mut world = World::new(6);
    let rollout = json!({"steps": [{"nodes": 1, "bake": "2s"}], "maxUnavailable": 5});
    world.apply(with(spec("1"), json!({"rollout": rollout})));
    world.wait_for(|it| staged(it).len() == 4);
    world.run(8 * SECOND);
    assert_eq!(world.claims.len(), 6);
}

#[test]
fn before_a_window_one_node_stages_from_the_origin_and_the_rest_from_each_other() {
    let mut world = World::new(9);
    let windows = json!([{"start": "22:00", "end": "23:00", "timeZone": "UTC"}]);
    world.apply(with(spec("1"), json!({"rollout": {"steps": [], "windows": windows}})));
    world.run(HOUR);
    let entries =
        || world.fleet.node_capabilities.values().flat_map(|capability| &capability.spec.staging);
    assert_eq!((entries().count(), entries().filter(|it| !it.mirrors.is_empty()).count()), (9, 1));
    world.delete_release();
    world.run(SECOND);
    assert!(staged(&world).is_empty());
}

#[test]
fn a_slow_first_download_lets_one_more_node_go_to_the_origin() {
    let mut world = World::new(6);
    world.names().iter().for_each(|node| world.change(node, |host| host.is_connected = false));
    world.apply(direct("1", 6));
    for (wait, downloads) in [(29, 1), (2, 2), (80, 2)] {
        world.run(wait * SECOND);
        assert_eq!(world.tasks_in(TaskPhase::Pending).len(), downloads);
    }
}

/// A canary that was cut off after its claim says this through a peer.
fn cut_off_canary_says(statement: impl FnOnce(&World, &NodeName) -> Statement) -> World {
    let mut world = World::settled_on(5, spec("1"));
    world.apply(spec("2"));
    let canary = world.first_to_claim("2");
    world.change(&canary, |host| host.is_connected = false);
    world.now += SECOND;
    let forwarded = world.hosts[&canary].key.sign_statement(&canary, &statement(&world, &canary));
    let peer = world.fleet.node_capabilities[&canary].spec.peers[0].name.clone();
    world
        .fleet
        .node_capabilities
        .get_mut(&peer)
        .unwrap()
        .status
        .as_mut()
        .unwrap()
        .forwarded
        .push(forwarded);
    world.run(2 * MINUTE);
    world
}

fn receipt(
    phase: TaskPhase,
    reason: Option<Reason>,
) -> impl FnOnce(&World, &NodeName) -> Statement {
    move |world, node| {
        let mut task = world.tasks_in(TaskPhase::Running)[0].clone();
        let status = task.status.as_mut().unwrap();
        (status.phase, status.reason, status.finished_at) = (phase, reason, Some(world.now));
        world.hosts[node]
            .key
            .sign_receipt(&world.fleet.node_capabilities[node].spec.system_uuid, &mut task);
        Statement::Receipt { task: task.id(), status: task.status.unwrap().into() }
    }
}

#[test]
fn a_forwarded_success_frees_no_slot_and_passes_no_bake() {
    let world = cut_off_canary_says(receipt(TaskPhase::Succeeded, None));
    assert_eq!(
        (world.status().nodes.in_flight, world.status().step, world.claims.len()),
        (1, Some(1), 1)
    );
}

#[test]
fn a_forwarded_failure_or_lapse_opens_the_breaker() {
    let lapse = |world: &World, _: &NodeName| Statement::Lapse {
        plugin: PLUGIN.into(),
        revision: world.status().revision.clone().unwrap(),
        lapse: Lapse::new(world.now, "exited"),
    };
    for world in [
        cut_off_canary_says(receipt(TaskPhase::Failed, Some(Reason::Unhealthy))),
        cut_off_canary_says(lapse),
    ] {
        assert_eq!(world.status().breaker.reason, Some(BreakerReason::CanaryFailed));
    }
}
