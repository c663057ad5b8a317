//! The two hashes: one for what is stored, and a faster one for what stays in memory.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use refit_protocol::Id;

/// The same in every process and version.
pub(crate) fn stable_hash(content: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(Id::of(content).0)
}

pub(crate) fn memory_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
