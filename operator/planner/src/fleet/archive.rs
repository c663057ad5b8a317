//! Changes that have succeeded, been accounted for by their node and been audited.
//!
//! They are nearly all of a fleet's tasks, and only their deletion is left to decide. So they are
//! kept in a compact form, apart from the tasks that every round reads.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use refit_api::{NodeName, SyncTask, TaskName, TaskPhase};

use crate::hash::memory_hash;

#[derive(Clone)]
pub(crate) struct ArchivedTask {
    pub(crate) name: TaskName,
    nonce: Box<str>,
    /// A hash of the plugin's name.
    pub(crate) plugin: u64,
    pub(crate) sequence: u64,
    pub(crate) finished_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub(crate) struct Archive {
    /// Each node's tasks, sorted by plugin and then by sequence.
    pub(crate) by_node: BTreeMap<NodeName, Vec<ArchivedTask>>,
    pub(super) nodes: HashMap<TaskName, NodeName>,
}

impl ArchivedTask {
    pub(crate) fn is_of_the_plugin_of(&self, task: &SyncTask) -> bool {
        task.changes().is_some_and(|plugin| memory_hash(plugin) == self.plugin)
    }
}

impl Archive {
    pub(crate) fn add(&mut self, task: &SyncTask) {
        let Some(plugin) = task.changes().map(memory_hash) else { return };
        let (name, sequence) = (task.id(), task.spec.sequence);
        self.nodes.insert(name.clone(), task.spec.node_name.clone());
        let all = self.by_node.entry(task.spec.node_name.clone()).or_default();
        let place = all.partition_point(|it| (it.plugin, it.sequence) < (plugin, sequence));
        let finished_at = task.finished_at();
        let nonce = task.nonce().into();
        all.insert(place, ArchivedTask { name, nonce, plugin, sequence, finished_at });
    }

    pub(super) fn nonce_of(&self, name: &str) -> Option<&str> {
        let all = self.by_node.get(self.nodes.get(name)?)?;
        all.iter().find(|it| *it.name == *name).map(|it| &*it.nonce)
    }

    /// Gives the task's nonce.
    pub(super) fn remove(&mut self, name: &str) -> Option<String> {
        let node = self.nodes.remove(name)?;
        let all = self.by_node.get_mut(&node)?;
        let task = all.remove(all.iter().position(|it| *it.name == *name)?);
        if all.is_empty() {
            self.by_node.remove(&node);
        }
        Some(task.nonce.into())
    }
}

/// Whether the task belongs in the archive, once its node has accounted for it and it is audited.
pub(crate) fn is_for_archive(task: &SyncTask) -> bool {
    task.phase() == TaskPhase::Succeeded && task.changes().is_some()
}
