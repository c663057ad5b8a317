//! Finds held paths again after the host has moved a folder and left a link, as usrmerge does.

use std::{collections::BTreeMap, mem::take};

use refit_archive::path;
use rustix::fs::FileType;

use crate::root::{Owner, Root};

pub(crate) struct Moves<'a> {
    root: &'a Root,
    /// The last folder that was found unmoved. Paths come in order, so most share theirs.
    unmoved: String,
}

impl<'a> Moves<'a> {
    pub(crate) fn new(root: &'a Root) -> Self {
        Self { root, unmoved: String::new() }
    }

    /// Follows only the links of the sidecar's own user. Anyone else who owns a plugin's folder
    /// could point Refit at files that they may not touch themselves.
    pub(super) fn target(&self, path: &str) -> String {
        let read_link = |path: &str| match self.root.stat(path)? {
            Some(stat) if stat.st_uid == Owner::sidecar().user => self.root.read_link(path),
            _ => Ok(None),
        };
        path::resolve(path, read_link).map_or_else(|_| path.into(), |it| it.path)
    }

    pub(super) fn is_moved(&self, folder: &str) -> bool {
        !matches!(self.root.kind(folder), Ok(Some(FileType::Directory)))
            && self.target(folder) != folder
    }

    /// Follows the folders above `path`, and not the path itself.
    pub(super) fn place(&mut self, path: String) -> String {
        let (folder, name) = path::split(&path);
        if folder != self.unmoved {
            if self.is_moved(folder) {
                return format!("{}/{name}", self.target(folder));
            }
            self.unmoved = folder.into();
        }
        path
    }

    pub(super) fn places<T>(&mut self, map: &mut BTreeMap<String, T>) {
        *map = take(map).into_iter().map(|(path, it)| (self.place(path), it)).collect();
    }
}
