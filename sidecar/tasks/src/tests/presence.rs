//! Registration, refutation, suspicions and stopping.

use std::time::Duration;

use refit_api::{Liveness, NodeCapabilityStatus, NodeClass, Suspicion, SuspicionLevel};
use serde_json::json;

use super::{NOTHING, world::*};
use crate::{ApiError, Event, Request, status_patch};

const WRITE: [&str; 1] = ["status [] after none"];

#[test]
fn a_sidecar_waits_quietly_for_its_object_and_then_registers_with_one_write() {
    let mut world = World::new();
    world.api.notify();
    assert_eq!(world.wait(600), NOTHING);
    world.api.create_node();
    assert_eq!(world.wait(600), WRITE);
    let expected = json!({"status": {
        "system": {"arch": "amd64", "os": "debian", "kernel": "6"},
        "class": "Server", "publicKey": world.key.public().to_string(),
        "address": "127.0.0.11:9092", "incarnation": 1,
        "sidecarVersion": env!("CARGO_PKG_VERSION"),
        "capabilities": null, "plugins": null, "summary": null, "outcomes": null,
        "lastTask": null, "lastNonce": null, "inventory": null, "rejections": null,
        "stopped": null, "suspicions": null, "badHolders": null, "forwarded": null,
        "keptOff": null,
    }});
    assert_eq!(status_patch(&world.api.status()), expected);
}

#[test]
fn a_stop_and_a_start_change_nothing_but_the_incarnation() {
    let mut world = World::with_motd();
    let before = world.api.status();
    world.tell(Event::Stop);
    assert!(!world.agent.is_stopped());
    world.settle();
    assert!(world.agent.is_stopped() && world.api.status().stopped);
    world.restart();
    assert_eq!(world.wait(600).len(), 1);
    assert_eq!(world.api.status(), NodeCapabilityStatus { incarnation: 2, ..before });
}

#[test]
fn a_recreated_object_gets_the_plugins_and_a_higher_incarnation() {
    for sees_the_deletion in [false, true] {
        let mut world = World::with_motd();
        if sees_the_deletion {
            world.api.delete_node();
        }
        world.api.create_node();
        assert_eq!(world.wait(600), ["status [motd=1] after none"]);
        assert_eq!(world.api.status().incarnation, 2);
    }
}

#[test]
fn the_class_in_the_spec_overrides_the_probe_while_it_is_there() {
    let mut world = World::registered();
    for (given, shown) in [(Some(NodeClass::Edge), NodeClass::Edge), (None, NodeClass::Server)] {
        world.api.edit_node(|node| node.spec.class = given);
        assert_eq!(world.settle(), WRITE);
        assert_eq!(world.api.status().class, Some(shown));
    }
}

#[test]
fn each_doubt_is_refuted_once_even_if_it_stays() {
    let mut world = World::registered();
    for (liveness, incarnation) in [
        (Liveness::Online, 1),
        (Liveness::Suspect, 2),
        (Liveness::Online, 2),
        (Liveness::Offline, 3),
        (Liveness::Offline, 3),
        (Liveness::Left, 4),
    ] {
        world.api.edit_status(|status| status.liveness = Some(liveness));
        world.wait(600);
        assert_eq!(world.api.status().incarnation, incarnation, "{liveness}");
    }
}

#[test]
fn a_doubt_about_an_earlier_start_is_answered_by_registering() {
    let mut world = World::registered();
    world.restart();
    world.api.edit_status(|status| status.liveness = Some(Liveness::Offline));
    assert_eq!(world.wait(600), WRITE);
}

#[test]
fn suspicions_are_published_when_they_change() {
    let mut world = World::registered();
    let quiet = Suspicion { node: "node-2".into(), incarnation: 1, level: SuspicionLevel::Quiet };
    for (suspicions, writes) in [(vec![quiet.clone()], 1), (vec![quiet], 0), (vec![], 1)] {
        world.tell(Event::Suspicions(suspicions.clone()));
        assert_eq!(world.settle().len(), writes);
        assert_eq!(world.api.status().suspicions, suspicions);
    }
}

#[test]
fn a_late_write_by_the_last_sidecar_is_put_right() {
    let mut world = World::registered();
    world.api.edit_status(|status| status.stopped = true);
    assert_eq!(world.wait(600), WRITE);
    assert!(!world.api.status().stopped);
}

#[test]
fn refused_writes_back_off_to_a_cap_and_do_not_fall_into_step() {
    let mut world = World::new();
    world.api.create_node();
    let mut waits = Vec::new();
    for _ in 0..20 {
        world.run_to(|request| matches!(request, Request::WriteStatus(_)));
        world.tell(Event::StatusWritten(Err(ApiError::Unavailable)));
        waits.push(world.agent.deadline().unwrap() - world.now.uptime);
        world.tick(Duration::MAX);
    }
    let cap = Duration::from_secs(10)..=Duration::from_secs(20);
    assert!(waits[0] < Duration::from_secs(1), "{waits:?}");
    assert!(waits[10..].iter().all(|wait| cap.contains(wait)), "{waits:?}");
    assert!(waits.windows(2).all(|pair| pair[0] != pair[1]), "{waits:?}");
}

#[test]
fn a_fleet_that_is_refused_for_five_minutes_slows_down_and_returns_spread_out() {
    const NODES: u64 = 200;
    let outage = Duration::from_mins(5);
    let mut calls_in_second = [0; 321];
    for seed in 0..NODES {
        let mut world = World::new();
        world.seed = seed;
        world.restart();
        world.api.create_node();
        loop {
            world.run_to(|request| matches!(request, Request::WriteStatus(_)));
            calls_in_second[world.now.uptime.as_secs() as usize] += 1;
            if world.now.uptime >= outage {
                break;
            }
            world.tell(Event::StatusWritten(Err(ApiError::Unavailable)));
            world.tick(Duration::MAX);
        }
    }
    assert!(calls_in_second.iter().sum::<u64>() < 30 * NODES, "{calls_in_second:?}");
    assert!(calls_in_second[60..].iter().all(|calls| *calls < NODES / 5), "{calls_in_second:?}");
}
