//! Variants, secrets, guardrails, drains, and what is written on Nodes.

use refit_api::{HoldReason, Phase, Reason, SETTINGS, STARTUP_TAINT, TaskPhase};
use refit_planner::{DrainState, Object};
use refit_protocol::NodeKey;
use serde_json::{Value, from_value, json};

use crate::world::*;

fn variant_on(world: &World, node: &str) -> Option<u32> {
    world.fleet.node_capabilities[node].status.as_ref()?.plugin(PLUGIN)?.variant
}

#[test]
fn a_node_gets_the_first_variant_that_matches_and_follows_its_runtime() {
    let mut world = World::new(3);
    world.change("n1", |host| host.os = "rhel");
    world.change("n2", |host| host.os = "alpine");
    let variant = |when| json!({"when": when, "sysctls": {"net.core.somaxconn": 1}});
    let variants =
        [json!({"runtimeVersion": ">=2"}), json!({"os": ["debian"]}), json!({"os": ["rhel"]})]
            .map(variant);
    world.apply(json!({"version": "1", "variants": variants}));
    world.run(HOUR);
    assert_eq!(["n0", "n1", "n2"].map(|node| variant_on(&world, node)), [Some(1), Some(2), None]);
    assert!(world.status().failures[0].message.starts_with("no variant is for alpine"));

    let upgrade =
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://2.1.4"}}});
    world.change("n0", |host| merge(&mut host.object, upgrade));
    world.run(MINUTE);
    assert_eq!(variant_on(&world, "n0"), Some(0));
}

#[test]
fn a_runtime_that_is_unknown_is_the_last_known_one_also_to_the_next_leader() {
    let mut world = World::new(1);
    let report = |world: &mut World, runtime| {
        let status = json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}});
        world.change("n0", |host| merge(&mut host.object, status));
        world.fail_over();
        world.run(HOUR);
    };
    let variant = json!({"when": {"runtimeVersion": ">=2"}, "sysctls": {"net.core.somaxconn": 1}});
    report(&mut world, "containerd://Unknown");
    world.apply(with(spec("1"), json!({"variants": [variant]})));
    world.run(HOUR);
    assert_eq!(world.claims.len(), 0, "with no runtime ever known, no variant can be chosen");
    report(&mut world, "containerd://2.1.4");
    report(&mut world, "containerd://Unknown");
    assert_eq!((variant_on(&world, "n0"), world.claims.len()), (Some(0), 1));
}

#[test]
fn a_secret_is_sealed_to_each_node_and_a_change_to_it_rolls_out() {
    let mut world = World::new(2);
    let from = json!({"secret": "ca", "key": "k"});
    world.apply(with(direct("1", 2), json!({"files": [{"path": "/etc/key", "from": from}]})));
    world.run(MINUTE);
    assert_eq!(world.phase(), Phase::Invalid);
    for (encoded, plain) in [("b25l", "one"), ("dHdv", "two")] {
        let secret = json!({"metadata": {"name": "ca", "uid": "u"}, "data": {"k": encoded}});
        world.fleet.insert(Object::Secret(from_value(secret).unwrap()));
        world.run(SECOND);
        let tasks = world.tasks_in(TaskPhase::Running);
        assert_eq!(tasks.len(), 2);
        for task in tasks {
            let secrets =
                world.hosts[&task.spec.node_name].key.open(task.spec.sealed.as_ref().unwrap());
            assert_eq!(secrets.unwrap().files.pop_first().unwrap().1.0, plain.as_bytes());
        }
        world.run(MINUTE);
    }
}

#[test]
fn a_node_with_a_new_key_keeps_its_identity_and_is_judged_by_its_disk() {
    let mut world = World::settled_on(2, spec("1"));
    let before = world.fleet.node_capabilities["n0"].spec.clone();
    world.change("n0", |host| host.key = NodeKey::generate());
    let status = world.fleet.node_capabilities.get_mut("n0").unwrap().status.as_mut().unwrap();
    (status.plugins, status.outcomes) = Default::default();
    world.run(MINUTE);
    let after = &world.fleet.node_capabilities["n0"].spec;
    assert_eq!(
        (&after.system_uuid, world.touched_by("1")),
        (&before.system_uuid, vec!["n0".into()])
    );
    assert_eq!(
        after.identity.as_ref().unwrap().previous_key,
        before.identity.map(|it| it.public_key)
    );
}

