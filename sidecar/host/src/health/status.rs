//! What is shown of each plugin: its monitor's view, with what is known of drift laid over it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use refit_api::{Health, Labels, Message, PluginName, RevisionRef};
use tokio::sync::watch;

use crate::record::Record;

pub type Plugins = BTreeMap<PluginName, Installed>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub revision: RevisionRef,
    pub variant: Option<u32>,
    pub labels: Labels,
    /// Unknown from a start of the services until the first verdict.
    pub health: Health,
    /// The latest loss of health since the install or the sidecar's start, even if health is back.
    /// While the plugin is unhealthy, this says why.
    pub lapse: Option<Lapse>,
    /// The latest time since then that the host differed from the revision, and what was done.
    pub drift: Option<Lapse>,
}

impl Installed {
    pub(crate) fn new(record: &Record, health: Health) -> Self {
        let (revision, variant) = (record.current.clone(), record.variant);
        Self { revision, variant, labels: record.labels.clone(), health, lapse: None, drift: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lapse {
    /// Never repeats within a process, so a new number is a new lapse.
    pub serial: u64,
    pub message: Message,
}

impl Lapse {
    pub(crate) fn new(message: Message) -> Self {
        use std::sync::atomic::{AtomicU64, Ordering};
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { serial: NEXT.fetch_add(1, Ordering::Relaxed), message }
    }
}

#[derive(Default)]
pub(crate) struct Statuses {
    pub(crate) shown: watch::Sender<Plugins>,
    entries: Mutex<BTreeMap<PluginName, Entry>>,
}

#[derive(Default)]
struct Entry {
    monitored: Option<Installed>,
    drift: Option<Lapse>,
    /// The last drift that was not repaired, and whether it is still there.
    problem: Option<(Lapse, bool)>,
}

impl Statuses {
    pub(crate) fn get(&self, plugin: &PluginName) -> Option<Installed> {
        self.shown.borrow().get(plugin).cloned()
    }

    /// As [`Self::get`], but regardless of drift.
    pub(crate) fn monitored(&self, plugin: &PluginName) -> Option<Installed> {
        self.entries.lock().get(plugin)?.monitored.clone()
    }

    pub(crate) fn show(&self, plugin: &PluginName, installed: Option<Installed>) {
        self.update(plugin, |entry| entry.monitored = installed);
    }

    pub(crate) fn note_repair(&self, plugin: &PluginName, message: Message) {
        self.update(plugin, |entry| entry.drift = Some(Lapse::new(message)));
    }

    /// The plugin is unhealthy until the problem is withdrawn.
    pub(crate) fn report_problem(&self, plugin: &PluginName, message: Message) {
        self.update(plugin, |entry| {
            if !matches!(&entry.problem, Some((last, true)) if last.message == message) {
                entry.drift = Some(Lapse::new(message));
                entry.problem = entry.drift.clone().map(|lapse| (lapse, true));
            }
        });
    }

    pub(crate) fn clear_problem(&self, plugin: &PluginName) {
        self.update(plugin, |entry| entry.problem.iter_mut().for_each(|it| it.1 = false));
    }

    /// An install starts afresh.
    pub(crate) fn forget_drift(&self, plugin: &PluginName) {
        self.update(plugin, |entry| (entry.drift, entry.problem) = (None, None));
    }

    fn update(&self, plugin: &PluginName, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries.lock();
        let mut entry = entries.remove(plugin).unwrap_or_default();
        change(&mut entry);
        let now = entry.view();
        if now.is_some() {
            entries.insert(plugin.clone(), entry);
        }
        self.shown.send_if_modified(|plugins| {
            let before = match now.clone() {
                Some(now) => plugins.insert(plugin.clone(), now),
                None => plugins.remove(plugin),
            };
            before != now
        });
    }
}

impl Entry {
    fn view(&self) -> Option<Installed> {
        let mut installed = Installed { drift: self.drift.clone(), ..self.monitored.clone()? };
        if let Some((problem, lasts)) = &self.problem {
            if *lasts || installed.lapse.as_ref().is_none_or(|it| it.serial < problem.serial) {
                installed.lapse = Some(problem.clone());
            }
            if *lasts {
                installed.health = Health::Unhealthy;
            }
        }
        Some(installed)
    }
}
