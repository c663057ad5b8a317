//! Every object that the planner reads, by name.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{
    Content, Digest, Dispatch, Downloads, Guardrails, NodeCapability, NodeName, PluginName,
    PluginState, RevisionName, STOP_SWITCH, Sources, StoredRevision, SyncTask, TaskName,
};

use super::{Node, Release, archive::Archive, release, report::Reports};

/// Every map must be complete, since the planner also acts on what is absent. Only tasks may be
/// added later, and [`Fleet::unseen_tasks`] names those that cannot wait.
#[derive(Clone, Default)]
pub struct Fleet {
    pub releases: BTreeMap<PluginName, Release>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub node_capabilities: BTreeMap<NodeName, NodeCapability>,
    pub tasks: BTreeMap<TaskName, SyncTask>,
    pub revisions: BTreeMap<RevisionName, StoredRevision>,
    pub downloads: BTreeMap<RevisionName, Downloads>,
    pub(super) sources: Sources,
    /// For each Secret that the reader may not see, maps the hash of its stand-in to the real hash.
    pub(super) secret_hashes: BTreeMap<Digest, Digest>,
    pub(crate) archive: Archive,
    pub(crate) reports: Reports,
}

impl Fleet {
    pub(crate) fn guardrails(&self) -> Result<Guardrails, String> {
        release::guardrails(&self.sources)
    }

    /// Why every rollout is stopped, if it is. Without the guardrails, their limits are unknown.
    pub fn stop_reason(&self) -> Option<String> {
        let (name, key) = STOP_SWITCH;
        let Some(switch) = self.sources.config_maps.get(name) else {
            return self.guardrails().err();
        };
        let reason = switch.values.get(key).map(|it| format!(" ({})", String::from_utf8_lossy(it)));
        let reason = reason.unwrap_or_default();
        Some(format!("every rollout is stopped{reason}; go on with: kubectl refit stop --clear"))
    }

    /// What a node has of a plugin, in the variant that it has.
    pub(crate) fn content_of(&self, plugin: &PluginState) -> Option<&Content> {
        self.revisions.get(&plugin.revision)?.content.variant(plugin.variant)
    }

    /// The nonces of the tasks that have been deleted since the last plan was followed.
    pub fn deleted_tasks(&self) -> &[String] {
        &self.reports.deleted
    }

    /// The nonces of those of `tasks` that are in the audit trail.
    pub fn audited(&self) -> &BTreeSet<String> {
        &self.reports.audited
    }

    /// How many tasks there are, with those that have left `tasks` for the archive.
    pub fn task_count(&self) -> usize {
        self.tasks.len() + self.archive.nodes.len()
    }

    /// The tasks that may hold a slot, and are missing or outdated here. A new leader's list of
    /// tasks may be stale, and leaves out those that have succeeded. It is safe to plan on once
    /// these have been read.
    pub fn unseen_tasks(&self) -> impl Iterator<Item = &TaskName> {
        let is_seen = |dispatch: &Dispatch| {
            let task = self.tasks.get(&dispatch.task);
            task.is_some_and(|it| it.nonce() == dispatch.nonce && it.wakes() >= dispatch.wakes)
        };
        let open = self.node_capabilities.values().flat_map(NodeCapability::open_dispatches);
        open.filter(move |dispatch| !is_seen(dispatch)).map(|dispatch| &dispatch.task)
    }
}
