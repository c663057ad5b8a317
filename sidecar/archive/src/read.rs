//! Reads zip and tar archives, whose kind and compression their first bytes tell.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
};

use rustix::fs::FileType;
use tar::EntryType;

use super::{
    limits,
    listing::{Entry, Kind},
    sparse::Filled,
};
use crate::{Error, size};

pub const DEFAULT_MODE: u32 = 0o644;
const BUFFER: usize = 128 << 10;
const TOO_MANY_HEADERS: &str = "its headers are larger than the limit";
const DEVICE: Kind = Kind::Unsupported("a device, pipe or other special file");

/// Takes each entry, with its content.
type Visitor<'a, E> = dyn FnMut(&Entry, &mut dyn Read) -> Result<(), E> + 'a;

pub fn read<E: From<Error>>(file: &File, visit: &mut Visitor<E>) -> Result<(), E> {
    let (start, packed) = open(file)?;
    let tar = match start[..] {
        // First, because a plain tar starts with a name, which can be anything.
        _ if is_tar(&start) => Box::new(packed),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return read_zip(packed, visit),
        _ => decoder(&start, packed)?.unwrap_or_else(|plain| Box::new(plain)),
    };
    read_tar(tar, limits::unpacked(file.metadata().map_err(corrupt)?.len()), visit)
}

/// Gives `take` the content of a file that is compressed by itself, as `tool.gz` is.
pub fn decompress<T, E: From<Error>>(
    file: &File,
    take: impl FnOnce(&mut dyn Read) -> Result<T, E>,
) -> Result<T, E> {
    let (start, packed) = open(file)?;
    let plain =
        "it is not compressed with gzip, bzip2, xz or zstd; check the URL, or set format: raw";
    let decoder = decoder(&start, packed)?.map_err(|_| Error::new(plain.into()))?;
    let limit = limits::unpacked(file.metadata().map_err(corrupt)?.len());
    let mut content = decoder.take(limit + 1);
    let start = start_of(&mut content)?;
    if is_tar(&start) {
        return Err(
            Error::new("it holds a tar, and not one file; set format: archive".into()).into()
        );
    }
    let taken = take(&mut start.chain(&mut content))?;
    match content.limit() {
        0 => {
            Err(Error::new(format!("it expands to more than its limit of {}", size(limit))).into())
        }
        _ => Ok(taken),
    }
}

/// A file's first bytes, and all of it.
fn open(mut file: &File) -> Result<(Vec<u8>, BufReader<&File>), Error> {
    file.rewind().map_err(corrupt)?;
    let start = start_of(file)?;
    file.rewind().map_err(corrupt)?;
    Ok((start, BufReader::with_capacity(BUFFER, file)))
}

/// The first bytes, enough to recognize every format.
fn start_of(content: impl Read) -> Result<Vec<u8>, Error> {
    let mut start = Vec::new();
    content.take(262).read_to_end(&mut start).map_err(corrupt).map(|_| start)
}

fn is_tar(start: &[u8]) -> bool {
    start.get(257..) == Some(b"ustar")
}

/// Gives `packed` back if it is not compressed.
fn decoder<'a, R: BufRead + 'a>(
    start: &[u8],
    packed: R,
) -> Result<Result<Box<dyn Read + 'a>, R>, Error> {
    Ok(Ok(match start {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            use liblzma::stream::{CONCATENATED, Stream};
            let stream = Stream::new_stream_decoder(1 << limits::DECODER_MEMORY_LOG, CONCATENATED);
            Box::new(liblzma::bufread::XzDecoder::new_stream(packed, stream.map_err(corrupt)?))
        }
        // A frame, or the skippable one that pzstd starts with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(packed).map_err(corrupt)?;
            decoder.window_log_max(limits::DECODER_MEMORY_LOG).map_err(corrupt)?;
            Box::new(decoder)
        }
        _ => return Ok(Err(packed)),
    }))
}

pub fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("it cannot be unpacked: {cause}"))
}

fn read_tar<E: From<Error>>(
    mut stream: impl Read,
    mut header_budget: u64,
    visit: &mut Visitor<E>,
) -> Result<(), E> {
    let mut first = Vec::new();
    stream.by_ref().take(512).read_to_end(&mut first).map_err(corrupt)?;
    if !starts_a_tar(&first) {
        let start = first[..first.len().min(16)].escape_ascii();
        return Err(Error::new(format!(
            "it is neither a zip nor a tar, and starts with \"{start}\"; \
             check the URL, or set format: raw"
        ))
        .into());
    }
    let allowance = Cell::new(0);
    let mut archive =
        tar::Archive::new(Limited { from: first.chain(stream), allowance: &allowance });
    let mut entries = archive.entries().map_err(corrupt)?;
    // Every entry has a header and padding, which the limit on entries already bounds.
    header_budget += limits::ENTRIES as u64 * 2048;
    loop {
        // The tar crate reads long names and extended headers into memory, whatever their size.
        let granted = limits::HEADERS.min(header_budget);
        allowance.set(granted);
        let Some(mut content) = entries.next().transpose().map_err(corrupt)? else { return Ok(()) };
        let entry = describe(&mut content).map_err(corrupt)?;
        let (mut filled, mut content): (_, &mut dyn Read) = (None, &mut content);
        match &entry {
            None => drop(io::copy(content, &mut io::sink()).map_err(corrupt)?),
            Some((entry, true)) => {
                content = filled.insert(Filled::new(content, entry.size).map_err(corrupt)?);
            }
            Some(_) => {}
        }
        header_budget -= granted - allowance.replace(u64::MAX);
        if let Some((entry, _)) = entry {
            deliver(&entry, content, visit)?;
        }
    }
}

