//! A folder on the host in which the package manager finds and leaves files.

use std::{fs::File, io};

use refit_archive::path;
use rustix::fs::FileType;

use crate::root::Root;

/// Not the state folder, which is closed to the user that apt downloads as.
const PARENT: &str = "/var/cache/refit-packages";

/// It goes when it is dropped, or else at the sidecar's next start.
pub(crate) struct WorkDir<'a> {
    root: &'a Root,
    pub(super) folder: String,
}

impl<'a> WorkDir<'a> {
    pub(crate) fn new(root: &'a Root, name: &str) -> io::Result<Self> {
        Self::clear(root, name)?;
        let parent = root.resolve(PARENT)?;
        let work_dir = Self { root, folder: format!("{parent}/{name}") };
        for folder in [&parent, &work_dir.folder] {
            if root.kind(folder)?.is_none() {
                root.make_folder(folder, 0o755)?;
            }
        }
        Ok(work_dir)
    }

    /// With a random name, since a cancelled download may still be ending when the next begins.
    pub(super) fn unique(root: &'a Root) -> io::Result<Self> {
        Self::new(root, &format!("{:08x}", fastrand::u32(..)))
    }

    /// As a drop does, but with its error.
    pub(crate) fn close(self) -> io::Result<()> {
        Self::clear(self.root, path::split(&self.folder).1)
    }

    pub(crate) fn clear(root: &Root, name: &str) -> io::Result<()> {
        let parent = root.resolve(PARENT)?;
        root.remove_tree(&format!("{parent}/{name}"))?;
        root.remove_folder_if_empty(&parent)
    }

    /// Deletes every such folder. None may be in use.
    pub(crate) fn clear_all(root: &Root) -> io::Result<()> {
        root.remove_tree(&root.resolve(PARENT)?)
    }

    /// Gives the path of a new file, which only root can read, since it may be a private artifact.
    pub(crate) fn add(
        &self,
        name: &str,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<String> {
        let path = format!("{}/{name}", self.folder);
        let file = self.root.create(&path)?;
        fill(&file).map_err(|error| self.root.blame(&path, error))?;
        Ok(path)
    }

    /// The files at any depth whose names end so.
    pub(super) fn find(&self, ending: &str) -> io::Result<Vec<String>> {
        let (mut left, mut found) = (vec![self.folder.clone()], Vec::new());
        while let Some(path) = left.pop() {
            match self.root.kind(&path)? {
                Some(FileType::Directory) if !path.ends_with("/partial") => {
                    left.extend(self.root.list(&path)?.iter().map(|name| format!("{path}/{name}")));
                }
                Some(FileType::RegularFile) if path.ends_with(ending) => found.push(path),
                _ => {}
            }
        }
        Ok(found)
    }
}

impl Drop for WorkDir<'_> {
    fn drop(&mut self) {
        let _or_else_at_the_next_start = Self::clear(self.root, path::split(&self.folder).1);
    }
}
