//! What the parts of the planner share during one round.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{
    Dispatch, Guardrails, HealthRequest, NodeCapability, NodeName, Staging, SyncTask, TaskName,
};

use crate::{
    Action, Fleet, Plan, Settings,
    holders::Holders,
    node::{NodeView, Nodes, in_step},
    timers::Timers,
};

/// What there is to read.
pub(crate) struct Round<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) nodes: &'a Nodes<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) timers: &'a Timers,
    pub(crate) guardrails: Guardrails,
    pub(crate) stop_reason: Option<String>,
}

impl<'a> Round<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        nodes: &'a Nodes<'a>,
        settings: &'a Settings,
        timers: &'a Timers,
    ) -> Self {
        let guardrails = fleet.guardrails().unwrap_or_default();
        Self { fleet, nodes, settings, timers, guardrails, stop_reason: fleet.stop_reason() }
    }

    /// The records whose Node has been deleted.
    pub(crate) fn departed(&self) -> impl Iterator<Item = (&'a NodeName, &'a NodeCapability)> {
        let mut node_of = in_step(self.nodes);
        self.fleet.records.iter().filter(move |(name, _)| node_of(name).is_none())
    }
}

/// What has been decided so far. Wishes for a node's record are gathered into one write.
#[derive(Default)]
pub(crate) struct Orders<'a> {
    pub(crate) plan: Plan,
    /// Nodes that a task has been created or woken for, which everything else leaves alone.
    pub(crate) taken: BTreeSet<&'a NodeName>,
    /// Each with its task's sequence number. They have no epoch or signature yet.
    pub(crate) doorbells: BTreeMap<&'a NodeName, (Dispatch, u64)>,
    pub(crate) health_requests: BTreeMap<&'a NodeName, Vec<HealthRequest>>,
    pub(crate) revoked: BTreeMap<&'a NodeName, Vec<TaskName>>,
    pub(crate) staging: BTreeMap<&'a NodeName, Vec<Staging>>,
    holders: Option<Holders<'a>>,
}

impl<'a> Orders<'a> {
    pub(crate) fn push(&mut self, action: Action) {
        self.plan.actions.push(action);
    }

    /// Worked out only in a round that has a download to place.
    pub(crate) fn holders(&mut self, round: &Round<'a>) -> &mut Holders<'a> {
        self.holders.get_or_insert_with(|| Holders::new(round))
    }

    /// Keeps `task` in the node's inbox, and gives the entry to add to.
    pub(crate) fn ring(
        &mut self,
        round: &Round,
        node: &NodeView<'a>,
        task: &SyncTask,
    ) -> &mut Dispatch {
        let issued_at = node.dispatch_of(task).map_or(round.timers.now, |rung| rung.issued_at);
        let doorbell = (Dispatch::new(task, 0, issued_at), task.spec.sequence);
        &mut self.doorbells.entry(node.name).or_insert(doorbell).0
    }
}
