//! How large an archive may be.

use std::collections::BTreeSet;

use crate::{Error, path, size};

pub(crate) const ENTRIES: usize = 200_000;
/// All names and link targets together, or a zip's directory, which are held in memory.
pub(crate) const NAMES: usize = 32 << 20;
pub(crate) const PATH: usize = 4096;
pub(crate) const FILE_NAME: usize = 255;
/// The extended headers of one tar entry.
pub(crate) const HEADERS: u64 = 1 << 20;
/// A decoder may use two to this power of bytes. That is enough for `xz -9` and `zstd --long`.
pub(crate) const DECODER_MEMORY_LOG: u32 = 27;

const UNPACKED: u64 = 16 << 30;
const RATIO: u64 = 200;
/// Up to here no ratio is suspicious: small files can compress very well.
const ALWAYS_ALLOWED: u64 = 128 << 20;

/// What an archive of `packed` bytes may expand to.
pub(crate) fn unpacked(packed: u64) -> u64 {
    packed.saturating_mul(RATIO).clamp(ALWAYS_ALLOWED, UNPACKED)
}

/// Holds a tree to the limits on entries and names. Each folder costs memory, listed or not.
#[derive(Debug, Default)]
pub struct Tally {
    pub(crate) entries: usize,
    pub(crate) name_bytes: usize,
    /// The folders that have anything beneath them.
    folders: BTreeSet<String>,
}

impl Tally {
    /// `is_listed` says whether a folder has been counted as an entry of its own.
    pub(crate) fn count(
        &mut self,
        path: &str,
        target: &str,
        is_listed: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let new = path::ancestors(path).take_while(|it| self.folders.insert((*it).into()));
        for name in new.filter(|it| !is_listed(it)).chain([path]) {
            self.entries += 1;
            self.name_bytes += name.len();
        }
        self.name_bytes += target.len();
        let excess = match self {
            _ if self.entries > ENTRIES => format!("{ENTRIES} entries"),
            _ if self.name_bytes > NAMES => format!("{} of names", size(NAMES as u64)),
            _ => return Ok(()),
        };
        Err(Error::new(format!(
            "it comes to more than the limit of {excess}, with its folders; split it up"
        )))
    }
}
