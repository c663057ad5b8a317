//! Syncs from end to end, through the forms that travel and are stored.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use refit_api::{InventoryAnswer, InventoryKind, NodeName};
use serde_json::json;

use crate::*;

fn install(inventory: &mut Inventory, name: &str, version: &str) {
    inventory.add_package(Installed { manager: "rpm", name, arch: "x86_64", version }, None);
}

/// A hundred packages, of which the first has `version`.
fn inventory(version: &str) -> Inventory {
    let mut inventory = Inventory::default();
    install(&mut inventory, "first", version);
    (1..100).for_each(|number| install(&mut inventory, &format!("p{number}"), "1"));
    inventory
}

fn judge_at(stored: Option<&Snapshot>, answer: &InventoryAnswer, second: i64) -> Verdict {
    judge(stored, &"n".into(), answer, Timestamp::from_second(second).unwrap())
}

fn snapshot(inventory: &Inventory, second: i64) -> Snapshot {
    match judge_at(None, &answer(inventory, None, None).unwrap(), second) {
        Verdict::Store(snapshot) => *snapshot,
        other => panic!("{other:?}"),
    }
}

fn diff(old: &Inventory, new: &Inventory) -> InventoryAnswer {
    answer(new, Some(old), Some(&old.hash())).unwrap()
}

fn stored(snapshot: &Snapshot) -> ConfigMap {
    let mut map = ConfigMap::default();
    snapshot.write_to(&mut map).unwrap();
    map
}

fn change(inventory: &mut Inventory, random: &mut fastrand::Rng) {
    let key = format!("p{}", random.u8(..4));
    let output = json!([null, {"load": random.f64() * 1e3}])[random.usize(..2)].to_string();
    match random.u8(..6) {
        0 => install(inventory, &key, &random.u8(..).to_string()),
        1 => drop(inventory.packages.pop_last()),
        2 => {
            drop(inventory.plugins.insert(key, parse_collector_output(output.as_bytes()).unwrap()))
        }
        3 => drop(inventory.plugins.remove(&key)),
        4 => drop(inventory.disks.insert(key, Disk { bytes: random.u64(..), ..Disk::default() })),
        _ => {}
    }
}

#[test]
fn a_snapshot_follows_its_node_whatever_answers_are_lost() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut current = inventory("1");
        let (mut remembered, mut snapshot) = (current.clone(), snapshot(&current, 0));
        for second in 1..40 {
            change(&mut current, &mut random);
            let answer = answer(&current, Some(&remembered), Some(&snapshot.header.hash)).unwrap();
            remembered = current.clone();
            if random.u8(..5) == 0 {
                continue;
            }
            if let Verdict::Store(next) = judge_at(Some(&snapshot), &answer, second) {
                assert_eq!(next.header.version, snapshot.header.version + 1);
                snapshot = Snapshot::try_from(&stored(&next)).unwrap();
            }
            assert_eq!(snapshot.inventory, current, "seed {seed}");
        }
    }
}

#[test]
fn a_node_sends_the_least_that_will_do() {
    let (old, new) = (inventory("1"), inventory("2"));
    let kind = |remembered, base: Option<&Inventory>| {
        answer(&new, remembered, base.map(Inventory::hash).as_ref()).unwrap().kind
    };
    assert_eq!(kind(None, Some(&new)), InventoryKind::NoChange);
    assert_eq!(kind(Some(&old), Some(&old)), InventoryKind::Diff);
    assert_eq!(kind(Some(&new), Some(&old)), InventoryKind::Full);
    assert_eq!(kind(Some(&old), None), InventoryKind::Full);
}

#[test]
fn an_answer_that_is_stored_or_older_changes_nothing() {
    let [first, second, third] = ["1", "2", "3"].map(inventory);
    let latest = snapshot(&third, 30);
    assert_eq!(judge_at(Some(&latest), &diff(&second, &third), 30), Verdict::Current);
    assert_eq!(judge_at(Some(&latest), &diff(&first, &second), 20), Verdict::Stale);
    assert_eq!(judge_at(Some(&latest), &answer(&first, None, None).unwrap(), 10), Verdict::Stale);
}

