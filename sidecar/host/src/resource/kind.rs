//! The traits that each kind of host change, and each of its steps, implements.

use std::{
    hash::{DefaultHasher, Hash},
    io,
};

use refit_api::PluginName;

use super::{claims::Claim, draft::Draft, moves::Moves, spares::Spares};
use crate::{Failure, root::Root, site::Site, state::Pack};

/// What one plugin holds of one kind, with all that it takes to give that back. It is stored
/// flattened into the plugin's record, so its fields need names of their own, and defaults.
pub(crate) trait Kind: Sized {
    /// An [`Action`].
    type Step;

    /// Names each resource that it holds, so that no other plugin takes it.
    fn claims(&self, claim: &mut impl FnMut(&str, Claim));

    /// Looks at the host, and changes nothing. Gives what is held afterwards, and the steps there.
    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Self::Step>), Failure>;

    /// Hashes something cheap that changes whenever what is held has drifted.
    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher);

    /// Brings its paths up to date with the folders that the host has moved.
    fn follow(&mut self, _: &mut Moves) {}

    /// On a plan's result: copies to the state folder what the transaction `id` would destroy.
    fn back_up(&mut self, _: &Site, _: &PluginName, _id: u32) -> io::Result<()> {
        Ok(())
    }

    /// The files that it needs in the plugin's part of the state folder.
    fn state_files(&self) -> Vec<String> {
        Vec::new()
    }
}

/// One step of a transaction. It is journaled before any step is taken.
pub(crate) trait Action {
    /// Does the step's part of a phase, and says whether it changed the folder of its footprint.
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool>;

    /// What is added (`+`), changed (`~`) or removed (`-`), and never its content.
    fn describe(&self) -> Vec<String>;

    /// `None` if it touches no disk.
    fn footprint(&self) -> Option<Footprint<'_>> {
        None
    }

    fn turn(&self) -> Turn {
        if self.footprint().is_some_and(|it| it.is_cleanup) { Turn::Last } else { Turn::Usual }
    }

    /// Whether it touches only its own file, and so can run beside others of which that is true.
    fn is_independent(&self) -> bool {
        false
    }

    /// How far a boot must have come for the step to be undone.
    fn undone_from(&self) -> BootStage {
        let is_there_early =
            |path: &str| ["/etc/", "/usr/lib/"].iter().any(|it| path.starts_with(it));
        match self.footprint() {
            Some(footprint) if is_there_early(footprint.path) => BootStage::Early,
            _ => BootStage::Mounted,
        }
    }

    /// Whether the node is back on its default boot entry, because the trial boot failed or was
    /// skipped before it could leave a mark.
    fn has_missed_its_trial(&self, _: &Site) -> bool {
        false
    }

    /// Whether all that it does is done after the commit.
    fn waits_for_commit(&self) -> bool {
        false
    }

    /// What could not be restored to its old state, once the step is applied or `is_undone`.
    fn leftovers(&self, _: &Site, _is_undone: bool) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The slow part, while the old revision still runs.
    Stage,
    Apply,
    AfterHooks,
    /// In reverse order. It can be repeated, and must work however far the step came.
    Undo,
    /// After the commit. It can be repeated too.
    Finish,
}

/// A step's place among those of all kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    /// The step releases something, and must run while the files and packages that it needs are
    /// still there.
    First,
    Usual,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BootStage {
    /// Only the root filesystem and `/usr` are there. No module, sysctl or udev rule has acted yet.
    Early,
    /// The local filesystems are mounted, and every service waits.
    Mounted,
    Running,
}

#[derive(Default)]
pub(crate) struct Footprint<'a> {
    pub(crate) path: &'a str,
    /// The size of what it writes, if it writes anything.
    pub(crate) bytes: Option<u64>,
    pub(crate) is_program: bool,
    /// Nothing was there, so the path gets the SELinux label that the host's policy gives it.
    pub(crate) is_new: bool,
    /// It only tidies up, after all the other steps.
    pub(crate) is_cleanup: bool,
}

pub(crate) struct Workspace<'a> {
    pub(crate) site: &'a Site,
    /// The site's, with the step's folder open if the step [is independent](Action::is_independent).
    pub(crate) root: &'a Root,
    pub(crate) plugin: &'a PluginName,
    pub(crate) spares: Spares,
    pub(crate) boot: BootStage,
    /// While staging: the new revision's files.
    pub(crate) pack: Option<&'a Pack>,
    /// Whether each staged file is synced as it is written, or all of them afterwards.
    pub(crate) syncs_each: bool,
}

/// Hashes a file's metadata. Every write, `chmod` and `chown` changes its `ctime`.
pub(super) fn hash_file(root: &Root, path: &str, hasher: &mut DefaultHasher) {
    let stat = root.stat(path).ok().flatten();
    stat.map(|it| (it.st_dev, it.st_ino, it.st_size, it.st_ctime, it.st_ctime_nsec)).hash(hasher);
}

/// A host's files with their texts, and two revisions between which every sort of step is taken.
#[cfg(test)]
pub(crate) struct Example {
    /// A program in `/usr/bin` is a shell script, and `-> TARGET` a link.
    pub(crate) host: Vec<(&'static str, &'static str)>,
    pub(crate) revisions: [serde_json::Value; 2],
}

#[cfg(test)]
pub(super) trait HasExample {
    fn example() -> Example;
}
