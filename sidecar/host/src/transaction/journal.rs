//! The journal: every step of a change, on disk before the first is taken.

use std::{collections::BTreeSet, io};

use refit_api::{PluginName, bound_changes};
use refit_archive::path;
use serde::{Deserialize, Serialize};

use super::effects::Effects;
use crate::{
    parallel,
    record::Record,
    resource::{BootStage, Footprint, Phase, Spares, Step, Trigger, Workspace},
    root::Root,
    site::Site,
    state::{
        Pack,
        paths::{self, BACKUP, COMMITTED, INSTALLED, PENDING},
    },
};

/// What was added (`+`), changed (`~`) or removed (`-`), within a receipt's limits.
pub type Changes = Vec<String>;

/// Up to this many files or folders are synced one by one. More share one `syncfs`, which also
/// waits for everything that the node's workloads have written.
const FEW: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// Makes the names of the change's temporary files unique.
    pub(crate) id: u32,
    /// The plugin's record after the commit. `None` for a removal.
    pub(crate) record: Option<Record>,
    pub(super) steps: Vec<Step>,
    #[serde(rename = "motive")]
    pub(crate) trigger: Trigger,
    pub(crate) effects: Effects,
    pub(super) changes: Changes,
}

impl Journal {
    /// The plugin's uncommitted change, if it has one.
    pub(crate) fn pending(site: &Site, plugin: &PluginName) -> io::Result<Option<Self>> {
        site.state.read(&paths::file(plugin, PENDING))
    }

