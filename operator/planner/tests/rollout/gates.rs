//! Approvals, allowlists, analysis, windows, zones, dependencies, trials and the stop switch.

use refit_api::{
    BreakerReason, Controls, DecisionKind, HoldReason, Phase, STOP_SWITCH, TaskPhase, ZONE_LABEL,
};
use refit_planner::Kind;
use serde_json::{Value, json};

use crate::world::*;

fn rolled(version: &str, rollout: Value) -> Value {
    with(spec(version), json!({"rollout": rollout}))
}

#[test]
fn each_manual_step_takes_an_approval_of_its_own() {
    let mut world = World::new(6);
    let manual = |nodes| json!({"nodes": nodes, "approval": "Manual", "bake": "0s"});
    world.apply(rolled("1", json!({"steps": [manual(1), manual(3)]})));
    for updated in [0, 1] {
        world.run(HOUR);
        assert_eq!(
            (world.phase(), world.hold(), world.count_on("1")),
            (Phase::Paused, Some(HoldReason::Approval), updated)
        );
        world.control(Controls::PROMOTE);
    }
    world.wait_for(|it| it.phase() == Phase::Healthy);
    let decisions = &world.status().ledger.as_ref().unwrap().decisions;
    assert_eq!(Vec::from_iter(decisions.iter().map(|it| it.kind)), [DecisionKind::Approved; 2]);

    world.apply(rolled("2", json!({"steps": [manual(1)]})));
    world.run(HOUR);
    assert_eq!(world.count_on("2"), 0);
}

#[test]
fn an_allowlist_step_takes_its_own_nodes_and_waits_while_it_has_none() {
    let mut world = World::new(8);
    world.apply(rolled("1", json!({"steps": [{"nodeSelector": {"matchLabels": {"lab": "yes"}}}]})));
    world.run(HOUR);
    assert_eq!((world.hold(), world.count_on("1")), (Some(HoldReason::NoCanary), 0));
    assert_eq!(world.phase(), Phase::Degraded);
    ["n2", "n5"].iter().for_each(|node| world.label(node, "lab", "yes"));
    world.run(MINUTE);
    assert_eq!(
        (world.count_on("1"), world.version_on("n2"), world.version_on("n5")),
        (2, Some("1"), Some("1"))
    );
    world.wait_for(|it| it.count_on("1") == 8);
}

fn analysed(samples: Result<Vec<f64>, refit_api::Message>) -> World {
    let mut world = World::settled_on(3, spec("1"));
    let analysis = json!({"name": "errors", "query": "errors{node=~\"$(UPDATED_NODES)\"} $(OTHER_IPS)", "max": 0.1});
    world.samples = samples;
    world.apply(rolled("2", json!({"steps": [{"nodes": 1, "analysis": [analysis]}]})));
    world.run(HOUR);
    world
}

#[test]
fn an_analysis_within_bounds_passes_and_names_the_updated_nodes() {
    let world = analysed(Ok(vec![0.0, 0.1]));
    assert_eq!(world.count_on("2"), 3);
    let canary = &world.touched_by("2")[0];
    assert_eq!(
        world.last_query.unwrap().promql,
        format!("errors{{node=~\"(?:{canary})\"}} (?:a^)")
    );
}

#[test]
fn an_analysis_out_of_bounds_rolls_back() {
    let world = analysed(Ok(vec![0.0, 0.2]));
    assert_eq!((world.phase(), world.count_on("1")), (Phase::RolledBack, 3));
    assert_eq!(world.status().breaker.reason, Some(BreakerReason::AnalysisFailed));
}

#[test]
fn an_analysis_with_no_answer_holds_and_never_passes() {
    for samples in [Ok(vec![]), Ok(vec![0.0, f64::NAN, 0.1]), Err("connection refused".into())] {
        let mut world = analysed(samples);
        assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::Analysis), 1));
        world.samples = Ok(vec![0.0]);
        world.run(MINUTE);
        assert_eq!(world.count_on("2"), 3);
    }
}

fn nights() -> Value {
    json!([{"start": "22:00", "end": "23:00", "timeZone": "UTC"}])
}

#[test]
fn changes_start_only_inside_a_window_and_a_plain_rollback_at_any_time() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(rolled("2", json!({"windows": nights(), "steps": [{"nodes": 1, "bake": "2h"}]})));
    world.run(MINUTE);
    let opening = world.status().hold.as_ref().unwrap().until.unwrap();
    world.first_to_claim("2");
    assert_eq!((world.now, opening.strftime("%T").to_string()), (opening, "22:00:00".into()));
    world.run(3 * HOUR);
    assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::Window), 1));
    world.control(Controls::ABORT);
    world.run(MINUTE);
    assert_eq!(world.count_on("1"), 4);
}

