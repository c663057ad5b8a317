//! The workload check, the choice of a canary, and autoscalers.

use std::time::Duration;

use refit_api::{BreakerReason, HoldReason, NodeName, Phase, WorkloadCheck};
use refit_planner::Report;
use serde_json::json;

use crate::world::*;

fn checked(nodes: usize) -> World {
    World::settled_on(nodes, spec("1")).with_workload_check()
}

fn reason(world: &World) -> Option<BreakerReason> {
    world.status().breaker.reason
}

#[test]
fn a_version_that_breaks_pods_goes_back_long_before_its_bake_would_end() {
    for nodes in [1, 2, 30] {
        let mut world = checked(nodes);
        world.apply(with(
            spec("breaking"),
            json!({"rollout": {"steps": [{"nodes": 1, "bake": "1h"}]}}),
        ));
        world.run(MINUTE);
        assert_eq!(
            (world.phase(), reason(&world)),
            (Phase::RolledBack, Some(BreakerReason::WorkloadsBroken))
        );
        assert_eq!(world.touched_by("breaking").len(), 1);
        assert_eq!(&*world.status().failures[0].message, "no sandbox");
    }
}

#[test]
fn a_first_revision_that_is_halted_says_where_it_has_been_undone() {
    let mut world = World::new(3).with_workload_check();
    world.apply(spec("breaking"));
    let message = |world: &World| world.status().conditions[0].message.to_string();
    world.wait_for(|it| it.phase() == Phase::Halted);
    assert!(message(&world).starts_with("the revision is stopped: "), "{}", message(&world));
    world.run(MINUTE);
    let undone = format!("stopped, and undone on {}: ", world.touched_by("breaking")[0]);
    assert!(message(&world).contains(&undone), "{}", message(&world));
}

#[test]
fn with_no_steps_it_is_never_healthy_and_a_failover_loses_no_baseline() {
    let mut world = checked(3);
    world.apply(direct("breaking", 3));
    world.wait_for(|it| it.count_on("breaking") == 3);
    world.fail_over();
    world.wait_for(|it| it.phase() != Phase::Progressing);
    assert_eq!(reason(&world), Some(BreakerReason::WorkloadsBroken));
}

#[test]
fn harm_that_comes_late_in_a_bake_is_found_at_its_end() {
    let mut world = checked(5);
    world.apply(spec("2"));
    let canary = world.first_to_claim("2");
    world.run(40 * SECOND);
    world.change(&canary, |host| host.runs_no_pods = true);
    world.run(HOUR);
    assert_eq!((world.phase(), world.touched_by("2")), (Phase::RolledBack, vec![canary]));
}

#[test]
fn what_was_broken_before_or_is_broken_everywhere_or_recovers_is_no_evidence() {
    for (before, everywhere, lasts) in [
        (true, false, HOUR),
        (false, true, HOUR),
        (false, true, 27 * SECOND),
        (false, false, 12 * SECOND),
    ] {
        let mut world = checked(5);
        let break_all = |world: &mut World, nodes: Vec<NodeName>, is_broken| {
            nodes.iter().for_each(|it| world.change(it, |host| host.runs_no_pods = is_broken));
        };
        let all = world.names();
        break_all(&mut world, all.clone(), before);
        world.apply(spec("2"));
        let canary = world.first_to_claim("2");
        break_all(&mut world, all.clone(), everywhere);
        break_all(&mut world, vec![canary], true);
        world.run(lasts);
        break_all(&mut world, all, false);
        world.run(HOUR);
        assert_eq!(world.phase(), Phase::Healthy, "{before} {everywhere} {lasts:?}");
        let unchecked = world.status().unchecked.first().map(|it| it.check);
        assert!(lasts < HOUR || unchecked == Some(WorkloadCheck::NewPod));
    }
}

#[test]
fn a_probe_that_cannot_be_made_excuses_no_failure_and_hangs_no_good_rollout() {
    for (version, after, lasts, phase) in [
        ("breaking", Duration::ZERO, 5 * SECOND, Phase::RolledBack),
        ("breaking", 8 * SECOND, 5 * MINUTE, Phase::RolledBack),
        ("2", Duration::ZERO, HOUR, Phase::Healthy),
    ] {
        let mut world = checked(5);
        world.apply(spec(version));
        world.wait_for(|it| it.count_on(version) == 1);
        world.run(after);
        world.refuses_probes = true;
        world.run(lasts);
        world.refuses_probes = phase == Phase::Healthy;
        world.run(HOUR);
        let reached = if phase == Phase::Healthy { 5 } else { 1 };
        assert_eq!((world.phase(), world.touched_by(version).len()), (phase, reached), "{lasts:?}");
    }
}

