//! Verdicts from peers, and what silence does to a rollout.

use refit_api::{
    BreakerReason, HoldReason, Liveness, NodeCapabilityStatus, NodeName, Phase, Suspicion,
    SuspicionLevel::{self, Evicted, Quiet},
    TaskPhase,
};
use serde_json::json;

use crate::world::*;

fn status<'a>(world: &'a mut World, node: &str) -> &'a mut NodeCapabilityStatus {
    world.fleet.node_capabilities.get_mut(node).unwrap().status.as_mut().unwrap()
}

fn report(world: &mut World, suspect: &str, observers: usize, level: SuspicionLevel) {
    let suspicion =
        Suspicion { node: suspect.into(), incarnation: status(world, suspect).incarnation, level };
    for peer in world.fleet.node_capabilities[suspect].spec.peers.clone().iter().take(observers) {
        let suspicions = &mut status(world, &peer.name).suspicions;
        suspicions.retain(|it| *it.node != *suspect);
        suspicions.push(suspicion.clone());
    }
}

fn verdict(world: &mut World, node: &str) -> Liveness {
    world.run(SECOND);
    status(world, node).liveness.unwrap()
}

fn cut_off(world: &mut World, node: &str, level: SuspicionLevel) {
    world.change(node, |host| host.is_connected = false);
    report(world, node, 2, level);
}

fn with_a_baking_canary() -> (World, NodeName) {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
    let canary = world.first_to_claim("2");
    (world, canary)
}

#[test]
fn it_takes_two_observers_or_the_only_one() {
    let mut world = World::new(10);
    report(&mut world, "n0", 1, Evicted);
    assert_eq!(verdict(&mut world, "n0"), Liveness::Online);
    report(&mut world, "n0", 2, Quiet);
    assert_eq!(verdict(&mut world, "n0"), Liveness::Suspect);
    report(&mut world, "n0", 2, Evicted);
    assert_eq!(verdict(&mut world, "n0"), Liveness::Offline);

    let mut pair = World::new(2);
    report(&mut pair, "n0", 1, Evicted);
    assert_eq!(verdict(&mut pair, "n0"), Liveness::Offline);
}

#[test]
fn nobody_waits_for_the_word_of_an_evicted_observer() {
    let mut world = World::new(3);
    report(&mut world, "n2", 2, Evicted);
    report(&mut world, "n0", 1, Evicted);
    assert_eq!(verdict(&mut world, "n0"), Liveness::Offline);
}

#[test]
fn one_write_refutes_every_suspicion() {
    let mut world = World::new(10);
    report(&mut world, "n0", 6, Evicted);
    assert_eq!(verdict(&mut world, "n0"), Liveness::Offline);
    status(&mut world, "n0").incarnation += 1;
    assert_eq!(verdict(&mut world, "n0"), Liveness::Online);
}

#[test]
fn a_join_rewrites_only_a_few_records() {
    let mut world = World::new(100);
    let writes = world.writes;
    world.add_node("late");
    world.run(MINUTE);
    assert_eq!(world.fleet.node_capabilities["late"].spec.peers.len(), 6);
    assert!(world.writes - writes <= 12, "{} writes", world.writes - writes);
}

#[test]
fn a_quiet_canary_holds_the_rollout_until_it_answers() {
    let (mut world, canary) = with_a_baking_canary();
    cut_off(&mut world, &canary, Quiet);
    world.run(5 * MINUTE);
    assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::NodeSilent), 1));
    world.change(&canary, |host| host.is_connected = true);
    status(&mut world, &canary).incarnation += 1;
    world.wait_for(|it| it.phase() == Phase::Healthy);
}

#[test]
fn an_evicted_canary_halts_and_its_install_is_revoked_through_its_peers() {
    for is_done in [false, true] {
        let mut world = World::settled_on(10, spec("1"));
        world.apply(spec("2"));
        let canary = world.first_to_claim("2");
        let install = world.tasks_in(TaskPhase::Running)[0].id();
        world.run(u32::from(is_done) * 10 * SECOND);
        cut_off(&mut world, &canary, Evicted);
        world.run(HOUR);
        assert_eq!((world.phase(), world.touched_by("2")), (Phase::Halted, vec![canary.clone()]));
        assert_eq!(world.status().breaker.reason, Some(BreakerReason::NodeSilent));
        assert_eq!(world.tasks_in(TaskPhase::Queued)[0].spec.node_name, canary);
        let peer = &world.fleet.node_capabilities[&canary].spec.peers[0].name;
        assert_eq!(
            world.fleet.node_capabilities[peer].spec.bulletin.as_ref().unwrap().bulletin.revoked,
            [install]
        );

        world.change(&canary, |host| host.is_connected = true);
        status(&mut world, &canary).incarnation += 1;
        world.run(MINUTE);
        assert_eq!((world.phase(), world.count_on("1")), (Phase::Halted, 10));
    }
}

#[test]
fn a_canary_that_is_not_ready_is_handed_its_revocation_until_that_is_withdrawn() {
    for nodes in [1, 10] {
        let mut world = World::settled_on(nodes, spec("1"));
        world.apply(spec("2"));
        let canary = world.first_to_claim("2");
        let install = world.tasks_in(TaskPhase::Running)[0].id();
        world.run(10 * SECOND);
        world.change(&canary, |host| host.is_ready = false);
        world.run(MINUTE);
        let revoked = |world: &World| {
            let handed = world.fleet.node_capabilities[&canary].spec.bulletin.as_ref();
            handed.map(|it| it.bulletin.revoked.clone())
        };
        assert_eq!(revoked(&world), Some(vec![install]), "{nodes} nodes");

        world.control(refit_api::Controls::RETRY);
        world.run(MINUTE);
        assert_eq!(revoked(&world), Some(vec![]), "{nodes} nodes");
    }
}

