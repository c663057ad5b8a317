//! A model of a host, whose changes are atomic. A plugin's version says how it behaves.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Health, PluginName, Reason, RevisionName, RevisionRef, TaskName};
use refit_tasks::{Applied, Failure, Installed, OnHost};

use crate::agenda::Time;

/// Fails its health checks, and is undone.
const BROKEN: &str = "broken";
/// Installs, and dies a little later.
const DYING: &str = "dying";
/// Installs, and blocks the sidecar's path to the API server.
const BLOCKING: &str = "blocking";
/// Its download fails.
const MISSING: &str = "missing";
/// Its download is not what its digest says.
const TAMPERED: &str = "tampered";

/// How bad versions start, each as often as it should be picked.
pub(crate) const BAD_KINDS: &[&str] =
    &[BROKEN, BROKEN, DYING, DYING, BLOCKING, BLOCKING, MISSING, TAMPERED];

#[derive(Default)]
pub(crate) struct Host {
    pub(crate) plugins: OnHost,
    /// The tasks that have changed which revision it has.
    pub(crate) done: BTreeSet<TaskName>,
    /// The task that put each plugin there.
    pub(crate) installed_by: BTreeMap<PluginName, TaskName>,
    pub(crate) disk_full_until: Time,
    /// What each plugin would be reverted to.
    kept: BTreeMap<PluginName, RevisionRef>,
    lapses: u64,
}

pub(super) fn download(revision: &RevisionRef, is_origin_fixed: bool) -> Result<(), Failure> {
    match &revision.version {
        it if it.starts_with(TAMPERED) => Err(Failure::new(Reason::DigestMismatch, "other bytes")),
        it if it.starts_with(MISSING) && !is_origin_fixed => {
            Err(Failure::new(Reason::FetchFailed, "404"))
        }
        _ => Ok(()),
    }
}

impl Host {
    pub(super) fn blocks_api(&self) -> bool {
        self.plugins.values().any(|it| it.revision.version.starts_with(BLOCKING))
    }

    pub(super) fn install(
        &mut self,
        (task, plugin): (TaskName, PluginName),
        revision: RevisionRef,
        keep: Option<RevisionName>,
        now: Time,
    ) -> Applied {
        if now < self.disk_full_until {
            return Err(Failure::new(Reason::WriteFailed, "the disk is full"));
        }
        if revision.version.starts_with(BROKEN) {
            return Err(Failure::new(Reason::Unhealthy, "its checks fail"));
        }
        let name = revision.name.clone();
        let previous = self.put(&plugin, revision);
        self.done.extend(previous.as_ref().is_none_or(|it| it.name != name).then(|| task.clone()));
        let stable = self.kept.remove(&plugin).filter(|kept| Some(&kept.name) == keep.as_ref());
        self.kept.extend(stable.or(previous).map(|kept| (plugin.clone(), kept)));
        self.installed_by.insert(plugin, task);
        Ok(Vec::new())
    }

    pub(super) fn remove(&mut self, task: TaskName, plugin: &PluginName) -> Applied {
        self.done.extend(self.plugins.remove(plugin).map(|_| task));
        self.kept.remove(plugin);
        self.installed_by.remove(plugin);
        Ok(Vec::new())
    }

    pub(super) fn revert(&mut self, plugin: &PluginName) {
        self.plugins.remove(plugin);
        self.installed_by.remove(plugin);
        if let Some(kept) = self.kept.remove(plugin) {
            self.put(plugin, kept);
        }
    }

    fn put(&mut self, plugin: &PluginName, revision: RevisionRef) -> Option<RevisionRef> {
        let health = Health::Healthy;
        let installed = Installed { revision, variant: None, health, lapse: None, drift: None };
        Some(self.plugins.insert(plugin.clone(), installed)?.revision)
    }

    /// What a new sidecar knows.
    pub(super) fn forget_health(&mut self) {
        for installed in self.plugins.values_mut() {
            (installed.health, installed.lapse) = (Health::Unknown, None);
        }
    }

    pub(super) fn check_health(&mut self) {
        for installed in self.plugins.values_mut() {
            if !installed.revision.version.starts_with(DYING) {
                installed.health = Health::Healthy;
            } else if installed.health != Health::Unhealthy {
                self.lapses += 1;
                installed.health = Health::Unhealthy;
                installed.lapse = Some((self.lapses, "it exited".into()));
            }
        }
    }
}
