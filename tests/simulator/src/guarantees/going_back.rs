//! Where nodes may go back to, and when they must. It is judged by what each version does in
//! truth, and by the breaker and the controls, and never by the verdicts in the history.

use refit_api::{
    BreakerReason, Fault, Liveness, PluginReleaseStatus, RevisionName, Stage, SyncTask, TaskPhase,
    Trial,
};
use refit_planner::Fleet;

use crate::{
    api::Release,
    tally::Situation,
    world::{History, Id, Past, Time, World, host::is_good, is_written_off},
};

impl Past {
    fn is_good(&self, revision: &RevisionName) -> bool {
        self.promoted.contains(revision) && !self.stopped.contains(revision)
    }
}

impl History {
    fn past_of(&self, fleet: &Fleet, task: &SyncTask) -> Option<&Past> {
        self.releases.get(fleet.releases.get(task.changes()?)?.metadata.uid.as_ref()?)
    }

    /// Any install but of the current revision goes back, or brings a new node up to the stable one.
    pub(super) fn bad_target(&self, fleet: &Fleet, task: &SyncTask) -> Option<String> {
        let status = &fleet.releases.get(task.changes()?)?.status;
        let target = task.revision().filter(|it| status.revision.as_ref() != Some(it))?;
        let is_promoted = self.past_of(fleet, task).is_some_and(|it| it.promoted.contains(target));
        (!is_promoted || status.stable_revision.as_ref() != Some(target)).then(|| {
            format!("{} goes back to {target}, which is not the stable revision", task.id())
        })
    }

    /// Whether the spec has returned to the stable revision, from the one that the node has.
    pub(super) fn follows_a_revert(&self, fleet: &Fleet, task: &SyncTask) -> bool {
        let is_revert = || {
            let (plugin, node) =
                (task.changes()?, fleet.node_capabilities.get(&task.spec.node_name)?);
            let installed = node.status.as_ref()?.plugin(plugin).map(|it| &it.revision);
            let is_stable =
                task.revision() == fleet.releases[plugin].status.stable_revision.as_ref();
            let is_leaving_it = fleet.tasks.values().any(|it| {
                (it.changes(), &it.spec.node_name) == (Some(plugin), &task.spec.node_name)
                    && it.phase() == TaskPhase::Running
                    && it.revision() != task.revision()
            });
            Some(is_stable && task.is_rollback() && (installed != task.revision() || is_leaving_it))
        };
        is_revert() == Some(true)
    }
}

impl World {
    /// The release is deleted or leaves the node out. Or it has no stable revision, and the node's
    /// is aborted or has shown harm there.
    pub(super) fn may_remove(&self, fleet: &Fleet, task: &SyncTask) -> bool {
        let Some(release) = task.changes().and_then(|it| fleet.releases.get(it)) else {
            return false;
        };
        let (node, status) = (&task.spec.node_name, &release.status);
        let selector = release.spec.as_ref().ok().and_then(|spec| spec.node_selector.as_ref());
        let reported = fleet.node_capabilities.get(node).and_then(|it| it.status.as_ref());
        let installed = reported.and_then(|it| it.plugin(&release.name));
        let running = fleet
            .tasks
            .values()
            .filter(|it| it.spec.node_name == *node && it.claimed_at().is_some());
        let mut revisions =
            running.filter_map(SyncTask::revision).chain(installed.map(|it| &it.revision));
        let past = self.history.past_of(fleet, task);
        let is_aborted = revisions.any(|it| past.is_some_and(|past| past.aborted.contains(it)));
        let has_shown_harm = installed.is_some_and(|it| it.lapse.is_some())
            || reported.is_some_and(|it| it.liveness != Some(Liveness::Online))
            || status.ledger.as_ref().is_some_and(|it| {
                it.lost_nodes.contains(node) || it.evidence.iter().any(|it| it.node == *node)
            });
        release.metadata.deletion_timestamp.is_some()
            || selector.is_some_and(|it| !it.matches(&fleet.nodes[node].labels))
            || status.stable_revision.is_none() && (is_aborted || has_shown_harm)
    }

    /// For each stored write to a release.
    pub(super) fn check_verdicts(&mut self, old: &Release, new: &Release) {
        let (uid, now) = (new.metadata.uid.clone().unwrap_or_default(), self.now());
        let mut past = self.history.releases.remove(&uid).unwrap_or_default();
        if new.spec["version"] != old.spec["version"] {
            past.edited_at = now;
        }
        self.follow_controls(&mut past, &old.status, &new.status);
        if let Some(stable) = new
            .status
            .stable_revision
            .as_ref()
            .filter(|it| old.status.stable_revision.as_ref() != Some(it))
        {
            let is_return = past.is_good(stable) && old.status.revision.as_ref() != Some(stable);
            let objection = (!is_return).then(|| self.objection(&past, old, stable)).flatten();
            self.report("G9", objection.map(|it| format!("{stable} becomes stable, though {it}")));
            self.tally.count(if is_return {
                Situation::RollbackCommand
            } else {
                Situation::Promotion
            });
            past.stopped.extend(old.status.stable_revision.clone().filter(|_| is_return));
            past.promoted.insert(stable.clone());
        }
        let is_complete =
            new.status.ledger.as_ref().is_some_and(|it| it.steps.stage == Stage::Complete);
        let since = past.completed_at.filter(|_| new.status.revision == old.status.revision);
        past.completed_at = is_complete.then(|| since.unwrap_or(now));
        self.history.releases.insert(uid, past);
        self.report("G10", self.false_accusation(&old.status, &new.status));
    }

