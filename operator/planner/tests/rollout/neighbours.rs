//! What one release does to a node is no evidence against another.

use refit_api::{Health, HoldReason, NodeName, Phase};
use serde_json::json;

use crate::world::*;

/// The only node bakes the plugin, and another release has begun to reboot it.
fn rebooting() -> (World, NodeName) {
    let mut world = World::new(1);
    world.apply(with(spec("1"), json!({"rollout": {"steps": [{"nodes": 1, "bake": "5m"}]}})));
    world.run(2 * MINUTE);
    world.apply_named("other", with(direct("other", 1), json!({"disruption": "Reboot"})));
    let node = world.first_to_claim("other");
    (world, node)
}

#[test]
fn a_reboot_for_another_release_is_no_silence_however_long_it_takes() {
    for away in [MINUTE, 10 * MINUTE, 5 * HOUR] {
        let (mut world, node) = rebooting();
        world.set_online(&node, false);
        world.run(away);
        // The sidecar is back, and done, a while before the Node is Ready.
        world.change(&node, |host| host.is_connected = true);
        world.run(MINUTE);
        world.set_online(&node, true);
        world.run(HOUR);
        assert_eq!((world.phase(), world.count_on("1")), (Phase::Healthy, 1), "{away:?}");
    }
}

#[test]
fn health_that_is_lost_in_another_releases_change_counts_only_if_it_stays_lost() {
    for (recovers, phase) in [(true, Phase::Healthy), (false, Phase::Halted)] {
        let (mut world, node) = rebooting();
        world.fall_ill(&node);
        world.plugin_on(&node).lapse.as_mut().unwrap().during = Some("other".into());
        world.run(MINUTE);
        assert_eq!(world.hold(), Some(HoldReason::NodeUnhealthy));
        if recovers {
            world.plugin_on(&node).health = Health::Healthy;
        }
        world.run(HOUR);
        assert_eq!(world.phase(), phase);
    }
}
