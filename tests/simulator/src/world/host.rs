//! A model of a host, whose changes are atomic. A plugin's version says how it behaves, which
//! the planner has no way to read.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use refit_api::{Health, PluginName, Reason, RevisionName, RevisionRef, TaskName};
use refit_tasks::{Applied, Failure, Installed, OnHost};

use super::agenda::Time;

/// Fails its health checks, and is undone.
const BROKEN: &str = "broken";
/// Installs, and dies a little later.
const DYING: &str = "dying";
/// Installs, and a little later begins to crash again and again.
const CRASHING: &str = "crashing";
/// Installs, and blocks the sidecar's path to the API server.
const BLOCKING: &str = "blocking";
/// Installs, and blocks that path a little later.
const FADING: &str = "fading";
/// Its download fails.
const MISSING: &str = "missing";
/// Its download is not what its digest says.
const TAMPERED: &str = "tampered";

/// How bad versions start, each as often as it should be picked.
pub(crate) const BAD_KINDS: &[&str] =
    &[BROKEN, BROKEN, DYING, DYING, CRASHING, BLOCKING, BLOCKING, FADING, MISSING, TAMPERED];
/// A crashing plugin is up for the second half of this.
pub(crate) const CRASH_PERIOD: Duration = Duration::from_secs(12);

/// Whether nothing is wrong with the version, in truth.
pub(crate) fn is_good(version: &str) -> bool {
    !BAD_KINDS.iter().any(|kind| version.starts_with(kind))
}

pub(crate) fn cuts_off(version: &str) -> bool {
    [BLOCKING, FADING].iter().any(|kind| version.starts_with(kind))
}

#[derive(Default)]
pub(crate) struct Host {
    pub(crate) plugins: OnHost,
    /// The tasks that have changed which revision it has.
    pub(crate) done: BTreeSet<TaskName>,
    /// The task that put each plugin there.
    pub(crate) installed_by: BTreeMap<PluginName, TaskName>,
    pub(crate) disk_full_until: Time,
    /// What each plugin would be reverted to.
    kept: BTreeMap<PluginName, (RevisionRef, Option<u32>)>,
    /// When each plugin begins to do its harm, if it is of a kind that does so later.
    harm_from: BTreeMap<PluginName, Time>,
    /// Until when each plugin is still down after a boot.
    starting_until: BTreeMap<PluginName, Time>,
    lapses: u64,
}

pub(crate) fn download(revision: &RevisionRef, is_origin_fixed: bool) -> Result<(), Failure> {
    match &revision.version {
        it if it.starts_with(TAMPERED) => Err(Failure::new(Reason::DigestMismatch, "other bytes")),
        it if it.starts_with(MISSING) && !is_origin_fixed => {
            Err(Failure::new(Reason::FetchFailed, "404"))
        }
        _ => Ok(()),
    }
}

impl Host {
    /// Since when, if the plugin is of one of these kinds and its harm has begun.
    fn harm(&self, plugin: &str, kinds: &[&str], now: Time) -> Option<Time> {
        let version = &self.plugins.get(plugin)?.revision.version;
        let from = *self.harm_from.get(plugin)?;
        (from <= now && kinds.iter().any(|kind| version.starts_with(kind))).then_some(from)
    }

    pub(crate) fn dead_since(&self, plugin: &str, now: Time) -> Option<Time> {
        self.harm(plugin, &[DYING], now)
    }

    pub(crate) fn is_failing(&self, plugin: &str, now: Time) -> bool {
        self.harm(plugin, &[DYING, CRASHING], now).is_some()
    }

    pub(crate) fn blocked_since(&self, now: Time) -> Option<Time> {
        self.plugins.keys().filter_map(|it| self.harm(it, &[BLOCKING, FADING], now)).min()
    }

    pub(crate) fn blocks_at_once(&self, plugin: &str) -> bool {
        self.harm(plugin, &[BLOCKING], Time::MAX).is_some()
    }