#[test]
fn guardrails_make_a_release_invalid_or_a_class_unsupported() {
    let mut world = World::new(2);
    world.label("n1", "refit.dev/class", "hardened");
    world.config_map(SETTINGS, r#"{"allowedPaths": ["/opt"], "classPlugins": {"Hardened": []}}"#);
    world.apply(direct("1", 2));
    world.run(MINUTE);
    assert_eq!(
        &*world.status().conditions[0].message,
        "spec: it writes /bin/tool, which the chart's guardrails.allowedPaths does not allow"
    );
    world.config_map(SETTINGS, r#"{"classPlugins": {"Hardened": []}}"#);
    world.run(MINUTE);
    assert_eq!((world.version_on("n0"), world.status().nodes.unsupported), (Some("1"), 1));

    world.config_map(SETTINGS, "{broken");
    world.apply(direct("2", 2));
    world.run(MINUTE);
    assert_eq!((world.hold(), world.count_on("2")), (Some(HoldReason::Stopped), 0));
}

fn draining(version: &str) -> Value {
    with(direct(version, 1), json!({"disruption": "Drain"}))
}

fn cordoned(world: &World) -> Vec<&str> {
    let hosts = world.hosts.iter().filter(|(_, host)| host.object["spec"]["unschedulable"] == true);
    hosts.map(|(name, _)| &**name).collect()
}

#[test]
fn a_node_is_cordoned_for_its_change_and_only_our_own_cordon_is_lifted() {
    for version in ["1", "broken"] {
        let mut world = World::new(2);
        world.change("n0", |host| host.object["spec"]["unschedulable"] = json!(true));
        world.apply(draining(version));
        world.wait_for(|it| it.touched_by(version).contains(&"n1".into()));
        assert_eq!(cordoned(&world), ["n0", "n1"]);
        world.run(MINUTE);
        assert_eq!((cordoned(&world), world.claims.len()), (vec!["n0"], 2));
    }
}

#[test]
fn a_drain_that_cannot_finish_fails_at_its_deadline_and_touches_nothing() {
    let mut world = World::new(1);
    world.drain = DrainState::Waiting("default/db: disruption budget".into());
    world.apply(draining("1"));
    world.run(9 * MINUTE);
    assert_eq!((world.hold(), cordoned(&world)), (Some(HoldReason::Draining), vec!["n0"]));
    world.run(HOUR);
    let failure = &world.status().failures[0];
    assert_eq!(
        (failure.reason, &*failure.message),
        (Reason::DrainTimeout, "not drained after 10m: default/db: disruption budget")
    );
    assert_eq!(
        (world.phase(), cordoned(&world).len(), world.claims.len()),
        (Phase::Degraded, 0, 0)
    );
}

#[test]
fn a_failed_download_drains_nothing() {
    let mut world = World::new(1);
    world.change("n0", |host| host.fault = Some(Reason::FetchFailed));
    world.apply(draining("1"));
    world.run(HOUR);
    assert!(world.hosts["n0"].object["spec"].is_null());
}

#[test]
fn an_announced_reboot_is_no_silence_until_it_is_overdue() {
    for (away, phase) in [(5 * MINUTE, Phase::Healthy), (HOUR, Phase::Halted)] {
        let mut world = World::new(3);
        world.apply(with(spec("1"), json!({"disruption": "Reboot"})));
        let canary = world.first_to_claim("1");
        world.set_online(&canary, false);
        world.run(away);
        world.set_online(&canary, true);
        world.run(HOUR);
        assert_eq!(world.phase(), phase);
    }
}

#[test]
fn labels_follow_health_and_other_peoples_are_left_alone() {
    let mut world = World::new(1);
    world.label("n0", "theirs", "x");
    let labelled =
        |version| with(direct(version, 1), json!({"nodeLabels": {"ours": version, "theirs": "y"}}));
    let labels = |world: &World| world.hosts["n0"].object["metadata"]["labels"].clone();
    world.apply(labelled("dying"));
    world.run(10 * SECOND);
    assert_eq!(labels(&world), json!({"ours": "dying", "theirs": "x"}));
    world.run(MINUTE);
    assert_eq!(labels(&world), json!({"theirs": "x"}));
    world.apply(labelled("2"));
    world.run(MINUTE);
    assert_eq!(labels(&world), json!({"ours": "2", "theirs": "x"}));
    world.delete_release();
    world.run(MINUTE);
    assert_eq!(labels(&world), json!({"theirs": "x"}));
}

#[test]
fn the_startup_taint_is_lifted_once_the_required_plugins_are_healthy() {
    let mut world = World::settled_on(1, with(spec("1"), json!({"requiredAtStartup": true})));
    let taints = [STARTUP_TAINT, "other"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    world.add_node("new");
    world.change("new", |host| host.object["spec"]["taints"] = json!(taints));
    world.run(4 * SECOND);
    assert_eq!(world.hosts["new"].object["spec"]["taints"], json!(taints));
    world.run(2 * SECOND);
    assert_eq!(world.hosts["new"].object["spec"]["taints"], json!(taints[1..]));
}

#[test]
fn an_upgrade_of_the_sidecars_reinstalls_nothing_and_asks_a_node_that_was_too_old_again() {
    let mut world = World::new(3);
    world.change("n0", |host| host.fault = Some(Reason::Unsupported));
    world.apply(spec("1"));
    world.run(HOUR);
    world.change("n0", |host| host.fault = None);
    world.run(HOUR);
    assert_eq!(world.count_on("1"), 2);

    for capability in world.fleet.node_capabilities.values_mut() {
        capability.status.as_mut().unwrap().sidecar_version = Some("next".into());
    }
    world.fail_over();
    world.run(HOUR);
    assert_eq!((world.count_on("1"), world.claims.len()), (3, 3));
}

#[test]
fn a_changed_label_is_a_change_within_the_budget_and_a_missing_one_is_unsupported() {
    let mut world = World::new(4);
    ["n0", "n1", "n2"].into_iter().for_each(|node| world.label(node, "rack", "a"));
    let files = json!([{"path": "/a", "content": "$(LABEL:rack)", "expand": true}]);
    let variants = json!([{"when": {"labels": {"role": "server"}}, "sysctls": {"net.a": 1}}]);
    world.apply(with(direct("1", 1), json!({"files": files, "variants": variants})));
    world.run(HOUR);
    assert!(world.status().failures[0].message.starts_with("it lacks the label rack"));

    // The world's own check holds every claim to the budget of one node.
    ["n0", "n1", "n3"].into_iter().for_each(|node| world.label(node, "rack", "b"));
    world.label("n2", "unused", "x");
    world.run(HOUR);
    let racks = ["n0", "n1", "n2", "n3"].map(|node| world.plugin_on(node).labels["rack"].clone());
    assert_eq!((racks, world.claims.len()), (["b", "b", "a", "b"].map(String::from), 6));

    world.label("n2", "role", "server");
    world.run(HOUR);
    assert_eq!((variant_on(&world, "n2"), world.phase()), (Some(0), Phase::Healthy));
}
