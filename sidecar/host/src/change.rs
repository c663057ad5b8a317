//! One change from start to end: the transaction, with its activation and the health wait inside it.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use refit_api::{Health, PluginName, Reason};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Changes, Failure, Installed,
    activation::{Activation, Moment},
    drift::Vigil,
    health::{Monitor, Regimen, Roster, Verdict},
    site::{Site, blocking},
    state::backoff_path,
    transaction::{Goal, Motive, Transaction},
};

/// The plugins that run on a host, and the only thing that changes them.
pub(crate) struct Keeper {
    pub(crate) site: Arc<Site>,
    pub(crate) roster: Arc<Roster>,
    pub(crate) monitors: Mutex<BTreeMap<PluginName, Monitor>>,
    pub(crate) vigils: Mutex<BTreeMap<PluginName, Vigil>>,
    /// Held by whoever changes or verifies the host.
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
    pub(crate) kept_off: watch::Sender<Vec<PluginName>>,
    pub(crate) closing: CancellationToken,
    /// Calls off the change that is resumed at the start.
    pub(crate) revoked: CancellationToken,
}

impl Keeper {
    pub(crate) fn new(site: Site) -> Self {
        Self {
            site: Arc::new(site),
            roster: Arc::default(),
            monitors: Mutex::default(),
            vigils: Mutex::default(),
            turn: Arc::default(),
            kept_off: watch::Sender::default(),
            closing: CancellationToken::new(),
            revoked: CancellationToken::new(),
        }
    }

    /// The change stands only if it is committed before `cancel` fires. The caller holds the turn.
    pub(crate) async fn change(
        &self,
        plugin: &PluginName,
        goal: Goal,
        cancel: Option<&CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.unless_called_off(cancel, async {}).await?;
        self.undo(plugin).await?;
        let motive = goal.motive();
        let failure = match self.attempt(plugin, goal, cancel).await {
            Ok(changes) => return Ok(changes),
            Err(failure) => failure,
        };
        if motive == Motive::Repair {
            // Before the undo starts the monitor, which knows nothing of drift.
            self.complain(plugin, &failure);
        }
        self.give_up(plugin, failure).await
    }

    pub(crate) fn ask(&self, plugin: &PluginName) -> Option<Verdict> {
        self.monitors.lock().get(plugin).map(Monitor::ask)
    }

    pub(crate) async fn close(&self) {
        self.closing.cancel();
        let _turn = self.turn.lock().await;
        let monitors = std::mem::take(&mut *self.monitors.lock());
        join_all(monitors.into_values().map(Monitor::stop)).await;
    }

    async fn attempt(
        &self,
        plugin: &PluginName,
        goal: Goal,
        cancel: Option<&CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.unless_called_off(cancel, self.before_removal(plugin, &goal)).await??;
        let (site, name) = (self.site.clone(), plugin.clone());
        let begin = move || {
            let transaction = Transaction::begin(&site, &name, goal)?;
            transaction.stage(&site)?;
            Ok::<_, Failure>(Activation::new(&site, &name, transaction.journal)?)
        };
        let change = blocking(begin).await?;
        if self.is_already_so(plugin, &change, cancel).await? {
            change.commit().await?;
            self.start_afresh(plugin, &change);
            self.monitors.lock().get(plugin).inspect(|monitor| monitor.forget_lapse());
            return Ok(change.changes());
        }
        self.unless_called_off(cancel, async {}).await?;
        let effects = &change.journal.effects;
        let is_repair = change.journal.motive == Motive::Repair;
        if is_repair && !effects.restarts_own && !effects.runs_hooks && self.ask(plugin).is_some() {
            change.apply().await?;
            change.commit().await?;
            return Ok(change.changes());
        }
        let was_healthy =
            self.roster.monitored(plugin).is_none_or(|it| it.health != Health::Unhealthy);
        self.stop(plugin).await;
        change.apply().await?;
        self.unless_called_off(cancel, change.run_hooks()).await??;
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
        self.unless_called_off(cancel, change.start()).await??;
        let journal = &change.journal;
        let (regimen, record) = match (change.record(), change.old.as_deref()) {
            (Some(new), _) => (Regimen::new(&self.site, plugin, new), new),
            (None, Some(old)) => {
                (Regimen::after_removal(&self.site, plugin, old, &journal.effects.restart), old)
            }
            (None, None) => return change.commit().await.map(|()| Changes::new()),
        };
        let is_on_trial = match journal.motive {
            Motive::Task if change.record().is_some() => true,
            Motive::Task | Motive::Repair => !journal.effects.restart.is_empty(),
            Motive::Revert => false,
        };
        let installed = Installed::new(record, regimen.first_health(None));
        let (monitor, verdict) = Monitor::start(regimen, installed);
        let outcome = async {
            if is_on_trial {
                self.unless_called_off(cancel, verdict).await?.map_err(|_| interrupted())??;
            }
            change.commit().await
        };
        if let Err(failure) = outcome.await {
            monitor.stop().await;
            return Err(failure);
        }
        self.start_afresh(plugin, change);
        if change.record().is_some() {
            self.adopt(plugin, monitor);
        } else {
            self.roster.show(plugin, None);
        }
        Ok(change.changes())
    }

