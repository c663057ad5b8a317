//! What must hold at each of the operator's writes, judged from the objects alone.

use refit_api::{Health, NodeName, PluginReleaseStatus, SyncTask, TaskPhase, Trial};
use refit_planner::Action;

use super::World;

impl World {
    pub(super) fn check_before(&self, action: &Action) {
        match action {
            Action::WriteNodeCapability { node, spec, .. } => {
                let stored = &self.fleet.node_capabilities[node].spec;
                assert!(spec.epoch >= stored.epoch && spec.sequence >= stored.sequence);
                for new in spec
                    .inbox
                    .iter()
                    .filter(|it| stored.inbox.iter().all(|old| old.task != it.task))
                {
                    self.check_dispatch(&self.fleet.tasks[&new.task]);
                }
            }
            Action::WriteStatus { release, status, .. } => {
                let old = &self.fleet.releases[release].status;
                let release = |status: &PluginReleaseStatus| {
                    let ledger = status.ledger.as_ref()?;
                    Some((ledger.controls.retry.clone(), ledger.trial == Trial::Running))
                };
                let was_asked = status.revision != old.revision || release(status) != release(old);
                assert!(
                    status.breaker.is_open() || !old.breaker.is_open() || was_asked,
                    "the breaker closed by itself"
                );
            }
            _ => {}
        }
    }

    fn check_dispatch(&self, task: &SyncTask) {
        if task.phase() == TaskPhase::Running {
            return;
        }
        let node = &task.spec.node_name;
        assert!(
            task.revision().is_none_or(|it| self.fleet.revisions.contains_key(it)),
            "no revision"
        );
        assert!(self.in_flight(node).is_none(), "{node} was given two tasks at once");

        let Some(plugin) = task.changes() else { return };
        let status = &self.fleet.releases[plugin].status;
        if task.revision().is_none() || task.revision() != status.revision.as_ref() {
            return;
        }
        assert!(!status.breaker.is_open(), "a stopped revision was dispatched");
        let is_unhealthy = |node: &NodeName| {
            let state =
                self.fleet.node_capabilities[node].status.as_ref().and_then(|it| it.plugin(plugin));
            state.is_some_and(|state| state.health == Health::Unhealthy || state.lapse.is_some())
        };
        let unavailable = self.hosts.iter().filter(|(node, host)| {
            let state = self
                .fleet
                .node_capabilities
                .get(*node)
                .and_then(|it| it.status.as_ref()?.plugin(plugin));
            host.is_connected
                && (state.is_some_and(|state| state.health == Health::Unhealthy)
                    || self.in_flight(node).is_some_and(|task| task.changes() == Some(plugin)))
        });
        let spec =
            refit_api::PluginReleaseSpec::parse(&self.releases[&**plugin].data["spec"]).unwrap();
        let budget = spec.rollout.max_unavailable.of(self.hosts.len());
        let has_room = budget >= self.hosts.len() || unavailable.count() < budget;
        assert!(is_unhealthy(node) || has_room, "{node} exceeds the budget");
    }

    fn in_flight(&self, node: &NodeName) -> Option<&SyncTask> {
        let capability = self.fleet.node_capabilities.get(node)?;
        let dispatch = capability.spec.inbox.first()?;
        let task = self.fleet.tasks.get(&dispatch.task)?;
        let is_named = capability.status.as_ref()?.last_nonce.as_ref() == Some(&dispatch.nonce);
        let is_open = matches!(task.phase(), TaskPhase::Pending | TaskPhase::Running);
        (!is_named && (is_open || task.claimed_at().is_some())).then_some(task)
    }
}
