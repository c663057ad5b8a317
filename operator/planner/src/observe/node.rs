//! One node with all that belongs to it: its NodeCapability, its liveness and its tasks.

use std::{borrow::Borrow, collections::BTreeMap};

use jiff::Timestamp;
use refit_api::{
    Digest, Dispatch, Liveness, NodeCapability, NodeCapabilityStatus, NodeClass, NodeName, Outcome,
    PluginName, PluginState, SyncTask, System, TaskPhase,
};

use crate::{Node, VerifiedStatement, fleet::ArchivedTask, hash::memory_hash};

pub(crate) type Nodes<'a> = BTreeMap<&'a str, NodeView<'a>>;

pub(crate) struct NodeView<'a> {
    /// Its place among the round's nodes.
    pub(crate) index: usize,
    pub(crate) name: &'a NodeName,
    pub(crate) node: &'a Node,
    pub(crate) capability: Option<&'a NodeCapability>,
    /// `None` until the sidecar has registered.
    pub(crate) liveness: Option<Liveness>,
    /// In order of their sequence numbers.
    pub(crate) tasks: Vec<&'a SyncTask>,
    pub(crate) archive: &'a [ArchivedTask],
    /// What it has said through its peers.
    pub(crate) statements: Vec<VerifiedStatement>,
}

/// How far a task has come, from its creation to the node's status accounting for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskStage {
    Queued,
    /// Stored, but the node has not been told.
    Stored,
    /// In the inbox: the node can claim it at any moment.
    Offered,
    /// Claimed or answered, and not yet accounted for in the node's status.
    Taken,
    Done,
}

impl TaskStage {
    pub(crate) fn is_unclaimed(self) -> bool {
        matches!(self, Self::Queued | Self::Stored | Self::Offered)
    }
}

/// Whether the node has claimed the task, or has all that it needs and waits to be drained.
pub(crate) fn has_fetched(task: &SyncTask) -> bool {
    task.claimed_at().is_some() || task.awaits_drain()
}

/// Looks up names that come in order, in one pass over the map.
pub(crate) fn sorted_lookup<'a, T>(
    map: &'a BTreeMap<impl Borrow<str>, T>,
) -> impl FnMut(&NodeName) -> Option<&'a T> {
    let mut entries = map.iter().map(|(key, value)| (key.borrow(), value)).peekable();
    move |name| {
        while entries.next_if(|(key, _)| *key < &**name).is_some() {}
        entries.next_if(|(key, _)| *key == &**name).map(|(_, value)| value)
    }
}