    fn follow_controls(
        &mut self,
        past: &mut Past,
        old: &PluginReleaseStatus,
        new: &PluginReleaseStatus,
    ) {
        let Some(revision) = &new.revision else { return };
        let answers = || new.controls.iter().filter(|it| it.accepted && !old.controls.contains(it));
        for answer in answers() {
            let named = RevisionName::from(refit_api::Controls::parse(&answer.value).0);
            match answer.control {
                refit_api::Control::Retry => past.forgive(&named),
                refit_api::Control::Promote => {}
                refit_api::Control::Abort | refit_api::Control::Rollback => {
                    past.stopped.insert(named.clone());
                    past.aborted.insert(named);
                }
            }
        }
        let trial = |status: &PluginReleaseStatus| status.ledger.as_ref().map(|it| it.trial);
        let is_new = new.revision != old.revision;
        let is_trial =
            trial(new) != Some(Trial::Unused) && (is_new || trial(old) == Some(Trial::Unused));
        if is_trial || is_new && (!past.stopped.contains(revision) || old.entry(revision).is_none())
        {
            past.forgive(revision);
        }
        if new.breaker.is_open() && new.stable_revision != new.revision {
            past.stopped.insert(revision.clone());
        }
        self.ensure(new.breaker.is_open() || !past.stopped.contains(revision), "G9", || {
            format!("{revision} was stopped, and is rolled out again with no retry")
        });
        self.tally.count_if(is_new && new.stable_revision == new.revision, Situation::RevertedSpec);
        self.tally.count_if(
            is_new && new.nodes.rolling_back > 0 && old.breaker.is_open(),
            Situation::RollbackUnderNewSpec,
        );
        self.tally.count_if(
            new.breaker != old.breaker
                && new.breaker.reason == Some(BreakerReason::BudgetExhausted),
            Situation::FullBudget,
        );
    }

    /// Why the revision must not become stable now. A node may fail while its answer is on the way,
    /// but not before there was a reason to ask it.
    fn objection(&self, past: &Past, old: &Release, revision: &RevisionName) -> Option<String> {
        let (plugin, status) = (old.metadata.name.as_deref()?, &old.status);
        let Some(completed_at) =
            past.completed_at.filter(|_| status.revision.as_ref() == Some(revision))
        else {
            return Some("it has not passed its steps".into());
        };
        let stable = status.stable_revision.as_ref().and_then(|it| status.entry(it));
        if past.stopped.contains(revision)
            || stable.is_some_and(|it| old.spec["version"] == it.version)
        {
            return Some("it was stopped, or the spec has gone back from it".into());
        }
        let asked_at = (completed_at + self.user.window).min(past.edited_at).max(completed_at);
        self.members().into_iter().find_map(|id| {
            let machine = &self.machines[id];
            let reported = self.api.records.get(&*machine.name)?.status.as_ref()?.plugin(plugin)?;
            machine
                .host
                .plugins
                .get(plugin)
                .filter(|it| it.revision.name == *revision && reported.revision == *revision)?;
            let unwell = [self.silent_since(id), machine.host.dead_since(plugin, self.now())];
            // A sidecar needs a moment to notice that a plugin has died.
            let since =
                unwell.into_iter().flatten().min().filter(|it| *it + NOTICING < asked_at)?;
            Some(format!("{} has been silent or unhealthy since {since:?}", machine.name))
        })
    }

    /// New evidence against a good version needs a cause outside Refit.
    fn false_accusation(
        &self,
        old: &PluginReleaseStatus,
        new: &PluginReleaseStatus,
    ) -> Option<String> {
        let version = &new.entry(new.revision.as_ref()?)?.version;
        let is_quiet = self.network.trouble == 0.0 && !self.history.were_all_disturbed;
        let known = old.ledger.as_ref().map_or(&[][..], |it| &it.evidence);
        let mut evidence =
            new.ledger.iter().flat_map(|it| &it.evidence).filter(|it| !known.contains(it));
        let accused = evidence.find(|it| {
            is_quiet
                && is_good(version)
                && !self.machines[self.machine_named(&it.node)].was_disturbed
        })?;
        let is_own = accused.reason.fault() != Fault::Platform;
        is_own.then(|| {
            format!(
                "{version} harms nothing, and is blamed for {} on {}",
                accused.reason, accused.node
            )
        })
    }