#[test]
fn a_rollback_waits_for_a_window_to_drain_a_healthy_node() {
    let draining = |spec| with(spec, json!({"disruption": "Drain"}));
    let mut world = World::settled_on(2, spec("1"));
    world.apply(draining(rolled(
        "2",
        json!({"windows": nights(), "steps": [{"nodes": 1, "bake": "9h"}]}),
    )));
    world.first_to_claim("2");
    world.run(2 * HOUR);
    world.control(Controls::ABORT);
    world.run(HOUR);
    assert_eq!((world.phase(), world.count_on("2")), (Phase::RollingBack, 1));
    world.wait_for(|it| it.phase() == Phase::RolledBack);
}

#[test]
fn a_node_whose_pods_are_broken_goes_back_after_the_window_has_closed() {
    let mut world = World::settled_on(3, spec("1")).with_workload_check();
    let rollout = json!({"windows": nights(), "steps": [{"nodes": 1, "bake": "2h"}]});
    world.apply(with(rolled("2", rollout), json!({"disruption": "Drain"})));
    let canary = world.first_to_claim("2");
    world.run(HOUR);
    world.change(&canary, |host| host.runs_no_pods = true);
    world.run(2 * HOUR);
    assert!(world.status().breaker.is_open());
    assert_eq!(world.count_on("2"), 0);
}

fn in_three_zones(topology: Value) -> World {
    let mut world = World::new(12);
    for (i, node) in world.names().iter().enumerate() {
        world.label(node, ZONE_LABEL, ["a", "b", "c"][i % 3]);
    }
    world.apply(rolled("1", json!({"steps": [], "maxUnavailable": 6, "topology": topology})));
    world
}

fn zones_at_work(world: &World) -> String {
    let tasks = world.tasks_in(TaskPhase::Running);
    let mut zones: Vec<_> =
        tasks.iter().filter_map(|it| world.fleet.nodes[&it.spec.node_name].zone()).collect();
    zones.sort_unstable();
    zones.concat()
}

#[test]
fn each_zone_has_a_budget_of_its_own() {
    let mut world = in_three_zones(json!({"maxUnavailable": 1}));
    world.run(SECOND);
    for _ in 0..4 {
        assert_eq!(zones_at_work(&world), "abc");
        world.run(5 * SECOND);
    }
    assert_eq!(world.count_on("1"), 12);
}

#[test]
fn zones_can_take_turns() {
    let mut world = in_three_zones(json!({"oneAtATime": true}));
    world.run(SECOND);
    for zones in ["aaaa", "bbbb", "cccc"] {
        assert_eq!(zones_at_work(&world), zones);
        world.run(5 * SECOND);
    }
}

fn depending_on(name: &str, version: &str) -> Value {
    json!({"dependsOn": [{"name": name, "version": version}]})
}

#[test]
fn a_dependency_is_installed_first_and_removed_last() {
    let mut world = World::new(3);
    world.apply_named("addon", with(direct("addon", 3), depending_on(PLUGIN, ">=2")));
    world.apply(direct("1", 3));
    world.run(HOUR);
    assert_eq!(
        world.fleet.releases["addon"].status.hold.as_ref().unwrap().reason,
        HoldReason::Dependency
    );
    world.apply(direct("2.1", 3));
    world.run(MINUTE);
    assert_eq!(world.touched_by("addon").len(), 3);

    world.delete_release();
    world.run(HOUR);
    assert_eq!((world.hold(), world.count_on("2.1")), (Some(HoldReason::Dependency), 3));
    world.delete_named("addon");
    world.run(MINUTE);
    assert!(world.fleet.releases.is_empty() && world.count_on("2.1") == 0);
}

#[test]
fn a_cycle_is_reported_by_each_release_in_it() {
    let mut world = World::new(1);
    world.apply(with(spec("1"), depending_on("other", "1")));
    world.apply_named("other", with(spec("1"), depending_on(PLUGIN, "1")));
    world.run(MINUTE);
    assert!(world.fleet.releases.values().all(|it| it.status.phase == Some(Phase::Invalid)));
    assert_eq!(
        &*world.status().conditions[0].message,
        "spec.dependsOn: is a cycle: tool -> other -> tool"
    );
}

