//! One node with all that belongs to it: its record, its liveness and its tasks.

use std::{borrow::Borrow, collections::BTreeMap};

use refit_api::{
    Content, Digest, Dispatch, Liveness, NodeCapability, NodeCapabilityStatus, NodeClass, NodeName,
    PluginState, SyncTask, System, TaskPhase,
};

use crate::{Fleet, Node, Word, fleet::Filed, liveness, round::Round};

pub(crate) type Nodes<'a> = BTreeMap<&'a str, NodeView<'a>>;

pub(crate) struct NodeView<'a> {
    /// Its place among the round's nodes.
    pub(crate) index: usize,
    pub(crate) name: &'a NodeName,
    pub(crate) node: &'a Node,
    pub(crate) record: Option<&'a NodeCapability>,
    /// `None` until the sidecar has registered.
    pub(crate) liveness: Option<Liveness>,
    /// In order of their sequence numbers.
    pub(crate) tasks: Vec<&'a SyncTask>,
    pub(crate) history: &'a [Filed],
    /// What it has said through its peers.
    pub(crate) words: Vec<Word>,
}

/// Where a task is in its five writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Queued,
    /// Stored, but the node has not been told.
    Stored,
    /// In the inbox: the node can claim it at any moment.
    Offered,
    /// Claimed or answered, and not yet accounted for in the node's status.
    Taken,
    Done,
}

impl Stage {
    pub(crate) fn is_unclaimed(self) -> bool {
        matches!(self, Self::Queued | Self::Stored | Self::Offered)
    }
}

pub(crate) fn survey(fleet: &Fleet) -> Nodes<'_> {
    let (mut record_of, mut history_of) =
        (in_step(&fleet.records), in_step(&fleet.history.by_node));
    let view = |(index, (name, node))| NodeView {
        index,
        name,
        node,
        record: record_of(name),
        liveness: None,
        tasks: Vec::new(),
        history: history_of(name).map_or(&[], Vec::as_slice),
        words: Vec::new(),
    };
    let views = fleet.nodes.iter().enumerate().map(view);
    let mut nodes: Nodes = views.map(|view| (&**view.name, view)).collect();
    for task in fleet.tasks.values() {
        if let Some(node) = nodes.get_mut(&*task.spec.node_name) {
            node.tasks.push(task);
        }
    }
    for (_, forwarded) in fleet.forwarded() {
        if let Some(node) = nodes.get_mut(&*forwarded.node) {
            node.words.extend(fleet.check_forwarded(forwarded).and_then(Result::ok));
        }
    }
    let verdicts = liveness::judge(&nodes);
    for (node, liveness) in nodes.values_mut().zip(verdicts) {
        node.liveness = liveness;
        node.tasks.sort_by_key(|task| task.spec.sequence);
    }
    nodes
}

/// Looks up names that come in order, in one pass over the map.
pub(crate) fn in_step<'a, T>(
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
        self.record?.status.as_ref()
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

    /// What the node has of a plugin, in the variant that it has.
    pub(crate) fn content_of(
        &self,
        round: &Round<'a>,
        plugin: &PluginState,
    ) -> Option<&'a Content> {
        round.fleet.revisions.get(&plugin.revision)?.content.variant(plugin.variant)
    }

    pub(crate) fn record_uid(&self) -> &'a str {
        self.record.and_then(|record| record.metadata.uid.as_deref()).unwrap_or_default()
    }

    pub(crate) fn dispatch_of(&self, task: &SyncTask) -> Option<&'a Dispatch> {
        let is_for_it = |dispatch: &&Dispatch| {
            dispatch.nonce == task.nonce() && Some(&*dispatch.task) == task.metadata.name.as_deref()
        };
        self.record?.spec.inbox.iter().find(is_for_it)
    }

    pub(crate) fn forwarded_receipt(&self, task: &SyncTask) -> Option<&SyncTask> {
        self.words.iter().find_map(|word| match word {
            Word::Receipt(answered) if answered.nonce() == task.nonce() => Some(&**answered),
            _ => None,
        })
    }

    pub(crate) fn is_staging(&self, plugin: &str, wanted: &[&Digest]) -> bool {
        let mut all = self.record.iter().flat_map(|record| &record.spec.staging);
        all.any(|it| {
            *it.plugin == *plugin
                && it.supply.ticket.digests.iter().all(|digest| wanted.contains(&digest))
        })
    }

    pub(crate) fn awaits_drain(&self, task: &SyncTask) -> bool {
        task.status.as_ref().is_some_and(|status| status.awaits_drain)
            && self.dispatch_of(task).is_some_and(|dispatch| !dispatch.drained)
    }

    /// Whether the task is outside any rollout. That includes a change that the node has already
    /// answered, whose object was deleted and made again.
    pub(crate) fn is_chore(&self, task: &SyncTask) -> bool {
        let is_answered = || {
            let outcome = task.changes().and_then(|plugin| self.status()?.outcome(plugin));
            let names =
                [outcome.map(|it| &it.task), self.status().and_then(|it| it.last_task.as_ref())];
            names.into_iter().flatten().any(|name| Some(&**name) == task.metadata.name.as_deref())
        };
        task.changes().is_none()
            || self.dispatch_of(task).map_or_else(is_answered, |it| it.redelivery)
    }

    pub(crate) fn stage(&self, task: &SyncTask) -> Stage {
        // The two watches run at their own pace, so the status can be ahead of the task.
        if self.status().and_then(|status| status.last_nonce.as_deref()) == Some(task.nonce()) {
            return Stage::Done;
        }
        let is_answered = task.receipt().is_some();
        match (task.phase(), self.dispatch_of(task)) {
            (TaskPhase::Queued, _) => Stage::Queued,
            (TaskPhase::Pending, Some(_)) => Stage::Offered,
            (TaskPhase::Pending, None) => Stage::Stored,
            (TaskPhase::Running, _) => Stage::Taken,
            (_, Some(_)) if is_answered => Stage::Taken,
            _ => Stage::Done,
        }
    }

    /// The one task, of any release, whose turn it is on this node.
    pub(crate) fn active_task(&self) -> Option<&'a SyncTask> {
        let at = |stage| self.tasks.iter().copied().find(|task| self.stage(task) == stage);
        let stored_change = || {
            self.tasks
                .iter()
                .copied()
                .find(|it| self.stage(it) == Stage::Stored && !self.is_chore(it))
        };
        at(Stage::Taken).or_else(|| at(Stage::Offered)).or_else(stored_change)
    }

    /// The status names only the last task. So the next waits until that one is seen to have ended,
    /// or it would look unanswered again.
    pub(crate) fn is_free_for(&self, task: Option<&SyncTask>) -> bool {
        let is_lagging = |it: &&SyncTask| !it.phase().is_final() && self.stage(it) == Stage::Done;
        (self.active_task().or_else(|| self.tasks.iter().copied().find(is_lagging)))
            .is_none_or(|active| task.is_some_and(|task| task.nonce() == active.nonce()))
    }

    /// Whether the history has a later change to the same plugin.
    pub(crate) fn has_gone_on(&self, task: &SyncTask) -> bool {
        let mut later = self.history.iter().filter(|it| it.sequence > task.spec.sequence);
        later.any(|it| it.is_of_the_plugin_of(task))
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        let offered = self.record.map_or(0, |record| record.spec.sequence);
        let stored = self.tasks.last().map(|task| task.spec.sequence);
        let filed = self.history.iter().map(|task| task.sequence);
        filed.chain(stored).fold(offered, u64::max).saturating_add(1)
    }
}
