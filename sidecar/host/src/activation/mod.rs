//! Takes a journaled change forwards or back, with all that has to run for it: hooks, units,
//! restarts and the reboot. A live sidecar, its successor and the rescue all go through here.

mod boot;
mod hook;
mod label;
mod mark;
mod pending;
mod restart;

use std::io;

pub(crate) use hook::HookKind;
pub(crate) use mark::Outcome;
use mark::{Before, Mark};
pub(crate) use pending::Activation;

use crate::{
    Changes, Failure,
    rescue::timer,
    resource::{Phase, Trigger},
    state::paths,
    transaction,
};

impl Activation {
    /// Arms the rescue, and changes the host. It must not be dropped before its end.
    pub(crate) async fn apply(&self) -> Result<(), Failure> {
        self.arm().await?;
        self.retire(self.old.as_deref(), self.record()).await?;
        self.on_disk(|it| it.journal.run_phase(Phase::Apply, &it.site, &it.plugin)).await?;
        label::label_new_paths(&self.site, &self.journal).await
    }

    pub(crate) async fn run_hooks(&self) -> Result<(), Failure> {
        let Self { site, plugin, .. } = self;
        if !self.journal.effects.runs_hooks {
            return Ok(());
        }
        if let Some(new) = self.record() {
            HookKind::Validate.run(site, plugin, new).await?;
        }
        self.mark(Mark::Hooked, Before::default())?;
        match (self.record().filter(|new| new.content.hooks.after_apply.is_some()), &self.old) {
            (Some(new), _) => HookKind::AfterApply.run(site, plugin, new).await?,
            // The old revision's hook runs, so that it can react to the removal of its files.
            (None, Some(old)) => HookKind::AfterApply.run_regardless(site, plugin, old).await,
            (None, None) => {}
        }
        Ok(())
    }

    /// Applies the steps that follow the hooks. The future must not be dropped before its end.
    pub(crate) async fn apply_after_hooks(&self) -> Result<(), Failure> {
        Ok(self.on_disk(|it| it.journal.run_phase(Phase::AfterHooks, &it.site, &it.plugin)).await?)
    }

    /// Makes the restarts due. From here on the change outlives the sidecar.
    /// `is_unhealthy`: the plugin's own units are to restart even if nothing changed.
    pub(crate) async fn schedule(&self, is_unhealthy: bool) -> Result<(), Failure> {
        if !self.involves_systemd() {
            return Ok(());
        }
        self.reload().await?;
        if self.journal.effects.runs_hooks {
            // Restart the rescue's timer, so that the hooks' time does not count against the
            // deadline.
            self.arm().await?;
        }
        let restarts_own = self.journal.effects.restarts_own || is_unhealthy;
        let own = self.units(self.record().filter(|_| restarts_own));
        let before = self.observe([own, self.others_to_restart().await?].concat()).await?;
        Ok(self.mark(Mark::Started, before)?)
    }

    pub(crate) fn can_resume(&self) -> bool {
        matches!(self.read(Mark::Started), Ok(Some(_)))
    }

    /// Carries out those of the restarts, and the reboot, that are still due.
    pub(crate) async fn start(&self) -> Result<(), Failure> {
        let Some(before) = self.read(Mark::Started)? else { return Ok(()) };
        self.bring_up(self.record(), &before, self.reboots()).await
    }

    pub(crate) async fn commit(&self) -> Result<(), Failure> {
        self.on_disk(|it| it.journal.commit(&it.site, &it.plugin)).await?;
        self.disarm().await;
        Ok(())
    }

    /// Puts the old state back, which is all that can fail. [`Self::settle_undo`] must follow.
    pub(crate) async fn undo(&self) -> io::Result<()> {
        tracing::info!(plugin = %self.plugin, "undoing a change");
        self.condemn()?;
        self.warn(self.retire(self.record(), self.old.as_deref()).await);
        self.on_disk(|it| it.journal.run_phase(Phase::Undo, &it.site, &it.plugin)).await
    }

    /// Gets the old state running, and forgets the change. If the change has rebooted the node,
    /// this reboots it again.
    pub(crate) async fn settle_undo(&self) -> io::Result<()> {
        self.warn(self.catch_up().await);
        self.on_disk(|it| transaction::discard(&it.site, &it.plugin)).await?;
        self.disarm().await;
        Ok(())
    }

    /// Leaves a task's result for a sidecar that was not there to see it.
    pub(crate) fn save_outcome(&self, result: Result<Changes, Failure>) {
        if self.journal.trigger == Trigger::Task {
            let revision = self.record().map(|record| record.current.name.clone());
            let kept = Outcome { revision, result }.keep(&self.site.state, &self.plugin);
            self.warn(kept.map_err(Into::into));
        }
    }

    /// Marks the change as failed, so that no sidecar resumes it.
    fn condemn(&self) -> io::Result<()> {
        let root = &self.site.state.root;
        if self.can_resume() {
            root.rename(&self.path(Mark::Started), &self.path(Mark::Condemned))?;
            root.sync(&paths::folder(&self.plugin))?;
        }
        Ok(())
    }

    /// Repeats for the old state whatever had been run for the new.
    async fn catch_up(&self) -> Result<(), Failure> {
        let (old, mut undone) = (self.old.as_deref(), self.read(Mark::Undone)?);
        if undone.is_none() && self.read(Mark::Hooked)?.is_some() {
            let mut records = old.into_iter().chain(self.record());
            if let Some(record) = records.find(|it| it.content.hooks.after_apply.is_some()) {
                HookKind::AfterApply.run_regardless(&self.site, &self.plugin, record).await;
            }
        }
        if !self.involves_systemd() {
            return Ok(());
        }
        self.warn(self.reload().await);
        let Some(started) = self.read(Mark::Condemned)? else {
            return self.bring_up(old, &Before::default(), false).await;
        };
        if undone.is_none() {
            let own = self.units(old.filter(|_| self.journal.effects.restarts_own));
            let mut others = self.journal.effects.restart.clone();
            others.retain(|unit| started.units.contains_key(unit));
            let before = self.observe([own, others].concat()).await?;
            if let Err(error) = self.mark(Mark::Undone, before.clone()) {
                // Without the mark, every start would reboot again, so skip the reboot.
                return self.bring_up(old, &before, false).await.and(Err(error.into()));
            }
            undone = Some(before);
        }
        let before = undone.unwrap_or_default();
        self.bring_up(old, &before, self.reboots() && before.boot != started.boot).await
    }

    async fn arm(&self) -> Result<(), Failure> {
        match self.record().or(self.old.as_deref()).filter(|_| self.needs_rescue()) {
            Some(record) => {
                let fresh = self
                    .journal
                    .footprints()
                    .filter(|it| it.is_new && it.path.contains("/systemd/"));
                let fresh = fresh.map(|it| it.path.into()).collect();
                timer::arm(&self.site, &record.content.health, self.reboots(), fresh).await
            }
            None => Ok(()),
        }
    }

    async fn disarm(&self) {
        if self.needs_rescue() {
            timer::disarm(&self.site).await;
        }
    }

    fn needs_rescue(&self) -> bool {
        self.journal.effects.is_risky && self.site.has_systemd()
    }
}