impl<'a> NodeView<'a> {
    pub(crate) fn status(&self) -> Option<&'a NodeCapabilityStatus> {
        self.capability?.status.as_ref()
    }

    pub(crate) fn plugin(&self, name: &str) -> Option<&'a PluginState> {
        self.status()?.plugin(name)
    }

    pub(crate) fn outcome(&self, plugin: &str) -> Option<&'a Outcome> {
        self.status()?.outcome(plugin)
    }

    pub(crate) fn system(&self) -> Option<&'a System> {
        self.status()?.system.as_ref()
    }

    pub(crate) fn class(&self) -> Option<NodeClass> {
        self.node.class.or(self.status()?.class)
    }

    pub(crate) fn platform(&self) -> Option<String> {
        let system = self.system()?;
        Some(format!("{}/{}/{}", system.arch, system.os, self.class()?))
    }

    pub(crate) fn is_online(&self) -> bool {
        self.liveness == Some(Liveness::Online)
    }

    pub(crate) fn was_never_ready(&self) -> bool {
        !self.node.ready && self.capability.is_none_or(|it| it.spec.never_ready)
    }

    /// Whether its kubelet is Ready, or lacks only the pod network that it has never had.
    pub(crate) fn is_up(&self) -> bool {
        self.node.ready || self.node.lacks_network && self.was_never_ready()
    }

    /// Whether the node should not be the first canary, because a fault on it could stop the
    /// rollback, or because it is about to be removed.
    pub(crate) fn is_spared(&self) -> bool {
        self.node.roles.iter().any(|it| it == "control-plane" || it == "master")
            || self.capability.is_some_and(|it| it.spec.hosts_operator || it.spec.retiring)
    }

    pub(crate) fn is_kept_off(&self, plugin: &PluginName) -> bool {
        self.status().is_some_and(|status| status.kept_off.contains(plugin))
    }

    /// The container runtime that the kubelet last reported.
    pub(crate) fn runtime(&self) -> Option<&'a str> {
        self.node.runtime.as_deref().or_else(|| self.capability?.spec.runtime.as_deref())
    }

    /// The task for which another release is draining or changing the node.
    pub(crate) fn change_by_another(&self, plugin: &PluginName) -> Option<&'a SyncTask> {
        self.active_task()
            .filter(|task| task.changes().is_some_and(|it| it != plugin) && has_fetched(task))
    }

    /// When another release last finished a change here.
    pub(crate) fn last_change_by_another(&self, plugin: &PluginName) -> Option<Timestamp> {
        let tasks = (self.tasks.iter())
            .filter(|task| task.changes().is_some_and(|it| it != plugin) && has_fetched(task))
            .map(|task| task.finished_at());
        let archived = self.archive.iter().filter(|it| it.plugin != memory_hash(plugin));
        tasks.chain(archived.map(|it| it.finished_at)).max()?
    }

    pub(crate) fn capability_uid(&self) -> &'a str {
        self.capability.and_then(|it| it.metadata.uid.as_deref()).unwrap_or_default()
    }

    pub(crate) fn dispatch_of(&self, task: &SyncTask) -> Option<&'a Dispatch> {
        let is_for_it = |dispatch: &&Dispatch| {
            dispatch.nonce == task.nonce() && Some(&*dispatch.task) == task.metadata.name.as_deref()
        };
        self.capability?.spec.inbox.iter().find(is_for_it)
    }

    pub(crate) fn forwarded_receipt(&self, task: &SyncTask) -> Option<&SyncTask> {
        self.statements.iter().find_map(|statement| match statement {
            VerifiedStatement::Receipt(answered) if answered.nonce() == task.nonce() => {
                Some(&**answered)
            }
            _ => None,
        })
    }

    pub(crate) fn is_staging(&self, plugin: &str, wanted: &[&Digest]) -> bool {
        let mut all = self.capability.iter().flat_map(|capability| &capability.spec.staging);
        all.any(|it| {
            *it.plugin == *plugin
                && it.supply.ticket.digests.iter().all(|digest| wanted.contains(&digest))
        })
    }

    pub(crate) fn awaits_drain(&self, task: &SyncTask) -> bool {
        task.awaits_drain() && self.dispatch_of(task).is_some_and(|dispatch| !dispatch.drained)
    }

    /// Whether the task is outside any rollout. That includes a change that the node has already
    /// answered, whose object was deleted and made again.
    pub(crate) fn is_standalone(&self, task: &SyncTask) -> bool {
        let is_answered = || {
            let outcome = task.changes().and_then(|plugin| self.outcome(plugin));
            let names =
                [outcome.map(|it| &it.task), self.status().and_then(|it| it.last_task.as_ref())];
            names.into_iter().flatten().any(|name| Some(&**name) == task.metadata.name.as_deref())
        };
        task.changes().is_none()
            || self.dispatch_of(task).map_or_else(is_answered, |it| it.redelivery)
    }

    pub(crate) fn stage(&self, task: &SyncTask) -> TaskStage {
        // The two watches run at their own pace, so the status can be ahead of the task.
        if self.status().and_then(|status| status.last_nonce.as_deref()) == Some(task.nonce()) {
            return TaskStage::Done;
        }
        let is_answered = task.receipt().is_some();
        match (task.phase(), self.dispatch_of(task)) {
            (TaskPhase::Queued, _) => TaskStage::Queued,
            (TaskPhase::Pending, Some(_)) => TaskStage::Offered,
            (TaskPhase::Pending, None) => TaskStage::Stored,
            (TaskPhase::Running, _) => TaskStage::Taken,
            (_, Some(_)) if is_answered => TaskStage::Taken,
            _ => TaskStage::Done,
        }
    }

    /// The one task, of any release, whose turn it is on this node.
    pub(crate) fn active_task(&self) -> Option<&'a SyncTask> {
        let at = |stage| self.tasks.iter().copied().find(|task| self.stage(task) == stage);
        let is_stored = |it: &&SyncTask| self.stage(it) == TaskStage::Stored;
        let stored_change =
            || self.tasks.iter().copied().filter(is_stored).find(|it| !self.is_standalone(it));
        at(TaskStage::Taken).or_else(|| at(TaskStage::Offered)).or_else(stored_change)
    }

    /// Whether `task` may be dispatched now. The node's status names only its last task. So the
    /// next one waits until that task's own phase is final, or that task would look unanswered
    /// again.
    pub(crate) fn is_free_for(&self, task: Option<&SyncTask>) -> bool {
        let is_lagging =
            |it: &&SyncTask| !it.phase().is_final() && self.stage(it) == TaskStage::Done;
        (self.active_task().or_else(|| self.tasks.iter().copied().find(is_lagging)))
            .is_none_or(|active| task.is_some_and(|task| task.nonce() == active.nonce()))
    }

    /// Whether the archive has a later change to the same plugin.
    pub(crate) fn has_later_change(&self, task: &SyncTask) -> bool {
        let mut later = self.archive.iter().filter(|it| it.sequence > task.spec.sequence);
        later.any(|it| it.is_of_the_plugin_of(task))
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        let offered = self.capability.map_or(0, |capability| capability.spec.sequence);
        let stored = self.tasks.last().map(|task| task.spec.sequence);
        let archived = self.archive.iter().map(|task| task.sequence);
        archived.chain(stored).fold(offered, u64::max).saturating_add(1)
    }
}