    pub(crate) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(crate) fn footprints(&self) -> impl Iterator<Item = Footprint<'_>> {
        self.steps.iter().filter_map(|step| step.footprint())
    }

    pub(super) fn stage(
        &self,
        site: &Site,
        plugin: &PluginName,
        pack: Option<&Pack>,
    ) -> io::Result<()> {
        let changed = self.run((Phase::Stage, BootStage::Running), site, plugin, pack)?;
        if self.steps.len() <= FEW {
            sync(&site.root, &changed)
        } else {
            site.root.sync_filesystems(&changed)
        }
    }

    /// Takes every step through a phase after the staging, and makes that durable.
    pub(crate) fn run_phase(
        &self,
        phase: Phase,
        site: &Site,
        plugin: &PluginName,
    ) -> io::Result<()> {
        sync(&site.root, &self.run((phase, BootStage::Running), site, plugin, None)?)
    }

    /// Undoes the steps that can be undone this far into a boot.
    pub(crate) fn undo_at(
        &self,
        boot: BootStage,
        site: &Site,
        plugin: &PluginName,
    ) -> io::Result<()> {
        sync(&site.root, &self.run((Phase::Undo, boot), site, plugin, None)?)
    }

    pub(crate) fn has_step_undone_from(&self, boot: BootStage) -> bool {
        self.steps.iter().any(|step| step.undone_from() == boot)
    }

    pub(crate) fn has_missed_its_trial(&self, site: &Site) -> bool {
        self.steps.iter().any(|step| step.has_missed_its_trial(site))
    }

    /// What the change did, once it is applied.
    pub(crate) fn changes(&self, site: &Site) -> Changes {
        let leftovers = self.leftovers(site, false).into_iter().map(|it| format!("~ {it}"));
        bound_changes(leftovers.chain(self.changes.iter().cloned()))
    }

    /// What could not be restored to its old state, once the change is applied or `is_undone`.
    pub(crate) fn leftovers(&self, site: &Site, is_undone: bool) -> Vec<String> {
        self.steps.iter().flat_map(|step| step.leftovers(site, is_undone)).collect()
    }

    /// After an error the change does not stand.
    pub(crate) fn commit(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        let state = &site.state.root;
        let [pending, committed] = [PENDING, COMMITTED].map(|name| paths::file(plugin, name));
        state.rename(&pending, &committed)?;
        if let Err(error) = state.sync(&paths::folder(plugin)) {
            // If the rename cannot be reversed either, recovery will find the change committed, so
            // report success.
            return state.rename(&committed, &pending).map_or(Ok(()), |()| Err(error));
        }
        self.finish(site, plugin).or_else(untidy)
    }

    /// Clears away what a committed change has set aside, and what the host no longer keeps.
    fn finish(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        self.run_phase(Phase::Finish, site, plugin)?;
        // No sync: if this is lost, the finishing is only repeated.
        let [from, to, outdated] =
            [COMMITTED, INSTALLED, BACKUP].map(|name| paths::file(plugin, name));
        site.state.root.remove_tree(&outdated)?;
        site.state.root.rename(&from, &to)?;
        site.state.collect_garbage(plugin, self.record.as_ref())
    }

    /// Gives the folders that changed. In an undo, a step that fails stops no other.
    fn run<'a>(
        &'a self,
        (phase, boot): (Phase, BootStage),
        site: &Site,
        plugin: &PluginName,
        pack: Option<&Pack>,
    ) -> io::Result<BTreeSet<&'a str>> {
        let is_due =
            |(_, step): &(_, &Step)| boot == BootStage::Running || step.undone_from() <= boot;
        let mut steps = Vec::from_iter(self.steps.iter().enumerate().filter(is_due));
        if phase == Phase::Undo {
            steps.reverse();
        }
        let syncs_each = self.steps.len() <= FEW;
        let take = |run: &[(usize, &'a Step)]| {
            let (mut changed, mut result) = (BTreeSet::new(), Ok(()));
            for neighbours in
                run.chunk_by(|a, b| path::parent(place(a.1)) == path::parent(place(b.1)))
            {
                let folder = path::parent(place(neighbours[0].1));
                let near = (neighbours.len() > 1).then(|| site.root.near(folder));
                let root = near.as_ref().unwrap_or(&site.root);
                for &(index, step) in neighbours {
                    let spares = Spares::beside(place(step), self.id, index);
                    let at = Workspace { site, root, plugin, spares, boot, pack, syncs_each };
                    match step.run(phase, &at) {
                        Ok(has_changed) => changed.extend(has_changed.then_some(folder)),
                        Err(error) if phase == Phase::Undo => result = Err(error),
                        Err(error) => return Err(error),
                    }
                }
            }
            result.map(|()| changed)
        };
        let (mut changed, mut result) = (BTreeSet::new(), Ok(()));
        let groups = steps.chunk_by(|a, b| a.1.is_independent() && b.1.is_independent());
        for taken in groups.flat_map(|group| parallel::in_runs(group, take)) {
            match taken {
                Ok(folders) => changed.extend(folders),
                Err(error) if phase == Phase::Undo => result = Err(error),
                Err(error) => return Err(error),
            }
        }
        result.map(|()| changed)
    }
}

fn place(step: &Step) -> &str {
    step.footprint().map_or("", |it| it.path)
}

fn sync(root: &Root, folders: &BTreeSet<&str>) -> io::Result<()> {
    if folders.len() > FEW {
        return root.sync_filesystems(folders);
    }
    folders.iter().try_for_each(|folder| root.sync(folder))
}

/// Forgets a change that has been undone, if there is one, and tidies up.
pub(crate) fn discard(site: &Site, plugin: &PluginName) -> io::Result<()> {
    let pending = paths::file(plugin, PENDING);
    if site.state.root.stat(&pending)?.is_some() {
        site.state.root.remove_file(&pending)?;
        site.state.root.sync(&paths::folder(plugin))?;
    }
    tidy(site, plugin).or_else(untidy)
}

/// Clears away what earlier changes left. No change may be pending.
pub(super) fn tidy(site: &Site, plugin: &PluginName) -> io::Result<()> {
    match site.state.read::<Journal>(&paths::file(plugin, COMMITTED))? {
        Some(journal) => journal.finish(site, plugin),
        None => site.state.collect_garbage(plugin, site.state.record(plugin)?.as_ref()),
    }
}

/// Leftovers do not keep a plugin from running.
fn untidy(error: io::Error) -> io::Result<()> {
    tracing::warn!(%error, "cannot tidy up; the next change or start tries again");
    Ok(())
}