#[test]
fn a_broken_chain_a_wrong_hash_or_garbage_forces_a_full_sync() {
    let [first, second, third] = ["1", "2", "3"].map(inventory);
    let verdict = |answer| judge_at(Some(&snapshot(&first, 0)), &answer, 1);
    let mut further = second.clone();
    install(&mut further, "last", "1");
    assert_eq!(verdict(diff(&second, &further)), Verdict::Resync(Error::BrokenChain));
    assert_eq!(verdict(diff(&second, &second)), Verdict::Resync(Error::BrokenChain));
    assert_eq!(judge_at(None, &diff(&first, &second), 1), Verdict::Resync(Error::BrokenChain));
    let wrong = InventoryAnswer { hash: third.hash(), ..diff(&first, &second) };
    assert_eq!(verdict(wrong), Verdict::Resync(Error::BrokenChain));
    let wrong = InventoryAnswer { hash: third.hash(), ..answer(&second, None, None).unwrap() };
    assert_eq!(verdict(wrong), Verdict::Resync(Error::WrongHash));
    let garbage = InventoryAnswer { data: "AAAA".into(), ..diff(&first, &second) };
    assert!(matches!(verdict(garbage), Verdict::Resync(Error::Unreadable(_))));
}

#[test]
fn a_snapshot_with_other_content_than_its_hash_is_refused() {
    let mut map = stored(&snapshot(&inventory("1"), 0));
    map.binary_data = stored(&snapshot(&inventory("2"), 0)).binary_data;
    assert_eq!(Snapshot::try_from(&map), Err(Error::WrongHash));
}

#[test]
fn the_longest_node_names_fit_and_stay_apart() {
    let names = ["a", "b"].map(|last| Snapshot::name(&NodeName::from("n".repeat(252) + last)));
    assert!(names[0] != names[1] && names[0].len() <= 253, "{names:?}");
}

#[test]
fn versions_side_by_side_hash_alike_in_any_order() {
    let [one, other] = [["6.1", "6.2"], ["6.2", "6.1"]].map(|versions| {
        let mut inventory = Inventory::default();
        versions.iter().for_each(|version| install(&mut inventory, "kernel", version));
        inventory
    });
    assert_eq!(one.hash(), other.hash());
    let found: Vec<_> = one.installed().map(|it| (it.name, it.version)).collect();
    assert_eq!(found, [("kernel", "6.1"), ("kernel", "6.2")]);
}

#[test]
fn collector_output_must_be_shallow_json() {
    assert!(parse_collector_output(b"hello").unwrap_err().contains("one JSON value"));
    let deep = "[".repeat(40) + &"]".repeat(40);
    assert!(parse_collector_output(deep.as_bytes()).unwrap_err().contains("nested"));
}

#[test]
fn a_mangled_answer_never_stores_anything_but_what_its_hash_names() {
    let (old, mut new) = (Inventory::default(), Inventory::default());
    install(&mut new, "a", "1");
    new.plugins.insert("b".into(), json!({"c": [0.5, null]}));
    let (stored, full) = (snapshot(&old, 0), answer(&new, None, None).unwrap());
    let check = |kind, data| {
        let answer = InventoryAnswer { kind, data, ..full.clone() };
        if let Verdict::Store(next) = judge_at(Some(&stored), &answer, 1) {
            assert_eq!(next.inventory, new);
        }
    };
    refit_mangle::text(&[&full.data], |data| check(InventoryKind::Full, data.into()));
    let documents = [json!(new), json!(diff::Diff::between(&old, &new))].map(|it| it.to_string());
    refit_mangle::bytes(&documents, |document| {
        let Ok(value) = parse_collector_output(document) else { return };
        let data = packing::to_text(&value).unwrap();
        assert_eq!(packing::from_text(&data), Ok(value));
        check(InventoryKind::Diff, data.clone());
        check(InventoryKind::Full, data);
    });
}
