//! Changes that have succeeded, been accounted for by their node and been audited.
//!
//! They are nearly all of a fleet's tasks, and only their deletion is left to decide. So a round
//! never meets them as tasks, and little of each is kept.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use refit_api::{Dispatch, NodeCapability, NodeName, SyncTask, TaskName, TaskPhase};

use super::Fleet;
use crate::timers;

#[derive(Clone)]
pub(crate) struct Filed {
    pub(crate) name: TaskName,
    nonce: Box<str>,
    /// A hash of its name.
    plugin: u64,
    pub(crate) sequence: u64,
    pub(crate) finished_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub(crate) struct History {
    /// Each in order of plugin, then sequence.
    pub(crate) by_node: BTreeMap<NodeName, Vec<Filed>>,
    nodes: HashMap<TaskName, NodeName>,
}

impl Filed {
    pub(crate) fn is_of_the_plugin_of(&self, task: &SyncTask) -> bool {
        task.changes().is_some_and(|plugin| timers::key(plugin) == self.plugin)
    }

    pub(crate) fn is_of_the_same_plugin(&self, other: &Self) -> bool {
        self.plugin == other.plugin
    }
}

impl History {
    pub(super) fn file(&mut self, task: &SyncTask) {
        let Some(plugin) = task.changes().map(timers::key) else { return };
        let (name, sequence) = (task.id(), task.spec.sequence);
        self.nodes.insert(name.clone(), task.spec.node_name.clone());
        let all = self.by_node.entry(task.spec.node_name.clone()).or_default();
        let place = all.partition_point(|it| (it.plugin, it.sequence) < (plugin, sequence));
        let finished_at = task.status.as_ref().and_then(|status| status.finished_at);
        all.insert(
            place,
            Filed { name, nonce: task.nonce().into(), plugin, sequence, finished_at },
        );
    }

    pub(super) fn nonce_of(&self, name: &str) -> Option<&str> {
        let all = self.by_node.get(self.nodes.get(name)?)?;
        all.iter().find(|it| *it.name == *name).map(|it| &*it.nonce)
    }

    /// Gives the task's nonce.
    pub(super) fn remove(&mut self, name: &str) -> Option<String> {
        let node = self.nodes.remove(name)?;
        let all = self.by_node.get_mut(&node)?;
        let filed = all.remove(all.iter().position(|it| *it.name == *name)?);
        if all.is_empty() {
            self.by_node.remove(&node);
        }
        Some(filed.nonce.into())
    }
}

impl Fleet {
    /// How many tasks there are, with those that have left `tasks` for the history.
    pub fn task_count(&self) -> usize {
        self.tasks.len() + self.history.nodes.len()
    }

    /// The tasks that may hold a slot, and are missing here or outdated. Once these are read, a plan
    /// is safe on a list of tasks that was stale, and that left out those that had succeeded.
    pub fn unseen_tasks(&self) -> impl Iterator<Item = &TaskName> {
        let is_seen = |dispatch: &Dispatch| {
            self.tasks.get(&dispatch.task).is_some_and(|task| {
                let wakes = task.status.as_ref().map_or(0, |status| status.wakes);
                task.nonce() == dispatch.nonce && wakes >= dispatch.wakes
            })
        };
        let open = self.records.values().flat_map(NodeCapability::open_dispatches);
        open.filter(move |dispatch| !is_seen(dispatch)).map(|dispatch| &dispatch.task)
    }
}

/// Whether the task belongs in the history, once its node has accounted for it and it is audited.
pub(crate) fn is_for_history(task: &SyncTask) -> bool {
    task.phase() == TaskPhase::Succeeded && task.changes().is_some()
}
