//! What people are told agrees with what happens.

use refit_api::{Arch, Phase, ZONE_LABEL};
use refit_planner::{Standing, explain, explain_apart};
use serde_json::json;

use crate::world::*;

#[test]
fn a_forecast_names_the_nodes_in_the_order_and_steps_of_the_rollout() {
    for topology in [json!(null), json!({"oneAtATime": true})] {
        let mut world = World::settled_on(20, spec("1"));
        for (i, node) in world.names().iter().enumerate() {
            world.label(node, ZONE_LABEL, ["a", "b", "c"][i % 3]);
            world.change(node, |host| {
                host.arch = if i % 7 == 0 { Arch::ARM64 } else { Arch::AMD64 }
            });
        }
        world.run(MINUTE);
        world.apply(with(
            spec("2"),
            json!({"rollout": {"maxUnavailable": 1, "topology": topology}}),
        ));
        let forecast = explain(&world.fleet, PLUGIN, world.now).unwrap().nodes;
        for (done, account) in forecast.iter().enumerate() {
            world.wait_for(|it| it.claims.len() > done);
            assert_eq!((&world.claims[done].0, world.status().step), (&account.node, account.step));
        }
        assert_eq!(forecast.len(), 20);
    }
}

#[test]
fn each_node_has_one_reason_and_a_way_out() {
    let mut world = World::settled_on(4, spec("1"));
    world.set_online("n0", false);
    world.apply(spec("2"));
    world.run(30 * SECOND);
    let accounts = explain(&world.fleet, PLUGIN, world.now).unwrap().nodes;
    let standings: Vec<_> = accounts.iter().map(|account| account.standing).collect();
    assert_eq!(
        standings,
        [Standing::Updated, Standing::Waiting, Standing::Waiting, Standing::Offline]
    );
    assert_eq!(accounts[1].reason, "its turn is in step 3, and the rollout is in step 1");
    assert_eq!(accounts[1].remedy.as_deref(), Some("step 1 bakes on 1 node for 1m"));

    world.apply(spec("broken"));
    world.run(MINUTE);
    let accounts = explain(&world.fleet, PLUGIN, world.now).unwrap().nodes;
    assert_eq!(accounts.iter().filter(|account| account.failure.is_some()).count(), 1);
    for account in accounts {
        assert_eq!(account.standing, Standing::RolledBack);
        assert!(account.remedy.unwrap().ends_with("kubectl refit retry tool"));
    }
    let headline = &world.status().conditions[0].message;
    assert!(headline.starts_with("4 of 4 nodes back on 1: a canary failed"), "{headline}");
    assert_eq!(world.status().nodes.rolled_back, 4);
}

#[test]
fn a_wrong_url_is_named_by_the_release_and_for_every_node() {
    let mut world = World::new(3);
    let mut wrong = spec("1");
    wrong["artifacts"][0]["sources"][0]["urls"] = json!(["https://example.com/404"]);
    world.apply(wrong);
    for (wait, phase) in [(10 * SECOND, Phase::Progressing), (2 * HOUR, Phase::Degraded)] {
        world.run(wait);
        // A long message loses its middle.
        let cause = &world.status().failures[0].message[..100];
        assert_eq!(world.phase(), phase);
        assert!(world.status().conditions[0].message.contains(cause), "{:?}", world.status());
        for account in explain(&world.fleet, PLUGIN, world.now).unwrap().nodes {
            let told = account.reason + &account.remedy.unwrap_or_default();
            assert!(told.contains(cause), "{told}");
        }
    }
}

#[test]
fn a_node_that_is_explained_apart_stands_as_it_does_in_the_whole_fleet() {
    let steps = json!([{"nodes": 1, "bake": "20s"}, {"nodes": "50%", "approval": "Manual"}]);
    let (mut world, mut told) = (World::settled_on(6, spec("1")), Vec::new());
    world.set_online("n0", false);
    for spec in [with(spec("2"), json!({"rollout": {"steps": steps}})), spec("broken"), spec("3")] {
        world.apply(spec);
        for _ in 0..100 {
            world.run(3 * SECOND);
            for whole in explain(&world.fleet, PLUGIN, world.now).unwrap().nodes {
                let mut fleet = world.fleet.clone();
                fleet.nodes.retain(|name, _| *name == whole.node);
                fleet.node_capabilities.retain(|name, _| *name == whole.node);
                let Some(mut apart) = explain_apart(&fleet, PLUGIN, world.now) else { continue };
                let apart = apart.nodes.remove(0);
                assert_eq!((apart.standing, apart.remedy), (whole.standing, whole.remedy));
                let is_later = |reason: &str| reason.starts_with("its turn is");
                assert!(
                    apart.reason == whole.reason
                        || is_later(&apart.reason) && is_later(&whole.reason)
                );
                told.push(apart.reason);
            }
        }
    }
    for kind in ["in a later step", "held: Approval", "it has the revision", "not online"] {
        assert!(told.iter().any(|reason| reason.contains(kind)), "none was told: {kind}");
    }
}