    /// Notes each plugin that really fails, once the leader's cache shows that within the window,
    /// and outside any other plugin's change.
    pub(super) fn note_visible_harm(&mut self) {
        let Some(fleet) = self.operator.view() else { return };
        for (node, capability) in &fleet.node_capabilities {
            let host = &self.machines[self.machine_named(node)].host;
            let Some(status) = &capability.status else { continue };
            for plugin in
                status.plugins.iter().filter(|it| host.is_failing(&it.name, self.agenda.now))
            {
                let (Some(release), Some(outcome), Some(lapse)) =
                    (fleet.releases.get(&plugin.name), status.outcome(&plugin.name), &plugin.lapse)
                else {
                    continue;
                };
                let started_at = release.status.ledger.as_ref().map(|it| it.attempt_started_at);
                let is_current = release.status.revision.as_ref() == Some(&plugin.revision);
                let in_time = outcome.finished_at..=outcome.finished_at + self.user.window;
                if in_time.contains(&lapse.at)
                    && lapse.during.is_none()
                    && (!is_current || started_at <= Some(lapse.at))
                    && release.status.entry(&plugin.revision).is_some()
                    && host.installed_by.get(&plugin.name) == Some(&outcome.task)
                {
                    let past = self
                        .history
                        .releases
                        .entry(release.metadata.uid.clone().unwrap_or_default());
                    past.or_default()
                        .visible_harm
                        .insert(outcome.task.clone(), plugin.revision.clone());
                }
            }
        }
    }

    /// Whether going back is up to Refit: the user has not said `Halt`, the revision is not one of
    /// the good ones, and the way to the stable one is not closed by its own breaker.
    fn must_leave(&self, release: &Release, revision: &RevisionName) -> Option<&Past> {
        let (past, status) =
            (self.history.releases.get(release.metadata.uid.as_ref()?)?, &release.status);
        let is_closed = status.breaker.is_open() && status.revision == status.stable_revision;
        let is_kept = release.spec["rollout"]["onFailure"] == "Halt" || past.is_good(revision);
        (!is_closed && !is_kept && release.metadata.deletion_timestamp.is_none()).then_some(past)
    }

    /// At rest, no host has a revision that has been seen to harm it.
    pub(super) fn lasting_harm(&self, plugin: &str, release: &Release) -> Option<String> {
        self.members().into_iter().find_map(|id| {
            let machine = &self.machines[id];
            let revision = &machine.host.plugins.get(plugin)?.revision;
            let past = self.must_leave(release, &revision.name)?;
            past.visible_harm.get(machine.host.installed_by.get(plugin)?)?;
            Some(format!("{} keeps {plugin} {}, which harms it", machine.name, revision.version))
        })
    }

    pub(crate) fn is_blocked_at_once(&self, id: Id) -> bool {
        let host = &self.machines[id].host;
        host.plugins.keys().any(|plugin| host.blocks_at_once(plugin))
    }

    /// A node that a plugin has cut off in mid-task may be out of reach, but its rollback is stored.
    pub(crate) fn check_blocked_nodes(&mut self) {
        let forgotten = |id: Id, (plugin, release): (&String, &std::rc::Rc<Release>)| {
            let (machine, status) = (&self.machines[id], &release.status);
            let install = machine
                .host
                .installed_by
                .get(&**plugin)
                .filter(|_| machine.host.blocks_at_once(plugin))?;
            let install = self
                .api
                .tasks
                .get(&**install)
                .filter(|it| it.spec.disruption != refit_api::Disruption::Reboot)?;
            self.must_leave(release, install.revision()?)?;
            status
                .entry(install.revision()?)
                .filter(|_| !is_written_off(status, install.spec.attempt.serial))?;
            self.api.records.get(&*machine.name)?.status.as_ref()?;
            let mut tasks = self.api.tasks.values().filter(|it| it.spec.node_name == machine.name);
            let is_told = tasks.any(|it| {
                it.changes() == install.changes()
                    && it.spec.sequence > install.spec.sequence
                    && it.revision() != install.revision()
            });
            (!is_told).then(|| {
                format!("{plugin} has cut {} off, and no rollback is stored", machine.name)
            })
        };
        let mut pairs = self
            .members()
            .into_iter()
            .flat_map(|id| self.api.releases.iter().map(move |it| (id, it)));
        let found = pairs.find_map(|(id, release)| forgotten(id, release));
        self.report("G10", found);
    }
}

const NOTICING: Time = Time::from_secs(2);

impl Past {
    /// A user has asked for the revision again, knowing what it did.
    fn forgive(&mut self, revision: &RevisionName) {
        self.stopped.remove(revision);
        self.aborted.remove(revision);
        self.visible_harm.retain(|_, harmful| harmful != revision);
    }
}
