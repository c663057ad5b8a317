//! Where a step keeps the two versions of its path until the commit. They are beside it, so that
//! an undo is a rename and needs no free space.

use std::io::{self, ErrorKind};

use refit_archive::path;
use rustix::fs::FileType;

use crate::root::Root;

pub(crate) struct Spares {
    pub(super) new: String,
    pub(super) old: String,
}

impl Spares {
    /// Hidden, and with an ending that no `conf.d` reader takes for its own.
    pub(crate) fn beside(path: &str, transaction: u32, step: usize) -> Self {
        let stem = format!("{}/.refit-{transaction:08x}-{step}", path::parent(path));
        Self { new: format!("{stem}.new"), old: format!("{stem}.old") }
    }
}

/// Gives a file a second name, so that the first can be replaced with no moment of absence. Does
/// nothing where hard links are not allowed: a file's step then renames it, and an edit undoes only
/// its keys.
pub(super) fn link_spare(root: &Root, path: &str, spare: &str) -> io::Result<()> {
    match root.hard_link(path, spare) {
        Err(e) if matches!(e.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

pub(super) fn put_back(root: &Root, spare: &str, path: &str) -> io::Result<()> {
    if root.stat(spare)?.is_none() {
        return Ok(());
    }
    if root.kind(path)? == Some(FileType::Directory) {
        let refuge = format!("{spare}.displaced");
        tracing::warn!(path, refuge, "moving a folder that is in the way of an undo");
        root.rename(path, &refuge)?;
    }
    root.rename(spare, path)?;
    // A rename between two names of one file leaves both.
    root.remove_file(spare)
}
