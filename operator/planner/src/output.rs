//! What a round has decided so far. All that is meant for one node is gathered into one write.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Dispatch, HealthRequest, NodeName, Staging, SyncTask, TaskName};

use crate::{Action, Plan, holders::Holders, observe::NodeView, round::Round};

#[derive(Default)]
pub(crate) struct Output<'a> {
    pub(crate) plan: Plan,
    /// Nodes that a task has been created or woken for, which everything else leaves alone.
    pub(crate) reserved: BTreeSet<&'a NodeName>,
    /// Each node's dispatch, with its task's sequence number. The epoch and signature are added
    /// later.
    pub(crate) dispatches: BTreeMap<&'a NodeName, (Dispatch, u64)>,
    pub(crate) health_requests: BTreeMap<&'a NodeName, Vec<HealthRequest>>,
    pub(crate) revoked: BTreeMap<&'a NodeName, Vec<TaskName>>,
    pub(crate) staging: BTreeMap<&'a NodeName, Vec<Staging>>,
    /// Canaries that a drain has emptied, which an autoscaler would otherwise remove during the
    /// bake.
    pub(crate) protected: BTreeSet<&'a NodeName>,
    holders: Option<Holders<'a>>,
}

impl<'a> Output<'a> {
    pub(crate) fn push(&mut self, action: impl Into<Option<Action>>) {
        self.plan.actions.extend(action.into());
    }

    /// Worked out only in a round that has a download to place.
    pub(crate) fn holders(&mut self, round: &Round<'a>) -> &mut Holders<'a> {
        self.holders.get_or_insert_with(|| Holders::new(round))
    }

    /// Keeps `task` in the node's inbox, and gives the entry to add to.
    pub(crate) fn dispatch(
        &mut self,
        round: &Round,
        node: &NodeView<'a>,
        task: &SyncTask,
    ) -> &mut Dispatch {
        let issued_at = node.dispatch_of(task).map_or(round.timers.now, |it| it.issued_at);
        let entry = (Dispatch::new(task, 0, issued_at), task.spec.sequence);
        &mut self.dispatches.entry(node.name).or_insert(entry).0
    }
}