#[test]
fn with_no_untouched_node_left_those_of_earlier_steps_are_compared() {
    for (breaks_canary, phase) in [(true, Phase::Healthy), (false, Phase::RolledBack)] {
        let mut world = checked(3);
        let steps = json!([{"nodes": 1, "bake": "10s"}, {"nodes": "100%", "bake": "5m"}]);
        world.apply(with(spec("2"), json!({"rollout": {"steps": steps, "maxUnavailable": 3}})));
        let canary = world.first_to_claim("2");
        world.run(2 * MINUTE);
        for node in world.names() {
            world.change(&node, |host| host.runs_no_pods = breaks_canary || node != canary);
        }
        world.run(HOUR);
        assert_eq!(world.phase(), phase);
    }
}

#[test]
fn of_two_releases_that_are_applied_together_only_the_harmful_one_is_blamed() {
    for (ours, theirs, phase) in
        [("2", "breaking", Phase::Healthy), ("breaking", "2", Phase::RolledBack)]
    {
        let mut world = checked(1);
        world.apply(spec(ours));
        world.apply_named("other", spec(theirs));
        world.run(HOUR);
        assert_eq!(world.phase(), phase);
        assert_eq!(world.fleet.releases["other"].status.breaker.is_open(), phase == Phase::Healthy);
    }
}

#[test]
fn a_step_checks_ten_nodes_at_most_and_costs_little_time_and_nothing_while_it_waits() {
    let rollout = |is_checked| {
        let mut world = checked(200);
        let began = world.now;
        world.apply(with(spec("2"), json!({"rollout": {"workloadCheck": is_checked}})));
        world.wait_for(|it| it.phase() == Phase::Healthy && it.count_on("2") == 200);
        (world.now.duration_since(began).unsigned_abs(), world.probed)
    };
    let ((without, none), (with_check, mut probed)) = (rollout(false), rollout(true));
    assert!(
        none.is_empty() && with_check <= without + 4 * 3 * SECOND,
        "{with_check:?} and {without:?}"
    );
    probed.sort();
    probed.dedup();
    assert_eq!(probed.len(), 1 + 10 + 10 + 10);

    let mut world = checked(3);
    world.apply(with(
        spec("2"),
        json!({"rollout": {"steps": [{"nodes": 1}, {"nodes": 2, "approval": "Manual"}]}}),
    ));
    world.run(HOUR);
    let idle = (world.writes, world.probed.len());
    world.run(HOUR);
    assert_eq!(
        (world.hold(), (world.writes, world.probed.len())),
        (Some(HoldReason::Approval), idle)
    );
}

#[test]
fn the_operators_nodes_and_the_control_plane_are_not_the_first_canary() {
    for other in ["n0", "n1", "n2", "n3"] {
        let mut world = World::new(4);
        let mut spared = world.names();
        spared.retain(|it| **it != *other);
        let control_plane = spared.pop().unwrap();
        world.label(&control_plane, "node-role.kubernetes.io/control-plane", "");
        // A platform of its own would otherwise give it a place in the first step.
        world.label(&control_plane, "refit.dev/class", "hardened");
        world.fleet.report(Report::OperatorNodes(spared.into_iter().collect()));
        world.run(SECOND);
        world.apply(spec("1"));
        world.wait_for(|it| it.hold() == Some(HoldReason::Baking));
        assert_eq!(world.touched_by("1"), [other.into()]);
        world.run(HOUR);
        assert_eq!((world.phase(), world.count_on("1")), (Phase::Healthy, 4));
    }
}

#[test]
fn a_drained_canary_is_protected_from_scale_down_and_is_no_loss_if_it_goes_all_the_same() {
    let mut world = World::settled_on(4, spec("1"));
    let protected = |world: &World| {
        let marked = world.hosts.values().map(|it| &it.object["metadata"]["annotations"]);
        marked.filter(|it| it["karpenter.sh/do-not-disrupt"] == "true").count()
    };
    world.apply(with(spec("2"), json!({"disruption": "Drain"})));
    let canary = world.first_to_claim("2");
    world.run(30 * SECOND);
    assert_eq!(protected(&world), 1);
    let taint = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    world.change(&canary, |host| host.object["spec"]["taints"] = taint);
    world.run(SECOND);
    world.set_online(&canary, false);
    world.run(10 * SECOND);
    world.delete_node(&canary);
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("2"), protected(&world)), (Phase::Healthy, 3, 0));
}
