//! The planner's view of the cluster. The operator's own writes enter it at once, and a watch that
//! lags cannot take them back.

use std::collections::HashMap;

use crate::{Fleet, Key, Kind, Object};

/// One version of one object, from a watch or from the answer to a write.
pub struct Change {
    pub key: Key,
    pub version: u64,
    pub content: Content,
}

pub enum Content {
    Object(Object),
    /// With the cause. The last version that could be read stays.
    Unreadable(String),
    Deleted,
}

#[derive(Default)]
pub struct Cache {
    pub fleet: Fleet,
    versions: HashMap<Key, u64>,
}

impl Cache {
    pub fn version(&self, key: &Key) -> Option<u64> {
        self.versions.get(key).copied()
    }

    pub fn is_news(&self, change: &Change) -> bool {
        // Removing a last finalizer deletes the object under the version that it had.
        self.version(&change.key).is_none_or(|known| match change.content {
            Content::Deleted => change.version >= known,
            _ => change.version > known,
        })
    }

    /// Whether the dispatches that are planned and not yet sent should be dropped for it.
    pub fn is_alarming(&self, change: &Change) -> bool {
        self.is_news(change)
            && match &change.content {
                Content::Object(object) => self.fleet.is_alarming(object),
                Content::Unreadable(_) => false,
                Content::Deleted => change.key.0 != Kind::Task,
            }
    }

    /// Takes in a change that [is news](Self::is_news). False if no plan could depend on it.
    pub fn apply(&mut self, Change { key, version, content }: Change) -> bool {
        let matters = match content {
            Content::Object(object) => self.fleet.insert(object),
            Content::Unreadable(_) => false,
            Content::Deleted => {
                self.forget(&key);
                self.versions.remove(&key);
                return true;
            }
        };
        self.versions.insert(key, version);
        matters
    }

    /// After a delete of our own. The version stays until the watch reports the deletion, so that
    /// older events do not bring the object back.
    pub fn forget(&mut self, Key(kind, name): &Key) {
        self.fleet.remove(*kind, name);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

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
            let state =
                json!({"name": "p", "version": "1", "revision": revision, "health": health});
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
}
