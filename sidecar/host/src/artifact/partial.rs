//! A download as far as it has come, which is hashed as it grows.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek},
    os::unix::fs::FileExt,
};

use aws_lc_rs::digest::{Algorithm, Context};
use refit_api::Digest;

const READ_BUFFER: usize = 256 << 10;

pub(super) struct Partial {
    wanted: Digest,
    pub(super) file: File,
    pub(super) size: u64,
    hash: Context,
}

impl Partial {
    pub(super) fn resume(wanted: Digest, file: File) -> io::Result<Self> {
        let (size, hash) =
            (file.metadata()?.len(), hash(&file, wanted.algorithm().implementation())?);
        Ok(Self { wanted, file, size, hash })
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::new(self.wanted.algorithm(), self.hash.clone().finish())
    }

    /// An empty file is never whole, even if the release pins the digest of zero bytes.
    pub(super) fn is_whole(&self) -> bool {
        self.size > 0 && self.digest() == self.wanted
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.size)?;
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        Ok(())
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        (self.size, self.hash) = (0, Context::new(self.hash.algorithm()));
        self.file.set_len(0)
    }
}

pub(super) fn hash(file: &File, algorithm: &'static Algorithm) -> io::Result<Context> {
    let (mut file, mut context) =
        (BufReader::with_capacity(READ_BUFFER, file), Context::new(algorithm));
    file.rewind()?;
    while let len @ 1.. = file.fill_buf()?.len() {
        context.update(file.buffer());
        file.consume(len);
    }
    Ok(context)
}
