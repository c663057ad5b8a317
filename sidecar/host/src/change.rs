//! One change from start to end: the transaction, with its activation and the health wait inside it.

use refit_api::{Health, PluginName, Reason};
use tokio_util::sync::CancellationToken;

use crate::{
    Changes, Failure, Installed,
    activation::{Activation, HookKind},
    drift::schedule::Schedule,
    health::{Monitor, MonitorSpec},
    resource::Trigger,
    site::blocking,
    state::paths,
    supervisor::{Supervisor, interrupted},
    transaction::{Goal, Transaction},
};

impl Supervisor {
    /// The change stands only if it is committed before `cancel` fires. The caller holds the turn.
    pub(crate) async fn change(
        &self,
        plugin: &PluginName,
        goal: Goal,
        cancel: Option<&CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.unless_cancelled(cancel, async {}).await?;
        self.undo(plugin).await?;
        let trigger = goal.trigger();
        let failure = match self.attempt(plugin, goal, cancel).await {
            Ok(changes) => return Ok(changes),
            Err(failure) => failure,
        };
        if trigger == Trigger::Repair {
            // Report it now, since the undo restarts the monitor, which knows nothing of drift.
            self.report_unrepaired(plugin, &failure);
        }
        self.give_up(plugin, failure).await
    }

    async fn attempt(
        &self,
        plugin: &PluginName,
        goal: Goal,
        cancel: Option<&CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.unless_cancelled(cancel, self.before_removal(plugin, &goal)).await??;
        let (site, name) = (self.site.clone(), plugin.clone());
        let begin = move || {
            let transaction = Transaction::begin(&site, &name, goal)?;
            transaction.stage(&site, &name)?;
            Ok::<_, Failure>(Activation::new(&site, &name, transaction.journal)?)
        };
        let change = blocking(begin).await?;
        if self.is_intact(plugin, &change, cancel).await? {
            change.commit().await?;
            self.forget_drift(plugin, &change);
            self.monitors.lock().get(plugin).inspect(|monitor| monitor.forget_lapse());
            return Ok(change.changes().await);
        }
        self.unless_cancelled(cancel, async {}).await?;
        let effects = &change.journal.effects;
        let is_repair = change.journal.trigger == Trigger::Repair;
        if is_repair && !effects.restarts_own && !effects.runs_hooks && self.ask(plugin).is_some() {
            change.apply().await?;
            change.apply_after_hooks().await?;
            change.commit().await?;
            return Ok(change.changes().await);
        }
        let was_healthy =
            self.statuses.monitored(plugin).is_none_or(|it| it.health != Health::Unhealthy);
        self.stop(plugin).await;
        change.apply().await?;
        self.unless_cancelled(cancel, change.run_hooks()).await??;
        change.apply_after_hooks().await?;
        change.schedule(!was_healthy && !is_repair).await?;
        self.finish(plugin, &change, cancel).await
    }

    /// From the restarts to the commit. After an error, none of the new revision's children runs.
    pub(crate) async fn finish(
        &self,
        plugin: &PluginName,
        change: &Activation,
        cancel: Option<&CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.unless_cancelled(cancel, change.start()).await??;
        let journal = &change.journal;
        let (spec, record) = match (change.record(), change.old.as_deref()) {
            (Some(new), _) => (MonitorSpec::new(&self.site, plugin, new), new),
            (None, Some(old)) => {
                (MonitorSpec::after_removal(&self.site, plugin, old, &journal.effects.restart), old)
            }
            (None, None) => return change.commit().await.map(|()| Changes::new()),
        };
        let is_on_trial = match journal.trigger {
            Trigger::Task if change.record().is_some() => true,
            Trigger::Task | Trigger::Repair => !journal.effects.restart.is_empty(),
            Trigger::Revert => false,
        };
        let installed = Installed::new(record, spec.first_health(None));
        let (monitor, verdict) = Monitor::start(spec, installed);
        let outcome = async {
            if is_on_trial {
                self.unless_cancelled(cancel, verdict).await?.map_err(|_| interrupted())??;
            }
            change.check_effect().await?;
            change.commit().await
        };
        if let Err(failure) = outcome.await {
            monitor.stop().await;
            return Err(failure);
        }
        self.forget_drift(plugin, change);
        if change.record().is_some() {
            self.adopt(plugin, monitor);
        } else {
            self.statuses.show(plugin, None);
        }
        Ok(change.changes().await)
    }

    /// Runs the `beforeRemove` hook. That comes before the plan, since the hook may change files.
    async fn before_removal(&self, plugin: &PluginName, goal: &Goal) -> Result<(), Failure> {
        let (Goal::Remove | Goal::Revert(None)) = goal else { return Ok(()) };
        let name = plugin.clone();
        let Some(record) = self.on_disk(move |site| site.state.record(&name)).await? else {
            return Ok(());
        };
        if goal.trigger() == Trigger::Revert {
            HookKind::BeforeRemove.run_regardless(&self.site, plugin, &record).await;
            return Ok(());
        }
        // `Denied` would make the operator skip this node, although the files are still there.
        let result = HookKind::BeforeRemove.run(&self.site, plugin, &record).await;
        result.map_err(|failure| Failure { reason: Reason::HookFailed, ..failure })
    }

    /// Whether the revision is there, intact and healthy, so that its services can run on.
    async fn is_intact(
        &self,
        plugin: &PluginName,
        change: &Activation,
        cancel: Option<&CancellationToken>,
    ) -> Result<bool, Failure> {
        let now = self.statuses.monitored(plugin).filter(|now| now.health == Health::Healthy);
        let is_there = change.record().zip(now).is_some_and(|(record, now)| {
            (&record.current, record.variant, &record.labels)
                == (&now.revision, now.variant, &now.labels)
        });
        match (is_there && !change.journal.has_steps()).then(|| self.ask(plugin)).flatten() {
            Some(verdict) => Ok(self.unless_cancelled(cancel, verdict).await? == Ok(Ok(()))),
            None => Ok(false),
        }
    }

    /// Any change but a repair ends the plugin's history of drift.
    fn forget_drift(&self, plugin: &PluginName, change: &Activation) {
        if change.journal.trigger != Trigger::Repair {
            let mut schedules = self.schedules.lock();
            schedules.remove(plugin);
            schedules.extend(change.record().map(|record| (plugin.clone(), Schedule::new(record))));
            for name in [paths::BACKOFF, paths::LOST_AT_BOOT] {
                let _harmless = self.site.state.root.remove_file(&paths::file(plugin, name));
            }
            self.statuses.forget_drift(plugin);
        }
    }
}
