//! What the planner is given: the cluster, as far as Refit cares.

mod history;
mod news;
mod node;
mod object;
mod release;
mod report;
mod revision;

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{
    Guardrails, NodeCapability, NodeName, PluginName, RevisionName, SETTINGS, STOP_SWITCH, Sources,
    SyncTask, TaskName,
};
use refit_protocol::Id;

pub(crate) use self::{
    history::{Filed, is_for_history},
    node::{CORDONED, OWNED_LABELS},
    release::Desired,
};
pub use self::{
    node::{Node, NodeSummary},
    object::{Kind, Object},
    release::Release,
    report::{DrainState, Reading, Report},
    revision::{Downloads, StoredRevision},
};

/// Every map must be complete, since the planner acts on what is absent, too. Only tasks may come
/// later, within the bounds of [`Fleet::unseen_tasks`].
#[derive(Clone, Default)]
pub struct Fleet {
    pub releases: BTreeMap<PluginName, Release>,
    pub nodes: BTreeMap<NodeName, Node>,
    pub records: BTreeMap<NodeName, NodeCapability>,
    pub tasks: BTreeMap<TaskName, SyncTask>,
    pub revisions: BTreeMap<RevisionName, StoredRevision>,
    pub downloads: BTreeMap<RevisionName, Downloads>,
    sources: Sources,
    pub(crate) history: history::History,
    pub(crate) reports: report::Reports,
}

impl Fleet {
    /// The chart's guardrails. Without them nothing may start, since their limits are unknown.
    pub(crate) fn guardrails(&self) -> Result<Guardrails, String> {
        let (name, key) = SETTINGS;
        let json = self.sources.config_maps.get(name).and_then(|settings| settings.values.get(key));
        let json =
            json.ok_or_else(|| format!("ConfigMap {name} has no {key}; run helm upgrade"))?;
        serde_json::from_slice(json).map_err(|error| format!("{key} in ConfigMap {name}: {error}"))
    }

    /// Why every rollout is stopped, if it is.
    pub fn stop_reason(&self) -> Option<String> {
        let (name, key) = STOP_SWITCH;
        let Some(switch) = self.sources.config_maps.get(name) else {
            return self.guardrails().err();
        };
        let reason = switch.values.get(key).map(|it| format!(" ({})", String::from_utf8_lossy(it)));
        Some(format!(
            "every rollout is stopped{}; go on with: kubectl refit stop --clear",
            reason.unwrap_or_default()
        ))
    }

    /// The nonces of the tasks that have been deleted since the last plan was followed.
    pub fn deleted_tasks(&self) -> &[String] {
        &self.reports.deleted
    }

    /// The nonces of those of `tasks` that are in the audit trail.
    pub fn audited(&self) -> &BTreeSet<String> {
        &self.reports.audited
    }
}

/// The same in every process and version, unlike `std`'s.
pub(crate) fn stable_hash(content: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(Id::of(content).0)
}
