//! What must hold of each request that a sidecar makes.

use refit_api::{NodeCapabilityStatus, Operation, SyncTask, TaskPhase};
use refit_tasks::{Milestone, Request};

use crate::world::{Id, World};

impl World {
    pub(crate) fn check_request(&mut self, id: Id, request: &Request) {
        let machine = &self.machines[id];
        let (node, host) = (machine.name.clone(), &machine.host);
        let is_changing = machine.sidecar.as_ref().is_some_and(|it| it.is_changing);
        match request {
            Request::Install { .. } => self.check_start(id, Operation::Install),
            Request::Remove(_) => self.check_start(id, Operation::Remove),
            Request::Revert(plugin) => {
                let is_revoked = host
                    .installed_by
                    .get(plugin)
                    .is_some_and(|it| self.history.revoked.contains(it));
                self.ensure(is_revoked, "G6", || {
                    format!("{node} reverts {plugin}, which no bulletin revokes")
                });
                self.ensure(!is_changing, "G2", || format!("{node} reverts during a change"));
            }
            // Only timestamps tell a replay from a late dispatch of a task that was made again.
            Request::Announce(Milestone::Rejected { task, flaw })
                if !self.user.deleted_tasks.contains(task) =>
            {
                self.report("G8", Some(format!("{node} takes {task} for a forgery: {flaw}")));
            }
            Request::WriteTask(task) => {
                self.report("G5", self.false_receipt(id, task));
                self.ensure(task.spec.node_name == node, "G7", || {
                    format!("{node} writes to {}", task.id())
                });
            }
            Request::WriteStatus(status) => {
                self.report("G8", self.false_status(id, status));
                self.ensure(status.liveness.is_none(), "G7", || {
                    format!("{node} judges its own liveness")
                });
            }
            _ => {}
        }
    }

    fn check_start(&mut self, id: Id, operation: Operation) {
        let machine = &self.machines[id];
        let (node, sidecar) = (machine.name.clone(), machine.sidecar.as_ref());
        let task = sidecar.and_then(|it| it.claimed.clone()).unwrap_or("no task".into());
        let order = self
            .history
            .claims
            .get(&task)
            .map(|(spec, _)| (spec.node_name.clone(), spec.operation));
        let (is_repeat, is_changing) =
            (machine.host.done.contains(&task), sidecar.is_some_and(|it| it.is_changing));
        self.ensure(order.is_some(), "G1", || {
            format!("{node} acts on {task} with no stored claim")
        });
        self.ensure(!is_repeat, "G1", || format!("{node} carries out {task} twice"));
        self.ensure(!is_changing, "G2", || format!("{node} starts {task} during another change"));
        self.ensure(order == Some((node.clone(), operation)), "G6", || {
            format!("{task} is no {operation} on {node}")
        });
    }

    /// A receipt says what the host has, whatever crashes came between. Only a revert may undo a
    /// success before it is stored.
    fn false_receipt(&self, id: Id, task: &SyncTask) -> Option<String> {
        let (host, name) = (&self.machines[id].host, task.id());
        task.receipt().filter(|it| !it.duplicate && !self.history.revoked.contains(&name))?;
        let on_host = host.plugins.get(task.changes()?).map(|it| &it.revision.name);
        let is_true = match task.phase() {
            TaskPhase::Succeeded => on_host == task.revision(),
            _ => !host.done.contains(&name),
        };
        (!is_true).then(|| {
            format!("the receipt of {name} says {}, and its host has {on_host:?}", task.phase())
        })
    }

    /// The plugin of a task may be shown as it was before.
    fn false_status(&self, id: Id, status: &NodeCapabilityStatus) -> Option<String> {
        let machine = &self.machines[id];
        let claimed = machine.sidecar.as_ref()?.claimed.as_ref();
        let open = claimed.filter(|task| status.last_task.as_ref() != Some(task));
        let changing = open.and_then(|task| self.history.claims.get(task)?.0.plugin.as_ref());
        let shown = status.plugins.iter().map(|it| (&it.name, &it.revision));
        let real = machine.host.plugins.iter().map(|(name, it)| (name, &it.revision.name));
        let is_settled = |(name, _): &(_, _)| Some(*name) != changing;
        (!shown.filter(is_settled).eq(real.filter(is_settled))).then(|| {
            format!("{} reports {:?}, which its host does not have", machine.name, status.summary)
        })
    }
}