#[test]
fn deleting_the_release_revokes_what_has_left_a_node_not_ready_unless_that_is_stable() {
    for (version, revocations) in [("2", 1), ("1", 0)] {
        let mut world = World::settled_on(1, spec("1"));
        world.apply(spec(version));
        world.run(10 * SECOND);
        world.change("n0", |host| host.is_ready = false);
        world.delete_release();
        world.run(MINUTE);
        let handed = world.fleet.node_capabilities["n0"].spec.bulletin.iter();
        assert_eq!(handed.flat_map(|it| &it.bulletin.revoked).count(), revocations, "{version}");
    }
}

#[test]
fn revoking_many_nodes_costs_each_a_few_writes() {
    let writes_a_node = |nodes: usize| {
        let mut world = World::settled_on(nodes, spec("1"));
        world.apply(with(
            direct("2", nodes as u32),
            json!({"rollout": {"steps": [{"nodes": "100%", "bake": "1h"}]}}),
        ));
        world.wait_for(|it| it.count_on("2") == nodes);
        world.names().iter().for_each(|it| world.change(it, |host| host.is_ready = false));
        world.control(refit_api::Controls::ABORT);
        world.run(MINUTE);
        let before = world.writes;
        for name in world.names() {
            world.change(&name, |host| host.is_ready = true);
            world.run(10 * SECOND);
        }
        assert_eq!(world.count_on("1"), nodes);
        (world.writes - before) / nodes
    };
    let (few, many) = (writes_a_node(10), writes_a_node(80));
    assert!(many <= few + 5, "{few} writes a node, then {many}");
}

#[test]
fn a_rollback_that_an_online_node_does_not_claim_goes_through_its_peers() {
    let (mut world, canary) = with_a_baking_canary();
    world.change(&canary, |host| host.is_connected = false);
    world.control(refit_api::Controls::ABORT);
    world.run(11 * SECOND);
    let peer = &world.fleet.node_capabilities[&canary].spec.peers[0].name;
    assert_eq!(
        world.fleet.node_capabilities[peer].spec.bulletin.as_ref().unwrap().bulletin.revoked.len(),
        1
    );
}

#[test]
fn a_claimed_task_that_is_overdue_is_silence_though_the_node_seems_online() {
    let mut world = World::settled_on(10, spec("1"));
    world.apply(spec("2"));
    let canary = world.first_to_claim("2");
    world.change(&canary, |host| host.is_connected = false);
    world.run(4 * MINUTE);
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::NodeSilent));
}

#[test]
fn a_canary_whose_node_is_deleted_halts_the_rollout() {
    let (mut world, canary) = with_a_baking_canary();
    world.delete_node(&canary);
    world.run(48 * HOUR);
    assert_eq!((world.phase(), world.touched_by("2")), (Phase::Halted, vec![canary.clone()]));
    assert_eq!(world.status().failures[0].node, canary);
}

#[test]
fn an_announced_restart_is_no_evidence_unless_the_sidecar_stays_away() {
    for (away, phase) in [(MINUTE, Phase::Healthy), (3 * MINUTE, Phase::Halted)] {
        let (mut world, canary) = with_a_baking_canary();
        status(&mut world, &canary).stopped = true;
        world.run(away);
        status(&mut world, &canary).stopped = false;
        world.run(HOUR);
        assert_eq!(world.phase(), phase);
    }
}

#[test]
fn an_edge_canary_may_be_offline_for_ten_minutes() {
    let (mut world, canary) = with_a_baking_canary();
    world.label(&canary, "node-role.kubernetes.io/edge", "");
    world.set_online(&canary, false);
    world.run(9 * MINUTE);
    assert_eq!(world.hold(), Some(HoldReason::NodeSilent));
    world.run(2 * MINUTE);
    assert_eq!(world.phase(), Phase::Halted);
}

#[test]
fn after_an_api_outage_nodes_have_time_to_return_and_the_bake_goes_on() {
    let (mut world, _) = with_a_baking_canary();
    world.now += 5 * MINUTE;
    world.fail_over();
    world.names().iter().for_each(|node| world.set_online(node, false));
    world.run(100 * SECOND);
    world.names().iter().for_each(|node| world.set_online(node, true));
    world.run(59 * SECOND);
    assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::Baking), 1));
    world.wait_for(|it| it.phase() == Phase::Healthy);
}

#[test]
fn a_week_of_preemptions_never_rolls_back_a_healthy_plugin() {
    let mut world = World::settled_on(100, spec("1"));
    let mut rng = fastrand::Rng::with_seed(7);
    for hour in 0..7 * 24 {
        if hour % 24 == 0 {
            world.apply(spec(&format!("1.{hour}")));
            world.run(3 * MINUTE);
        }
        let victim = rng.choice(world.names()).unwrap();
        world.set_online(&victim, false);
        world.run(5 * MINUTE);
        world.delete_node(&victim);
        world.add_node(&format!("spot{hour}"));
        world.run(55 * MINUTE);
        assert!(!world.status().breaker.is_open(), "hour {hour}: {:#?}", world.status());
        assert_eq!(world.count_on(&format!("1.{}", hour - hour % 24)), 100);
    }
}
