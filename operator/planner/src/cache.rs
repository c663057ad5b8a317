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
    /// The object does not parse, for this cause. The cache keeps the last version that did.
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

    /// Drops an object that the operator has deleted. Its version stays until the watch reports the
    /// deletion, so that older events do not bring the object back.
    pub fn forget(&mut self, Key(kind, name): &Key) {
        self.fleet.remove(*kind, name);
    }
}
