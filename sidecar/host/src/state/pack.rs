//! Packs: the contents of any number of files in one, so that one `fsync` makes them all durable.
//!
//! The blobs lie end to end. The last one may be an index, which a trailer points to.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Read, Write},
    num::NonZeroU64,
    os::unix::fs::FileExt,
};

use flate2::Crc;
use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const CHUNK: usize = 256 << 10;
/// How much is written before the disk is told to start on it.
const STRIDE: u64 = 8 << 20;
/// The index's length and checksum, each a little-endian `u64`.
const TRAILER: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    offset: u64,
    pub(crate) len: u64,
    /// Notices damage on the disk. What was downloaded is vouched for by its digest.
    crc: u32,
}

impl Blob {
    /// It is in no pack, and serves only to recognize the content.
    pub(crate) fn describing(content: &[u8]) -> Self {
        let mut crc = Crc::new();
        crc.update(content);
        Self { offset: 0, len: content.len() as u64, crc: crc.sum() }
    }

    /// Whether `file` has this content, as far as a length and a checksum can tell.
    pub(crate) fn describes(self, file: File) -> io::Result<bool> {
        if file.metadata()?.len() != self.len {
            return Ok(false);
        }
        let mut file = flate2::CrcReader::new(file);
        io::copy(&mut file, &mut io::sink())?;
        Ok(file.crc().sum() == self.crc)
    }
}

/// Which side of a copy failed: a corrupt archive is not a full disk.
#[derive(Debug)]
pub(crate) enum CopyError {
    Read(io::Error),
    Write(io::Error),
}

impl From<CopyError> for io::Error {
    fn from((CopyError::Read(error) | CopyError::Write(error)): CopyError) -> Self {
        error
    }
}

pub(crate) struct PackWriter<'a> {
    file: BufWriter<EagerWriter<'a>>,
    len: u64,
    chunk: Vec<u8>,
}

impl<'a> PackWriter<'a> {
    pub(crate) fn new(file: &'a File) -> Self {
        Self {
            file: BufWriter::with_capacity(CHUNK, EagerWriter::new(file)),
            len: 0,
            chunk: vec![0; CHUNK],
        }
    }

    pub(crate) fn add(&mut self, mut content: impl Read) -> Result<Blob, CopyError> {
        let (offset, mut crc) = (self.len, Crc::new());
        loop {
            let read = content.read(&mut self.chunk).map_err(CopyError::Read)?;
            if read == 0 {
                return Ok(Blob { offset, len: self.len - offset, crc: crc.sum() });
            }
            crc.update(&self.chunk[..read]);
            self.file.write_all(&self.chunk[..read]).map_err(CopyError::Write)?;
            self.len += read as u64;
        }
    }

    /// Ends the pack with its index, and makes it durable.
    pub(crate) fn seal(mut self, index: &impl Serialize) -> io::Result<()> {
        let index = self.add(&serde_json::to_vec(index)?[..])?;
        self.file.write_all([index.len, index.crc.into()].map(u64::to_le_bytes).as_flattened())?;
        self.file.flush()?;
        self.file.get_ref().file.sync_data()
    }
}

#[derive(Debug)]
pub(crate) struct Pack(pub(crate) File);

