//! The hashes of a whole download that its signature may be over.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek},
};

use aws_lc_rs::digest::{self, Algorithm, Context};
use refit_api::Digest;

const READ_BUFFER: usize = 256 << 10;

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
                return hash(file, algorithm);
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

fn hash(file: &File, algorithm: &'static Algorithm) -> io::Result<digest::Digest> {
    let (mut file, mut context) =
        (BufReader::with_capacity(READ_BUFFER, file), Context::new(algorithm));
    file.rewind()?;
    while let len @ 1.. = file.fill_buf()?.len() {
        context.update(file.buffer());
        file.consume(len);
    }
    Ok(context.finish())
}