    /// `fits` says whether the variant is the one for the machine's runtime.
    pub(crate) fn install(
        &mut self,
        (task, plugin): (TaskName, PluginName),
        (revision, variant, fits): (RevisionRef, Option<u32>, bool),
        keep: Option<RevisionName>,
        (now, harm_from): (Time, Time),
    ) -> Applied {
        if now < self.disk_full_until {
            return Err(Failure::new(Reason::WriteFailed, "the disk is full"));
        }
        if revision.version.starts_with(BROKEN) || !fits {
            return Err(Failure::new(Reason::Unhealthy, "its checks fail"));
        }
        let (name, is_blocking) = (revision.name.clone(), revision.version.starts_with(BLOCKING));
        let previous =
            self.put(&plugin, (revision, variant), if is_blocking { now } else { harm_from });
        if previous.as_ref().is_none_or(|it| it.0.name != name) {
            self.done.insert(task.clone());
            let stable = self.kept.remove(&plugin).filter(|it| Some(&it.0.name) == keep.as_ref());
            self.kept.extend(stable.or(previous).map(|kept| (plugin.clone(), kept)));
        }
        self.installed_by.insert(plugin, task);
        Ok(Vec::new())
    }

    pub(crate) fn remove(&mut self, task: TaskName, plugin: &PluginName) -> Applied {
        self.done.extend(self.plugins.remove(plugin).map(|_| task));
        self.kept.remove(plugin);
        self.installed_by.remove(plugin);
        Ok(Vec::new())
    }

    pub(crate) fn revert(&mut self, plugin: &PluginName, now: Time) {
        self.plugins.remove(plugin);
        self.installed_by.remove(plugin);
        if let Some(kept) = self.kept.remove(plugin) {
            self.put(plugin, kept, now);
        }
    }

    fn put(
        &mut self,
        plugin: &PluginName,
        (revision, variant): (RevisionRef, Option<u32>),
        harm_from: Time,
    ) -> Option<(RevisionRef, Option<u32>)> {
        let installed = Installed {
            revision,
            variant,
            labels: Default::default(),
            health: Health::Healthy,
            lapse: None,
            drift: None,
        };
        self.harm_from.insert(plugin.clone(), harm_from);
        self.starting_until.remove(plugin);
        self.plugins.insert(plugin.clone(), installed).map(|old| (old.revision, old.variant))
    }

    /// The plugins take a while to start, but for the one whose task waits for the boot.
    pub(crate) fn boot(&mut self, awaited: &PluginName, until: Time) {
        let others = self.plugins.keys().filter(|it| *it != awaited);
        self.starting_until = others.map(|it| (it.clone(), until)).collect();
    }

    /// What a new sidecar knows.
    pub(crate) fn forget_health(&mut self) {
        for installed in self.plugins.values_mut() {
            (installed.health, installed.lapse) = (Health::Unknown, None);
        }
    }

    /// Gives the next moment at which some health changes. Once all `is_calm`, a plugin that crashes
    /// stays down, so that the fleet can come to rest.
    pub(crate) fn check_health(&mut self, now: Time, is_calm: bool) -> Option<Time> {
        let mut changes = Vec::from_iter(self.starting_until.values().copied());
        for plugin in Vec::from_iter(self.plugins.keys().cloned()) {
            let half = CRASH_PERIOD / 2;
            let crashing = self.harm(&plugin, &[CRASHING], now).filter(|_| !is_calm);
            let halves = crashing.map(|from| (from, (now - from).div_duration_f64(half) as u32));
            changes
                .push(halves.map_or(self.harm_from[&plugin], |(from, it)| from + half * (it + 1)));
            let is_down = self.starting_until.get(&plugin).is_some_and(|until| now < *until)
                || self.is_failing(&plugin, now) && halves.is_none_or(|(_, it)| it % 2 == 0);
            let installed = self.plugins.get_mut(&plugin).expect("it was just listed");
            if is_down && installed.health != Health::Unhealthy {
                self.lapses += 1;
                installed.lapse = Some((self.lapses, "it exited".into()));
            }
            installed.health = if is_down { Health::Unhealthy } else { Health::Healthy };
        }
        changes.into_iter().filter(|at| *at > now).min()
    }
}
