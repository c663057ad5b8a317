//! The journal: every step of a change, on disk before the first is taken.

use std::{collections::BTreeSet, io};

use refit_api::{PluginName, bound_changes};
use serde::{Deserialize, Serialize};

use super::{
    Changes, Effects, Motive,
    step::{Spares, Step, Supplies},
    sysctl::{self, Readbacks, SysctlStep},
};
use crate::{
    path,
    root::Root,
    site::Site,
    state::{Record, Stage, journal_path, plugin_path, readbacks_path},
};

/// Up to this many files or folders are synced one by one. More share one `syncfs`, which also
/// waits for everything that the node's workloads have written.
pub(super) const FEW: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// Makes the names of the change's files its own.
    pub(crate) id: u32,
    /// What the plugin is after the commit. `None` for a removal.
    pub(crate) record: Option<Record>,
    pub(super) steps: Vec<Step>,
    pub(crate) motive: Motive,
    pub(crate) effects: Effects,
    pub(super) changes: Changes,
}

impl Journal {
    /// The plugin's uncommitted change, if it has one.
    pub(crate) fn pending(site: &Site, plugin: &PluginName) -> io::Result<Option<Self>> {
        site.state.read(&journal_path(plugin, Stage::Pending))
    }

    pub(crate) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Whether systemd has to read its units again.
    pub(crate) fn touches_units(&self) -> bool {
        self.steps.iter().filter_map(Step::path).any(|path| path.contains("/systemd/"))
    }

    pub(super) fn stage(&self, root: &Root, supplies: &Supplies) -> io::Result<()> {
        let changed = self.take(self.steps(), |step, spares| step.stage(root, spares, supplies))?;
        if supplies.sync_each { sync(root, &changed) } else { root.sync_filesystems(&changed) }
    }

    /// Renames the staged files into place, and sets the keys and the sysctls.
    pub(crate) fn apply(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        let root = &site.root;
        sync(root, &self.take(self.steps(), |step, spares| step.apply(root, spares))?)?;
        set_sysctls(site, plugin, self.sysctls().filter(|step| step.from.is_some()))
    }

    /// Sets the sysctls that did not exist before the hooks ran.
    pub(crate) fn apply_late(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        set_sysctls(site, plugin, self.sysctls().filter(|step| step.from.is_none()))
    }

    /// What the change did, once it is applied.
    pub(crate) fn changes(&self, root: &Root) -> Changes {
        let refused = self.sysctls().filter(|step| step.was_refused(root));
        let refused =
            refused.map(|it| format!("~ sysctl {}: the kernel refuses its old value", it.name));
        bound_changes(refused.chain(self.changes.iter().cloned()))
    }

    /// The sysctls whose old values the kernel has refused, once the change is undone.
    pub(crate) fn stuck_sysctls(&self, root: &Root) -> Vec<&str> {
        self.sysctls().filter(|step| !step.is_undone(root)).map(|step| &*step.name).collect()
    }

    /// After an error the change does not stand.
    pub(crate) fn commit(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        let state = &site.state.root;
        let [pending, committed] =
            [Stage::Pending, Stage::Committed].map(|s| journal_path(plugin, s));
        state.rename(&pending, &committed)?;
        if let Err(error) = state.sync(&plugin_path(plugin)) {
            // If it cannot be taken back either, recovery will find it committed, and so it is.
            return state.rename(&committed, &pending).map_or(Ok(()), |()| Err(error));
        }
        self.finish(site, plugin).or_else(untidy)
    }

    /// A step that fails stops no other. It can be repeated until the journal is discarded.
    pub(crate) fn undo(&self, root: &Root) -> io::Result<()> {
        sysctl::undo(root, self.sysctls().rev());
        let mut result = Ok(());
        let changed = self.take(self.steps().rev(), |step, spares| {
            step.undo(root, spares).or_else(|error| {
                result = Err(error);
                Ok(true)
            })
        })?;
        result.and(sync(root, &changed))
    }

    /// Clears away what a committed change has set aside, and what the host no longer keeps.
    fn finish(&self, site: &Site, plugin: &PluginName) -> io::Result<()> {
        let Site { root, state, .. } = site;
        sync(root, &self.take(self.steps(), |step, spares| step.finish(root, spares))?)?;
        // No sync: if this is lost, the finishing is only repeated.
        let [from, to] =
            [Stage::Committed, Stage::Settled].map(|stage| journal_path(plugin, stage));
        state.root.rename(&from, &to)?;
        state.collect(plugin, self.record.as_ref())
    }

    fn steps(&self) -> impl DoubleEndedIterator<Item = (usize, &Step)> {
        self.steps.iter().enumerate()
    }

    fn sysctls(&self) -> impl DoubleEndedIterator<Item = &SysctlStep> + Clone {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Sysctl(it) = step { Some(it) } else { None })
    }

    /// Gives the folders that changed.
    fn take<'a>(
        &self,
        steps: impl Iterator<Item = (usize, &'a Step)>,
        mut action: impl FnMut(&Step, &Spares) -> io::Result<bool>,
    ) -> io::Result<BTreeSet<&'a str>> {
        let mut changed = BTreeSet::new();
        for (index, step) in steps {
            if action(step, &step.spares(self.id, index))? {
                changed.extend(step.path().map(path::parent));
            }
        }
        Ok(changed)
    }
}

fn set_sysctls<'a>(
    site: &Site,
    plugin: &PluginName,
    steps: impl Iterator<Item = &'a SysctlStep> + Clone,
) -> io::Result<()> {
    let fresh = sysctl::apply(&site.root, steps)?;
    if fresh.is_empty() {
        return Ok(());
    }
    let mut all: Readbacks = site.state.read(&readbacks_path(plugin))?.unwrap_or_default();
    all.extend(fresh);
    site.state.write(&readbacks_path(plugin), &all)
}

fn sync(root: &Root, folders: &BTreeSet<&str>) -> io::Result<()> {
    if folders.len() > FEW {
        return root.sync_filesystems(folders);
    }
    folders.iter().try_for_each(|folder| root.sync(folder))
}

/// Forgets a change that has been undone, if there is one, and tidies up.
pub(crate) fn discard(site: &Site, plugin: &PluginName) -> io::Result<()> {
    let pending = journal_path(plugin, Stage::Pending);
    if site.state.root.stat(&pending)?.is_some() {
        site.state.root.remove_file(&pending)?;
        site.state.root.sync(&plugin_path(plugin))?;
    }
    tidy(site, plugin).or_else(untidy)
}

/// Clears away what earlier changes left. No change may be pending.
pub(super) fn tidy(site: &Site, plugin: &PluginName) -> io::Result<()> {
    match site.state.read::<Journal>(&journal_path(plugin, Stage::Committed))? {
        Some(journal) => journal.finish(site, plugin),
        None => site.state.collect(plugin, site.state.record(plugin)?.as_ref()),
    }
}

/// Leftovers do not keep a plugin from running.
fn untidy(error: io::Error) -> io::Result<()> {
    tracing::warn!(%error, "cannot tidy up; the next change or start tries again");
    Ok(())
}
