//! The hashes of a whole download that its signature may be over.

use std::{fs::File, io};

use aws_lc_rs::digest::{self, Algorithm};
use refit_api::Digest;

use super::partial::hash;

pub(super) struct Hashes {
    wanted: Digest,
    hashes: Vec<digest::Digest>,
}

impl Hashes {
    /// `file` has the digest `wanted`, so it is read only for the other algorithms.
    pub(super) fn of(
        file: &File,
        wanted: Digest,
        algorithms: &[&'static Algorithm],
    ) -> io::Result<Self> {
        let by = |&algorithm: &&'static Algorithm| {
            if algorithm != wanted.algorithm().implementation() {
                return Ok(hash(file, algorithm)?.finish());
            }
            let known = hex::decode(wanted.hex()).map_err(io::Error::other)?;
            digest::Digest::import_less_safe(&known, algorithm).map_err(io::Error::other)
        };
        let hashes = algorithms.iter().map(by).collect::<io::Result<_>>()?;
        Ok(Self { wanted, hashes })
    }

    pub(super) fn wanted(&self) -> &Digest {
        &self.wanted
    }

    pub(super) fn by(&self, algorithm: &Algorithm) -> Option<digest::Digest> {
        self.hashes.iter().find(|hash| hash.algorithm() == algorithm).copied()
    }
}
