//! The plugins that run on a host, and the lock under which they are changed.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use refit_api::{PluginName, Reason};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Failure, Installed,
    drift::schedule::Schedule,
    health::{Monitor, MonitorSpec, Statuses, Verdict},
    site::{Site, blocking},
};

pub(crate) struct Supervisor {
    pub(crate) site: Arc<Site>,
    pub(crate) statuses: Arc<Statuses>,
    pub(crate) monitors: Mutex<BTreeMap<PluginName, Monitor>>,
    pub(crate) schedules: Mutex<BTreeMap<PluginName, Schedule>>,
    /// The lock that is held by whoever changes or verifies the host. Comments call it "the turn".
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
    pub(crate) kept_off: watch::Sender<Vec<PluginName>>,
    pub(crate) closing: CancellationToken,
    /// Cancels the change that is resumed at the start.
    pub(crate) revoked: CancellationToken,
}

impl Supervisor {
    pub(crate) fn new(site: Site) -> Self {
        Self {
            site: Arc::new(site),
            statuses: Arc::default(),
            monitors: Mutex::default(),
            schedules: Mutex::default(),
            turn: Arc::default(),
            kept_off: watch::Sender::default(),
            closing: CancellationToken::new(),
            revoked: CancellationToken::new(),
        }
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

    /// Starts the committed revision's children and checks, unless they are running.
    pub(crate) async fn run(&self, plugin: &PluginName) {
        if self.monitors.lock().contains_key(plugin) || self.closing.is_cancelled() {
            return;
        }
        let name = plugin.clone();
        let Ok(Some(record)) = self.on_disk(move |site| site.state.record(&name)).await else {
            return;
        };
        let (spec, before) =
            (MonitorSpec::new(&self.site, plugin, &record), self.statuses.monitored(plugin));
        let health = spec.first_health(before.as_ref().map(|before| before.health));
        let lapse = before.and_then(|before| before.lapse);
        let installed = Installed { lapse, ..Installed::new(&record, health) };
        self.schedules.lock().entry(plugin.clone()).or_insert_with(|| Schedule::new(&record));
        self.adopt(plugin, Monitor::start(spec, installed).0);
    }

    pub(crate) fn report_unrepaired(&self, plugin: &PluginName, failure: &Failure) {
        if !self.closing.is_cancelled() {
            self.statuses
                .report_problem(plugin, format!("drift is not repaired: {failure}").into());
        }
    }

    pub(crate) fn adopt(&self, plugin: &PluginName, monitor: Monitor) {
        let mut monitors = self.monitors.lock();
        monitor.publish(&self.statuses);
        monitors.insert(plugin.clone(), monitor);
    }

    pub(crate) async fn stop(&self, plugin: &PluginName) {
        let monitor = self.monitors.lock().remove(plugin);
        if let Some(monitor) = monitor {
            monitor.stop().await;
        }
    }

    pub(crate) async fn unless_cancelled<T>(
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
