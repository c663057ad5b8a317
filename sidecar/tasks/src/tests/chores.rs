//! Verify and Inventory tasks, and the inventory's hash.

use std::time::Duration;

use refit_api::{Digest, Health, InventoryKind, MAX_CHANGES, Operation, Reason, SyncTaskSpec};

use super::{NOTHING, server::task_spec, task::INSTALL, world::*};
use crate::Request;

const REGISTERED: &str = "status [] after none";

fn collecting() -> World {
    let mut world = World::registered();
    world.settings.inventory_interval = Some(Duration::from_mins(5));
    world.restart();
    world.settle();
    world
}

#[test]
fn a_verify_task_is_claimed_lists_what_had_drifted_and_is_no_outcome() {
    let mut world = World::with_motd();
    world.api.dispatch("t2", "vpn", Some("1"));
    world.settle();
    let outcomes = world.api.status().outcomes;
    world.drifted = vec!["~ /a".into(); 20];
    world.api.submit("v", task_spec(Operation::Verify, None));
    assert_eq!(world.settle()[..4], ["v Running", "verify motd", "verify vpn", "v Succeeded"]);
    let changes = world.api.task("v").receipt.unwrap().changes;
    assert_eq!((changes.len(), &*changes[MAX_CHANGES - 1]), (MAX_CHANGES, "and 9 more"));
    assert_eq!(world.api.status().outcomes, outcomes);
}

#[test]
fn a_verify_task_fails_for_an_unhealthy_plugin_and_skips_an_absent_one() {
    let mut world = World::with_motd();
    world.set_health("motd", Health::Unhealthy);
    world.api.submit("v1", task_spec(Operation::Verify, Some("motd")));
    world.settle();
    assert_eq!(world.api.task("v1").message.as_deref(), Some("motd: exit 1"));
    world.api.submit("v2", task_spec(Operation::Verify, Some("vpn")));
    assert_eq!(world.settle()[0], "v2 Skipped Unsupported");
}

#[test]
fn a_verify_task_leaves_the_install_revocable() {
    let mut world = World::with_motd();
    world.api.submit("v", task_spec(Operation::Verify, Some("motd")));
    world.settle();
    world.revoke(1, &["t1"]);
    assert_eq!(world.settle()[0], "revert motd");
}

#[test]
fn an_inventory_task_takes_two_writes_and_its_data_stays_off_the_disk() {
    let mut world = collecting();
    let base = std::mem::replace(&mut world.inventory, Digest::sha256(b"new"));
    world.api.create("i", task_spec(Operation::Inventory, None));
    world.api.put_in_inbox_with("i", |dispatch| dispatch.inventory_base = Some(base.clone()));
    assert_eq!(world.wait(60), ["i Succeeded", "status [] after i"]);
    let answer = world.api.task("i").receipt.unwrap().inventory.unwrap();
    assert_eq!(answer.kind, InventoryKind::Diff);
    assert_eq!(Some(answer.hash), world.api.status().inventory);
    assert!(!serde_json::json!(world.disk).to_string().contains(&answer.data));
}

#[test]
fn an_inventory_that_cannot_be_collected_fails_its_task() {
    let mut world = collecting();
    world.prepare_fails = Some(Reason::InventoryFailed);
    world.api.submit("i", task_spec(Operation::Inventory, None));
    assert_eq!(world.settle()[0], "i Failed InventoryFailed");
}

#[test]
fn the_operators_inventories_crowd_out_no_answer() {
    let mut world = World::with_motd();
    let answers = world.disk.answers.clone();
    world.api.submit("i", SyncTaskSpec { sequence: 2, ..task_spec(Operation::Inventory, None) });
    world.settle();
    assert_eq!(world.disk.answers, answers);
}

#[test]
fn the_hash_is_collected_periodically_and_written_only_when_it_changes() {
    let mut world = collecting();
    assert_eq!(world.wait(600), ["collect", "collect"]);
    world.restart();
    assert_eq!(world.settle(), ["collect", REGISTERED]);
    world.inventory = Digest::sha256(b"new");
    assert_eq!(world.wait(300), ["collect", REGISTERED]);
    assert_eq!(world.api.status().inventory.as_ref(), Some(&world.inventory));
}

#[test]
fn a_collection_gives_way_to_a_change_and_follows_it() {
    let mut world = collecting();
    world.tick(Duration::MAX);
    assert_eq!(world.pending, [Request::Collect]);
    world.pending.clear();
    world.api.dispatch("t1", "motd", Some("1"));
    let claim = world.run_to(is_claim);
    world.pending.extend([claim, Request::Collect]);
    assert_eq!(world.settle(), INSTALL);
    assert_eq!(world.wait(2), ["collect"]);
    assert_eq!(world.wait(60), NOTHING);
}
