//! What must hold at each stored write.

use refit_api::{Operation, Phase, Reason, SyncTask, TaskPhase, Trial};

use crate::{
    api::{Change, Release, Row},
    tally::Situation,
    world::{World, is_written_off},
};

/// After this, a removal whose node is silent is given up.
const REMOVAL_PATIENCE: std::time::Duration = std::time::Duration::from_mins(5);

impl World {
    pub(crate) fn check_change(&mut self, change: &Change) {
        match (&change.old, &change.new) {
            (Some(Row::Task(old)), Some(Row::Task(new))) => self.check_task(old, new),
            (Some(Row::Release(old)), Some(Row::Release(new))) => {
                self.check_release(old, new);
                self.check_verdicts(old, new);
            }
            (_, Some(Row::NodeCapability(new))) => {
                let revoked = new.spec.bulletin.iter().flat_map(|it| &it.bulletin.revoked);
                self.history.revoked.extend(revoked.cloned());
            }
            _ => {}
        }
    }

    /// `leader` counts the real leaders, whatever epoch the write carries.
    pub(crate) fn check_fence(&mut self, leader: u64, Change { key, old, .. }: &Change) {
        let node = &key.1;
        let latest = self.history.leaders.insert(node.clone(), leader).filter(|_| old.is_some());
        self.ensure(latest <= Some(leader), "fence", || {
            format!("leader {leader} replaced a later leader's orders to {node}")
        });
    }

    fn check_task(&mut self, old: &SyncTask, new: &SyncTask) {
        let name = new.id();
        self.ensure(!old.phase().is_final(), "G1", || format!("{name} went on after its end"));
        self.tally.count_if(
            (old.phase(), new.phase()) == (TaskPhase::Queued, TaskPhase::Pending),
            Situation::WokenTask,
        );
        if old.claimed_at().is_none() && new.claimed_at().is_some() {
            self.history.claims.insert(name, (new.spec.clone(), self.now()));
            self.report("G2", self.overdraft(new));
        }
    }

    /// Counts the hosts that are really being changed, once this task is claimed.
    fn overdraft(&self, claimed: &SyncTask) -> Option<String> {
        let running = self.api.tasks.values().filter(|task| {
            task.phase() == TaskPhase::Running && self.api.nodes.contains_key(&*task.spec.node_name)
        });
        let status = &self.api.releases.get(&**claimed.changes()?)?.status;
        let goes_back = |task: &SyncTask| self.history.going_back.contains(&task.id());
        let is_given_up = |task: &SyncTask| {
            let since = self.history.claims.get(&task.id()).map_or(self.now(), |(_, at)| *at);
            is_written_off(status, task.spec.attempt.serial)
                || task.spec.operation == Operation::Remove
                    && self.now() >= since + REMOVAL_PATIENCE
        };
        let nodes: Vec<_> = running
            .filter(|it| it.changes() == claimed.changes() && goes_back(it) == goes_back(claimed))
            .filter(|it| !is_given_up(it))
            .map(|it| &*it.spec.node_name)
            .collect();
        (nodes.len() > self.user.budget).then(|| {
            format!("{nodes:?} are changed at once, with a budget of {}", self.user.budget)
        })
    }

    fn check_release(
        &mut self,
        Release { status: old, .. }: &Release,
        Release { status: new, .. }: &Release,
    ) {
        let Some((before, after)) = old.ledger.as_ref().zip(new.ledger.as_ref()) else { return };
        let was_asked = new.revision != old.revision
            || after.controls.retry != before.controls.retry
            || before.trial == Trial::Unused && after.trial != Trial::Unused;
        self.ensure(new.breaker.is_open() || !old.breaker.is_open() || was_asked, "G3", || {
            "the breaker closed by itself".into()
        });

        let has_opened = new.breaker.is_open() && !old.breaker.is_open();
        let has_rolled_back =
            new.phase == Some(Phase::RolledBack) && old.phase == Some(Phase::RollingBack);
        let is_silence = after.evidence.iter().any(|it| it.reason == Reason::NodeSilent);
        self.tally.count_if(has_opened, Situation::OpenBreaker);
        self.tally.count_if(has_opened && is_silence, Situation::SilentNode);
        self.tally.count_if(has_rolled_back, Situation::Rollback);
    }
}