#[test]
fn reset_after_gives_one_new_trial_on_one_node() {
    let rules = json!({"steps": [], "maxUnavailable": 3, "breaker": {"resetAfter": "30m"}});
    for heals in [false, true] {
        let mut world = World::settled_on(9, spec("1"));
        let set_fault = |world: &mut World, fault| {
            world.names().iter().for_each(|it| world.change(it, |host| host.fault = fault))
        };
        set_fault(&mut world, Some(refit_api::Reason::Unhealthy));
        world.apply(rolled("2", rules.clone()));
        world.run(29 * MINUTE);
        let before = world.claims.len();
        if heals {
            set_fault(&mut world, None);
        }
        world.run(MINUTE + 30 * SECOND);
        assert_eq!(world.claims.len(), before + 1);
        world.run(9 * HOUR);
        let (phase, claims) =
            if heals { (Phase::Healthy, before + 9) } else { (Phase::RolledBack, before + 1) };
        assert_eq!((world.phase(), world.claims.len()), (phase, claims));
    }
}

#[test]
fn the_stop_switch_stops_installs_and_deletions_and_not_rollbacks() {
    let mut world = World::settled_on(4, spec("1"));
    world.apply(spec("2"));
    world.first_to_claim("2");
    world.config_map(STOP_SWITCH, "incident");
    world.run(HOUR);
    assert_eq!(
        (world.phase(), world.hold(), world.count_on("2")),
        (Phase::Paused, Some(HoldReason::Stopped), 1)
    );
    world.control(Controls::ABORT);
    world.run(MINUTE);
    world.delete_release();
    world.run(HOUR);
    assert_eq!(world.count_on("1"), 4);
    world.fleet.remove(Kind::ConfigMap, STOP_SWITCH.0);
    world.run(MINUTE);
    assert!(world.fleet.releases.is_empty());
}

#[test]
fn a_step_that_adds_no_node_keeps_its_approval_and_its_analysis() {
    let analysis = json!({"name": "errors", "query": "errors", "max": 1});
    let gate = json!({"nodes": "10%", "approval": "Manual", "analysis": [analysis]});
    let mut world = World::new(5);
    world.apply(rolled("1", json!({"steps": [{"nodes": 1}, gate]})));
    for hold in [HoldReason::Approval, HoldReason::Analysis] {
        world.run(HOUR);
        assert_eq!((world.hold(), world.count_on("1")), (Some(hold), 1));
        world.control(Controls::PROMOTE);
    }
}

#[test]
fn an_offline_node_does_not_slip_past_an_approval() {
    let mut world = World::new(2);
    world.set_online("n1", false);
    world.apply(rolled(
        "1",
        json!({"steps": [{"nodes": 1}, {"nodes": "100%", "approval": "Manual"}]}),
    ));
    world.run(HOUR);
    world.set_online("n1", true);
    world.run(HOUR);
    assert_eq!((world.hold(), world.version_on("n1")), (Some(HoldReason::Approval), None));
}

#[test]
fn a_chain_of_dependencies_ends_where_its_first_link_does() {
    let mut world = World::new(3);
    world.label("n1", "pool", "a");
    world.apply_named(
        "c",
        with(direct("c", 3), json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})),
    );
    world.apply_named("b", with(direct("b", 3), depending_on("c", "c")));
    world.apply(with(direct("1", 3), depending_on("b", "b")));
    world.run(HOUR);
    assert_eq!(
        (world.phase(), world.count_on("1"), world.status().nodes.unsupported),
        (Phase::Healthy, 1, 2)
    );
}

#[test]
fn a_typo_in_a_release_drops_neither_its_dependency_nor_the_startup_taint() {
    let mut world = World::settled_on(1, spec("1"));
    let addon = with(
        with(direct("addon", 1), depending_on(PLUGIN, "1")),
        json!({"requiredAtStartup": true}),
    );
    world.apply_named("addon", addon.clone());
    world.run(MINUTE);
    world.apply_named("addon", with(addon, json!({"health": {"timeout": "soon"}})));
    world.add_node("new");
    let taints = json!([{"key": refit_api::STARTUP_TAINT, "effect": "NoSchedule"}]);
    world.change("new", |host| host.object["spec"]["taints"] = taints.clone());
    world.delete_release();
    world.run(HOUR);
    assert_eq!(
        (world.version_on("n0"), &world.hosts["new"].object["spec"]["taints"]),
        (Some("1"), &taints)
    );
}
