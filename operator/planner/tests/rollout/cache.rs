//! What the cache takes from watches that lag.

use refit_planner::{Cache, Change, Content, Key, Kind, Object};
use serde_json::{from_value, json};

fn key() -> Key {
    Key(Kind::Node, "a".into())
}

fn node(pool: &str) -> Content {
    let node = json!({"metadata": {"name": "a", "labels": {"pool": pool}}});
    Content::Object(Object::Node(from_value(node).unwrap()))
}

fn offer(cache: &mut Cache, version: u64, content: Content) -> bool {
    let change = Change { key: key(), version, content };
    cache.is_news(&change) && cache.apply(change)
}

#[test]
fn a_lagging_watch_does_not_undo_a_write() {
    let mut cache = Cache::default();
    assert!(offer(&mut cache, 10, node("new")));
    assert!(!offer(&mut cache, 8, node("old")));
    assert!(!offer(&mut cache, 9, Content::Deleted));
    assert_eq!(cache.fleet.nodes["a"].labels["pool"], "new");
}

#[test]
fn a_lagging_watch_does_not_undo_a_delete() {
    let mut cache = Cache::default();
    offer(&mut cache, 10, node("new"));
    cache.forget(&key());
    offer(&mut cache, 10, node("new"));
    assert!(cache.fleet.nodes.is_empty());
    offer(&mut cache, 11, Content::Deleted);
    assert_eq!(cache.version(&key()), None);
}

#[test]
fn bad_news_is_alarming_and_progress_is_not() {
    let mut cache = Cache::default();
    let capability = |status| {
        let spec = json!({"systemUUID": "", "epoch": 1, "sequence": 0});
        let capability = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
        Content::Object(Object::NodeCapability(from_value(capability).unwrap()))
    };
    let plugin = |revision, health| {
        let state = json!({"name": "p", "version": "1", "revision": revision, "health": health});
        capability(json!({"plugins": [state]}))
    };
    let task = |phase| {
        let spec = json!({"nodeName": "a", "operation": "Verify"});
        let task = json!({"metadata": {}, "spec": spec, "status": {"phase": phase}});
        Content::Object(Object::Task(from_value(task).unwrap()))
    };
    offer(&mut cache, 1, node("old"));
    offer(&mut cache, 2, plugin("p-1", "Healthy"));
    let is_alarming = |content| cache.is_alarming(&Change { key: key(), version: 3, content });

    let suspicion = json!({"node": "b", "incarnation": 1, "level": "Quiet"});
    let bad = [
        task("Failed"),
        plugin("p-1", "Unhealthy"),
        capability(json!({"suspicions": [suspicion]})),
        node("new"),
        Content::Deleted,
    ];
    assert_eq!(bad.map(is_alarming), [true; 5]);
    let progress = [task("Running"), task("Succeeded"), plugin("p-2", "Healthy"), node("old")];
    assert_eq!(progress.map(is_alarming), [false; 4]);
}

#[test]
fn a_kubelet_heartbeat_causes_no_planning() {
    let mut cache = Cache::default();
    offer(&mut cache, 1, node("new"));
    assert!(!offer(&mut cache, 2, node("new")));
    assert!(offer(&mut cache, 3, node("old")));
}
