//! Space that is reserved on the state folder's disk, so that a rollback or removal works when the
//! disk is full.

use std::{fs, io};

use rustix::fs::{FallocateFlags, fallocate};

use super::{State, paths};

const FILE: &str = "reserve";
const MARGIN: u64 = 1 << 20;
/// The most that is held for the files that return, which often go to the same disk.
const FOR_FILES: u64 = 32 << 20;

impl State {
    /// Holds enough for any one plugin, and never takes more than half of what is free.
    pub(crate) fn fill_reserve(&self) -> io::Result<()> {
        let need = |plugin| {
            let len = |path| fs::metadata(path).map_or(0, |it| it.len());
            let files = fs::read_dir(self.path(&paths::folder(plugin))).into_iter().flatten();
            let files: u64 = files.flatten().map(|it| len(it.path())).sum();
            // A journal that goes back has a step for each file, besides its record.
            let journal = 3 * len(self.path(&paths::file(plugin, paths::INSTALLED)));
            MARGIN + journal + files.min(FOR_FILES)
        };
        let (file, wanted) = (self.own_file(FILE)?, self.plugins()?.iter().map(need).max());
        let held = file.metadata()?.len();
        match wanted.unwrap_or(0).min(held + self.free()? / 2) {
            size if size <= held => file.set_len(size),
            size => Ok(fallocate(file, FallocateFlags::empty(), 0, size)?),
        }
    }

    /// Frees the reserve if the disk has less free space than the reserve holds.
    pub(crate) fn draw_on_reserve(&self) -> io::Result<()> {
        let file = self.own_file(FILE)?;
        if self.free()? < file.metadata()?.len() { file.set_len(0) } else { Ok(()) }
    }

    /// The bytes that are free on the folder's disk, without those reserved for root.
    pub(crate) fn free(&self) -> io::Result<u64> {
        self.root.filesystem("").map(|it| it.f_bavail.saturating_mul(it.f_frsize))
    }
}
