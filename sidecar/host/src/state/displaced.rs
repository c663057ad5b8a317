//! Versions of a host's file that Refit has no place for. They wait as plain files for a person.

use std::{cmp::Reverse, fs::File, io};

use refit_archive::path;

use super::State;

/// How many changed copies are kept for one path.
const MAX_CHANGED: usize = 3;

impl State {
    /// A host's own file. It is kept for good.
    pub(crate) fn keep_original(
        &self,
        path: &str,
        id: u32,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.displace(&format!("/displaced{path}/original-{id:08x}"), write)
    }

    /// A plugin's file that someone has changed. Only the latest few are kept.
    pub(crate) fn keep_changed(
        &self,
        path: &str,
        id: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let (folder, name) = (format!("/displaced{path}"), format!("changed-{id}"));
        self.displace(&format!("{folder}/{name}"), write)?;
        let names = self.root.list(&folder)?.into_iter();
        let earlier = names.filter(|it| it.starts_with("changed-") && *it != name);
        let mut earlier = Vec::from_iter(earlier.map(|name| format!("{folder}/{name}")));
        earlier
            .sort_by_key(|it| Reverse(self.path(it).metadata().and_then(|it| it.modified()).ok()));
        earlier.iter().skip(MAX_CHANGED - 1).try_for_each(|it| self.root.remove_file(it))
    }

    fn displace(&self, to: &str, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let scratch = self.scratch()?;
        write(scratch.as_file()).and_then(|()| scratch.as_file().sync_data())?;
        Vec::from_iter(path::ancestors(to))
            .iter()
            .rev()
            .try_for_each(|it| self.ensure_folder(it))?;
        self.adopt(scratch.path(), to)?;
        self.root.sync(path::parent(to))
    }
}