impl Pack {
    pub(crate) fn index<T: DeserializeOwned>(&self) -> io::Result<T> {
        let end = self.0.metadata()?.len().checked_sub(TRAILER).ok_or_else(damaged)?;
        let mut trailer = [[0; 8]; 2];
        self.0.read_exact_at(trailer.as_flattened_mut(), end)?;
        let [len, crc] = trailer.map(u64::from_le_bytes);
        let blob = Blob { offset: end.checked_sub(len).ok_or_else(damaged)?, len, crc: crc as u32 };
        let mut json = Vec::new();
        self.copy(blob, &mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// Fails, at the end, if the blob is not what was stored.
    pub(crate) fn copy(&self, blob: Blob, mut to: impl Write) -> io::Result<()> {
        let mut crc = Crc::new();
        self.chunks(blob, |chunk| {
            crc.update(chunk);
            to.write_all(chunk)
        })?;
        if crc.sum() == blob.crc { Ok(()) } else { Err(damaged()) }
    }

    /// The blob's first bytes, which are checked only if they are all of it.
    pub(crate) fn head(&self, blob: Blob, limit: usize) -> io::Result<Vec<u8>> {
        let mut head = vec![0; blob.len.min(limit as u64) as usize];
        match head.len() as u64 == blob.len {
            true => self.copy(blob, &mut head[..])?,
            false => self.0.read_exact_at(&mut head, blob.offset)?,
        }
        Ok(head)
    }

    /// Like [`Self::copy`], into a new file that is about to be synced.
    pub(crate) fn install(&self, blob: Blob, to: &File) -> io::Result<()> {
        self.copy(blob, EagerWriter::new(to))
    }

    /// Whether `file` can be read, and starts with the blob.
    pub(crate) fn is_start_of(&self, blob: Blob, mut file: File) -> bool {
        let mut theirs = Vec::new();
        let compare = |ours: &[u8]| {
            theirs.resize(ours.len(), 0);
            file.read_exact(&mut theirs)?;
            if ours == theirs { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
        };
        self.chunks(blob, compare).is_ok()
    }

    fn chunks(&self, blob: Blob, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut chunk = Vec::new();
        for done in (0..blob.len).step_by(CHUNK) {
            chunk.resize((blob.len - done).min(CHUNK as u64) as usize, 0);
            self.0.read_exact_at(&mut chunk, blob.offset + done)?;
            take(&chunk)?;
        }
        Ok(())
    }
}

/// Writes a new file, and keeps the disk busy meanwhile, so that its `fsync` has little left to do.
struct EagerWriter<'a> {
    file: &'a File,
    written: u64,
    started: u64,
}

impl<'a> EagerWriter<'a> {
    fn new(file: &'a File) -> Self {
        Self { file, written: 0, started: 0 }
    }
}

impl Write for EagerWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.written += written as u64;
        if self.written - self.started >= STRIDE {
            // Linux answers this advice by starting to write the dirty pages, which stay cached.
            let _ = fadvise(self.file, self.started, NonZeroU64::new(STRIDE), Advice::DontNeed);
            self.started += STRIDE;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its copy in the state folder is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blobs_read_back_and_a_changed_byte_is_noticed() {
        let file = tempfile::tempfile().unwrap();
        let contents = [vec![], vec![7; CHUNK * 2 + 1], b"last".to_vec()];
        let mut writer = PackWriter::new(&file);
        let blobs = contents.each_ref().map(|content| writer.add(&content[..]).unwrap());
        writer.seal(&blobs).unwrap();

        let pack = Pack(file);
        for (blob, content) in pack.index::<Vec<Blob>>().unwrap().into_iter().zip(contents) {
            let mut read = Vec::new();
            pack.copy(blob, &mut read).unwrap();
            assert!(read == content);
        }
        pack.0.write_all_at(&[8], CHUNK as u64).unwrap();
        assert!(pack.copy(blobs[1], io::sink()).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn a_mangled_pack_gives_what_was_stored_or_nothing() {
        let pack = Pack(tempfile::tempfile().unwrap());
        let mut writer = PackWriter::new(&pack.0);
        let blob = writer.add(&b"content"[..]).unwrap();
        writer.seal(&blob).unwrap();
        let mut sample = vec![0; pack.0.metadata().unwrap().len() as usize];
        pack.0.read_exact_at(&mut sample, 0).unwrap();
        refit_mangle::bytes(&[sample], |bytes| {
            pack.0.write_all_at(bytes, 0).and(pack.0.set_len(bytes.len() as u64)).unwrap();
            let mut read = Vec::new();
            let result = pack.index().and_then(|blob| pack.copy(blob, &mut read));
            assert!(result.is_err() || read == b"content");
        });
    }
}