/// Old tars have no magic, so the checksum field has to tell. An empty tar is all zeros.
fn starts_a_tar(block: &[u8]) -> bool {
    block.len() == 512
        && (tar::Header::from_byte_slice(block).cksum().is_ok() || block.iter().all(|b| *b == 0))
}

/// Also says whether the content starts with a sparse map. `None` for a header that describes the
/// archive, such as the one that git writes.
fn describe(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<(Entry, bool)>> {
    let entry_type = entry.header().entry_type();
    if entry_type.is_pax_global_extensions() {
        return Ok(None);
    }
    let extensions = Vec::from_iter(entry.pax_extensions()?.into_iter().flatten().flatten());
    let capabilities =
        extensions.iter().find(|it| it.key_bytes() == b"SCHILY.xattr.security.capability");
    let capabilities = capabilities.map(|it| it.value_bytes().to_vec());
    let mut sparse: BTreeMap<_, _> = extensions
        .into_iter()
        .filter_map(|it| {
            Some((text(it.key_bytes().strip_prefix(b"GNU.sparse.")?), text(it.value_bytes())))
        })
        .collect();
    let has_map = sparse.get("major").is_some_and(|major| major == "1");
    let filled_size = sparse.get("realsize").filter(|_| has_map).and_then(|it| it.parse().ok());
    let name = sparse.remove("name").unwrap_or_else(|| text(&entry.path_bytes()));
    let target = text(&entry.link_name_bytes().unwrap_or_default());
    let kind = match entry_type {
        _ if !sparse.is_empty() && filled_size.is_none() => {
            Kind::Unsupported("a sparse file in a pax format before 1.0")
        }
        EntryType::Directory => Kind::Folder,
        EntryType::Regular if name.ends_with('/') => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File { mode: entry.header().mode()? }
        }
        EntryType::Symlink => Kind::Symlink { target },
        EntryType::Link => Kind::HardLink { target },
        _ => DEVICE,
    };
    let size = filled_size.unwrap_or(entry.size());
    Ok(Some((Entry { name, kind, size, capabilities }, filled_size.is_some())))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn read_zip<E: From<Error>>(packed: impl Read + Seek, visit: &mut Visitor<E>) -> Result<(), E> {
    // The zip crate reads the whole directory into memory, before any entry can be counted.
    let allowance = Cell::new(limits::NAMES as u64);
    let mut archive =
        zip::ZipArchive::new(Limited { from: packed, allowance: &allowance }).map_err(|error| {
            if allowance.get() == 0 { corrupt(TOO_MANY_HEADERS) } else { corrupt(error) }
        })?;
    allowance.set(u64::MAX);
    for index in 0..archive.len() {
        let mut content = archive.by_index(index).map_err(corrupt)?;
        // The zip of macOS writes UTF-8 without saying so, which by the format is code page 437.
        let name = str::from_utf8(content.name_raw()).unwrap_or(content.name()).to_owned();
        let mut size = content.size();
        let mode = content.unix_mode().filter(|mode| *mode != 0).unwrap_or(DEFAULT_MODE);
        let kind = match FileType::from_raw_mode(mode) {
            _ if content.is_dir() => Kind::Folder,
            FileType::Directory => Kind::Folder,
            FileType::RegularFile | FileType::Unknown => Kind::File { mode },
            // What Info-ZIP calls a file that it read from a pipe.
            FileType::Fifo if size > 0 => Kind::File { mode },
            FileType::Symlink => {
                let mut target = String::new();
                let mut limited = content.by_ref().take(limits::PATH as u64 + 1);
                limited.read_to_string(&mut target).map_err(corrupt)?;
                size = 0;
                Kind::Symlink { target }
            }
            _ => DEVICE,
        };
        deliver(&Entry { name, kind, size, capabilities: None }, content, visit)?;
    }
    Ok(())
}

/// Gives an entry to the visitor, and refuses it unless it has its stated size, which the limits
/// rely on.
fn deliver<E: From<Error>>(
    entry: &Entry,
    content: impl Read,
    visit: &mut Visitor<E>,
) -> Result<(), E> {
    let mut content = content.take(entry.size.saturating_add(1));
    visit(entry, &mut content)?;
    io::copy(&mut content, &mut io::sink()).map_err(corrupt)?;
    match content.limit() {
        1 => Ok(()),
        0 => Err(corrupt(format!("{:?} is longer than its header says", entry.name)).into()),
        _ => Err(corrupt(format!("it ends in the middle of {:?}", entry.name)).into()),
    }
}

/// Reads no more than it is allowed.
struct Limited<'a, R> {
    from: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowance = self.allowance.get();
        if allowance == 0 {
            return Err(io::Error::other(TOO_MANY_HEADERS));
        }
        let read = self.from.by_ref().take(allowance).read(buffer)?;
        self.allowance.set(allowance - read as u64);
        Ok(read)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.from.seek(to)
    }

    /// A buffered reader knows this without dropping its buffer.
    fn stream_position(&mut self) -> io::Result<u64> {
        self.from.stream_position()
    }
}