    /// It runs before the change is planned, since it may change the files itself.
    async fn before_removal(&self, plugin: &PluginName, goal: &Goal) -> Result<(), Failure> {
        let (Goal::Remove | Goal::Revert(None)) = goal else { return Ok(()) };
        let name = plugin.clone();
        let Some(record) = self.on_disk(move |site| site.state.record(&name)).await? else {
            return Ok(());
        };
        if goal.motive() == Motive::Revert {
            Moment::BeforeRemove.run_regardless(&self.site, plugin, &record).await;
            return Ok(());
        }
        // A removal cannot be skipped as denied: the files are still there.
        let result = Moment::BeforeRemove.run(&self.site, plugin, &record).await;
        result.map_err(|failure| Failure { reason: Reason::HookFailed, ..failure })
    }

    /// Whether the revision is there, intact and healthy, so that its services can run on.
    async fn is_already_so(
        &self,
        plugin: &PluginName,
        change: &Activation,
        cancel: Option<&CancellationToken>,
    ) -> Result<bool, Failure> {
        let now = self.roster.monitored(plugin).filter(|now| now.health == Health::Healthy);
        let is_there = change.record().zip(now).is_some_and(|(record, now)| {
            (&record.current, record.variant) == (&now.revision, now.variant)
        });
        match (is_there && !change.journal.has_steps()).then(|| self.ask(plugin)).flatten() {
            Some(verdict) => Ok(self.unless_called_off(cancel, verdict).await? == Ok(Ok(()))),
            None => Ok(false),
        }
    }

    /// Any change but a repair ends the plugin's history of drift.
    fn start_afresh(&self, plugin: &PluginName, change: &Activation) {
        if change.journal.motive != Motive::Repair {
            let mut vigils = self.vigils.lock();
            vigils.remove(plugin);
            vigils.extend(change.record().map(|record| (plugin.clone(), Vigil::new(record))));
            let _harmless = self.site.state.root.remove_file(&backoff_path(plugin));
            self.roster.forget_drift(plugin);
        }
    }

    pub(crate) fn adopt(&self, plugin: &PluginName, monitor: Monitor) {
        let mut monitors = self.monitors.lock();
        monitor.publish(&self.roster);
        monitors.insert(plugin.clone(), monitor);
    }

    async fn stop(&self, plugin: &PluginName) {
        let monitor = self.monitors.lock().remove(plugin);
        if let Some(monitor) = monitor {
            monitor.stop().await;
        }
    }

    async fn unless_called_off<T>(
        &self,
        cancel: Option<&CancellationToken>,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let never = CancellationToken::new();
        tokio::select! {
            biased;
            () = cancel.unwrap_or(&never).cancelled() => {
                Err(Failure::new(Reason::Revoked, "the install was revoked, and is undone"))
            }
            () = self.closing.cancelled() => Err(interrupted()),
            result = work => Ok(result),
        }
    }

    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Site) -> T + Send + 'static,
    ) -> T {
        let site = self.site.clone();
        blocking(move || work(&site)).await
    }
}

pub(crate) fn interrupted() -> Failure {
    Failure::new(Reason::Interrupted, "the sidecar is stopping")
}
