//! What an archive holds, for those who write a release.

use std::fs::File;

use super::{
    listing::Listing,
    read::{corrupt, read},
};
use crate::{Error, Item};

/// Reads an archive and gives its [`Listing::files`]. It refuses any archive that a node would.
pub fn files(file: &File) -> Result<Vec<(String, u32)>, Error> {
    let mut listing = Listing::new(file.metadata().map_err(corrupt)?.len());
    read(file, &mut |entry, _| listing.admit(entry).map(drop))?;
    listing.close()?;
    Ok(listing.files())
}

impl Listing {
    /// The name and mode of each regular file, in order of name.
    pub fn files(&self) -> Vec<(String, u32)> {
        let files = self.members.iter().filter_map(|(path, member)| match member.item {
            Item::File { mode, .. } => Some((path[1..].into(), mode)),
            _ => None,
        });
        files.collect()
    }
}
