//! What must hold once the faults have ended and nothing more happens.

use refit_api::{ConditionKind, Health, Liveness, Phase, TaskPhase};

use crate::{
    api::Release,
    world::{Id, World},
};

impl World {
    /// Nobody has stepped in yet, so a release may have stopped. It must say so truly.
    pub(crate) fn check_rest(&mut self) {
        let is_open = |phase| matches!(phase, TaskPhase::Pending | TaskPhase::Running);
        let open = self.api.tasks.values().find(|task| is_open(task.phase()));
        self.report(
            "convergence",
            open.map(|task| format!("{} stays {}", task.id(), task.phase())),
        );
        for id in self.members() {
            self.report("G8", self.stale_status(id));
        }
        for (plugin, release) in self.api.releases.clone() {
            self.report("convergence", self.false_phase(&plugin, &release));
            self.report("G10", self.lasting_harm(&plugin, &release));
        }
    }

    fn stale_status(&self, id: Id) -> Option<String> {
        let machine = &self.machines[id];
        let status = self.api.records.get(&*machine.name).and_then(|it| it.status.clone());
        let status = status.unwrap_or_default();
        let shown = status.plugins.iter().map(|it| (&it.name, &it.revision, it.health));
        let real =
            machine.host.plugins.iter().map(|(name, it)| (name, &it.revision.name, it.health));
        let is_true = shown.eq(real)
            && status.liveness == Some(Liveness::Online)
            && status.suspicions.is_empty()
            && status.forwarded.is_empty();
        (!is_true).then(|| format!("the status of {} stays {status:?}", machine.name))
    }

    fn false_phase(&self, plugin: &str, Release { status, .. }: &Release) -> Option<String> {
        let hosts =
            self.members().into_iter().filter_map(|id| self.machines[id].host.plugins.get(plugin));
        let holders: Vec<_> =
            hosts.filter(|it| Some(&it.revision.name) == status.revision.as_ref()).collect();
        let is_true = match status.phase {
            Some(Phase::Healthy) => {
                let healthy = holders.iter().filter(|it| it.health == Health::Healthy);
                healthy.count() == status.nodes.targeted as usize
            }
            Some(Phase::RolledBack) => holders.is_empty(),
            Some(Phase::Paused | Phase::Degraded | Phase::Halted | Phase::NoTargets) => true,
            Some(Phase::Progressing | Phase::RollingBack | Phase::Removing | Phase::Invalid)
            | None => false,
        };
        let why = status.conditions.first().map(|it| &*it.message).unwrap_or_default();
        (!is_true).then(|| format!("{plugin} stays {:?}: {why}", status.phase))
    }

    pub(crate) fn unconverged_releases(&self) -> Vec<String> {
        let releases = self.api.releases.iter();
        releases
            .filter(|(_, it)| !it.status.holds(ConditionKind::Converged))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Whatever came before, a good version and a retry must reach every node.
    pub(crate) fn check_convergence(&mut self) {
        let stuck = self.unconverged_releases().pop();
        self.report(
            "convergence",
            stuck.map(|plugin| format!("a good version of {plugin} does not get through")),
        );
    }
}
