//! Takes a host's packages to the versions on one side of a change, from wherever they are.

use std::io;

use refit_api::Reason;
use serde::{Deserialize, Serialize};

use super::plan::Change;
use crate::{
    Failure,
    package::{Database, State},
    package_manager::{Manager, WorkDir},
    resource::{Action, BootStage, Phase, Workspace},
    site::Site,
    state::Archives,
};

/// The name of the work folder. One name is enough, since a host runs one step at a time.
const STEP: &str = "step";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The paths of the new revision and of the old, which have the archives.
    pub(super) packs: Vec<String>,
    pub(super) changes: Vec<Change>,
}

impl Change {
    fn target(&self, is_undo: bool) -> Option<&String> {
        if is_undo { self.from.as_ref() } else { self.to.as_ref() }
    }

    fn is_done(&self, installed: &Database, is_undo: bool) -> bool {
        match self.target(is_undo) {
            Some(version) => installed.has(&self.id, version),
            None => installed.get(&self.id).is_none(),
        }
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let work = || io::Result::Ok(Work::new(self, at.site, phase == Phase::Undo)?);
        match phase {
            Phase::Apply => work()?.converge()?,
            Phase::Undo => {
                let mut work = work()?;
                work.recover()?;
                work.converge()?;
                work.purge()?;
            }
            // Purge only after the commit, since an undo needs the removed packages' configuration.
            Phase::Finish => work()?.purge()?,
            Phase::Stage | Phase::AfterHooks => return Ok(false),
        }
        Ok(false)
    }

    fn describe(&self) -> Vec<String> {
        let line = |Change { id, from, to, .. }: &Change| match (from, to) {
            (Some(from), Some(to)) => format!("~ package {id} {from} to {to}"),
            (_, Some(to)) => format!("+ package {id} {to}"),
            (_, None) => format!("- package {id}"),
        };
        self.changes.iter().map(line).collect()
    }

    /// A package's scripts start and stop services.
    fn undone_from(&self) -> BootStage {
        BootStage::Running
    }

    fn leftovers(&self, site: &Site, is_undone: bool) -> Vec<String> {
        let Ok(installed) = Manager::find(site, None).and_then(Manager::installed) else {
            return Vec::new();
        };
        let stuck = self.changes.iter().filter(|it| !it.is_done(&installed, is_undone));
        stuck.map(|it| format!("the package {} is not as it was", it.id)).collect()
    }
}

struct Work<'a> {
    changes: &'a [Change],
    is_undo: bool,
    site: &'a Site,
    manager: Manager<'a>,
    archives: Archives,
    installed: Database,
}

impl<'a> Work<'a> {
    fn new(step: &'a Step, site: &'a Site, is_undo: bool) -> Result<Self, Failure> {
        let (manager, archives) =
            (Manager::find(site, None)?, Archives::of(&site.state, step.packs.clone()));
        let mut work = Self {
            changes: &step.changes,
            is_undo,
            site,
            manager,
            archives,
            installed: Database::default(),
        };
        work.look().map(|()| work)
    }

    fn look(&mut self) -> Result<(), Failure> {
        self.installed = self.manager.installed()?;
        for package in self.archives.all().map(|it| &it.package) {
            if self.installed.has(&package.id(), &package.version) {
                self.installed.add(package);
            }
        }
        Ok(())
    }

    fn recover(&mut self) -> io::Result<()> {
        WorkDir::clear(&self.site.root, STEP)?;
        if self.due().next().is_some() {
            self.manager.recover()?;
            self.look()?;
        }
        Ok(())
    }

    /// Removes both before and after the installs, since an added package and a replaced version
    /// can each depend on the other.
    fn converge(&mut self) -> io::Result<()> {
        self.remove()?;
        self.install(false)?;
        self.install(true)?;
        self.remove()
    }

    fn due(&self) -> impl Iterator<Item = &'a Change> {
        self.changes.iter().filter(|it| !it.is_done(&self.installed, self.is_undo))
    }

    /// The changes with `gives_back` are installed separately and may fail, since another package
    /// may now rule the old version out.
    fn install(&mut self, gives_back: bool) -> io::Result<()> {
        let due = self.due().filter(|it| (it.gives_back && !self.is_undo) == gives_back);
        let due =
            Vec::from_iter(due.filter_map(|it| {
                Some((it, self.archives.find(&it.id, it.target(self.is_undo)?)?))
            }));
        if due.is_empty() {
            return Ok(());
        }
        let (work_dir, mut files) = (WorkDir::new(&self.site.root, STEP)?, Vec::new());
        for (i, (_, (pack, archive))) in due.iter().enumerate() {
            let name = format!("{i}.{}", self.manager.ending());
            files.push(work_dir.add(&name, |file| pack.copy(archive.blob, file))?);
        }
        let due = Vec::from_iter(due.into_iter().map(|it| it.0));
        let complaint = self.manager.install(&files)?;
        work_dir.close()?;
        self.check_done(&due, complaint, !gives_back)
    }

    fn remove(&mut self) -> io::Result<()> {
        let mut due = Vec::from_iter(self.due().filter(|it| it.target(self.is_undo).is_none()));
        let removable = self.installed.removable(due.iter().map(|it| &*it.id));
        due.retain(|it| removable.contains(&*it.id));
        if due.is_empty() {
            return Ok(());
        }
        let complaint = self
            .manager
            .remove(&Vec::from_iter(due.iter().filter_map(|it| self.installed.get(&it.id))))?;
        self.check_done(&due, complaint, true)
    }

    /// Fails if a `due` change was not made and `must` is set. An undo never fails here: what is
    /// left over is reported later.
    fn check_done(
        &mut self,
        due: &[&Change],
        complaint: Option<String>,
        must: bool,
    ) -> io::Result<()> {
        self.look()?;
        let Some(stuck) = due.iter().find(|it| !it.is_done(&self.installed, self.is_undo)) else {
            return Ok(());
        };
        let message =
            format!("package {}: {}", stuck.id, complaint.unwrap_or("nothing was done".into()));
        tracing::warn!("{message}");
        if must && !self.is_undo {
            Err(Failure::new(Reason::PackageFailed, message).into())
        } else {
            Ok(())
        }
    }

    fn purge(&self) -> io::Result<()> {
        let gone = self.changes.iter().filter(|it| it.is_new && it.target(self.is_undo).is_none());
        let gone = gone.filter_map(|it| self.installed.0.get(&it.id));
        self.manager.purge(&Vec::from_iter(gone.filter(|it| it.state == State::Removed)))
    }
}
