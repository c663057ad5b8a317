//! Downloads in the state folder, whole or in part, named by their digests and bounded in size.
//!
//! Nothing here is synced or trusted: a file is hashed again whenever a download opens it.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
    time::SystemTime,
};

use refit_api::Digest;
use reqwest::Url;

use super::partial::Partial;
use crate::{Failure, root::if_present, site::Site, transaction::check_room};

const FOLDER: &str = "/cache";
const PARTIAL: &str = ".part";
const SIGNATURE: &str = ".sig";
/// A hash of the URL that last delivered the file. The URL itself may hold a token.
const SOURCE: &str = ".source";
/// Small files that stay and go with a download.
const COMPANIONS: [&str; 2] = [SIGNATURE, SOURCE];
/// The cache takes at most 1/`SHARE` of the disk space that is free or already its own.
const SHARE: u64 = 10;

/// The cache's file for one digest. Holds the cache's lock while it is open.
pub(super) struct CacheFile {
    site: Arc<Site>,
    /// The file's path once it is whole.
    path: String,
    /// Whether the file is already at `path`, and not under its partial name.
    has_name: bool,
    pub(super) content: Partial,
    /// The lock. A node downloads one thing at a time, and a cancelled writer ends before the next
    /// begins.
    _lock: File,
}

impl CacheFile {
    /// Waits for the lock, and opens whatever the cache has of the digest. With `only_from`, a
    /// whole file that came from none of those URLs is dropped first.
    pub(super) fn open(
        site: Arc<Site>,
        digest: Digest,
        only_from: Option<&[Url]>,
    ) -> io::Result<Self> {
        let path = path_of(&digest);
        let partial = format!("{path}{PARTIAL}");
        let lock = site.state.own_file("cache.lock")?;
        lock.lock()?;
        site.state.ensure_folder(FOLDER)?;
        if let Some(urls) = only_from
            && site.state.root.stat(&path)?.is_some()
        {
            let source = if_present(fs::read(site.state.path(&format!("{path}{SOURCE}"))))?;
            if !urls.iter().any(|url| source == Some(hash_of(url))) {
                remove(&site, &path)?;
            }
        }
        // A sound file keeps its name throughout, since peers may be asking for it.
        let was_whole = site.state.root.stat(&path)?.is_some();
        let place = site.state.path(if was_whole { &path } else { &partial });
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(place)?;
        let content = Partial::resume(digest, file)?;
        let has_name = was_whole && content.is_whole();
        // A damaged file becomes a partial one, which is resumed or else fetched again.
        if was_whole && !has_name {
            site.state.root.rename(&path, &partial)?;
        }
        Ok(Self { site, path, has_name, content, _lock: lock })
    }

    pub(super) fn note_source(&self, url: &Url) -> io::Result<()> {
        fs::write(self.site.state.path(&format!("{}{SOURCE}", self.path)), hash_of(url))
    }

    /// Makes room for `more` bytes, if need be by dropping everything else.
    pub(super) fn reserve(&self, more: u64) -> Result<(), Failure> {
        // A cancelled download never calls `close`, so the cache may be over its bound.
        self.trim_others(self.bound()?)?;
        let root = &self.site.state.root;
        let room = || check_room("the state folder", &root.filesystem("")?, &[more]);
        room().or_else(|_| self.trim_others(0).map_err(Failure::from).and_then(|()| room()))
    }

    /// Trims the cache to its bound, releases the lock, and returns the file if it is whole.
    ///
    /// Only a partial file may exceed the bound, or a large download could never be resumed. A
    /// whole one stays readable if the cache drops it.
    pub(super) fn close(self) -> io::Result<Option<File>> {
        let (root, bound) = (&self.site.state.root, self.bound()?);
        let (file, size) = (&self.content.file, self.content.size);
        let is_whole = self.content.is_whole();
        let stays = size > 0 && (size <= bound || !is_whole);
        if !stays {
            remove(&self.site, &self.current_path())?;
        }
        self.trim_others(bound.saturating_sub(if stays { size } else { 0 }))?;
        if stays && is_whole {
            file.set_modified(SystemTime::now())?;
            root.rename(&self.current_path(), &self.path)?;
        }
        is_whole.then(|| file.try_clone()).transpose()
    }

    fn current_path(&self) -> String {
        format!("{}{}", self.path, if self.has_name { "" } else { PARTIAL })
    }

    fn bound(&self) -> io::Result<u64> {
        let free = self.site.state.free()?;
        let used: u64 = self.others()?.iter().map(|entry| entry.len).sum();
        let open = free.saturating_add(used);
        Ok(self.site.downloads.cache_bytes.min(open.saturating_add(self.content.size) / SHARE))
    }

    fn trim_others(&self, bound: u64) -> io::Result<()> {
        let others = self.others()?;
        let is_tight = others.iter().map(|entry| entry.len).sum::<u64>() > bound;
        let installed = if is_tight { self.installed() } else { Vec::new() };
        let surplus = surplus(others, &installed, bound);
        surplus.iter().try_for_each(|entry| remove(&self.site, &entry.path))
    }

    /// The files of the installed revisions. The operator tells other nodes to fetch those from
    /// here.
    fn installed(&self) -> Vec<String> {
        let records = self.site.state.records(None).unwrap_or_default();
        let artifacts = records.values().flat_map(|record| &record.content.artifacts);
        artifacts.filter_map(|it| it.digest_for(self.site.probe.system.arch)).map(path_of).collect()
    }

    fn others(&self) -> io::Result<Vec<Entry>> {
        let (state, mut entries) = (&self.site.state, Vec::new());
        let paths = state.root.list(FOLDER)?.into_iter().map(|name| format!("{FOLDER}/{name}"));
        let is_companion = |path: &str| COMPANIONS.iter().any(|it| path.ends_with(it));
        for path in paths.filter(|path| *path != self.current_path() && !is_companion(path)) {
            if let Some(metadata) = if_present(state.path(&path).metadata())? {
                entries.push(Entry { used: metadata.modified()?, len: metadata.len(), path });
            }
        }
        Ok(entries)
    }
}

fn hash_of(url: &Url) -> Vec<u8> {
    Digest::sha256(url.as_str().as_bytes()).to_string().into()
}

/// Only a file that had its digest gets this name.
fn path_of(digest: &Digest) -> String {
    format!("{FOLDER}/{}-{}", digest.algorithm().name(), digest.hex())
}

/// Takes no lock. A power cut can leave a file empty, which counts as missing.
pub(super) fn open_whole(site: &Site, digest: &Digest) -> io::Result<Option<File>> {
    let file = if_present(File::open(site.state.path(&path_of(digest))))?;
    Ok(file.filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)))
}

pub(crate) fn signature(site: &Site, digest: &Digest) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(site.state.path(&(path_of(digest) + SIGNATURE))))
}

/// Stores the signature for as long as the cache keeps the file.
pub(super) fn keep_signature(site: &Site, digest: &Digest, verified: &[u8]) -> io::Result<()> {
    if open_whole(site, digest)?.is_none() || signature(site, digest)?.as_deref() == Some(verified)
    {
        return Ok(());
    }
    fs::write(site.state.path(&(path_of(digest) + SIGNATURE)), verified)
}

fn remove(site: &Site, path: &str) -> io::Result<()> {
    for companion in COMPANIONS {
        let companion = format!("{}{companion}", path.trim_end_matches(PARTIAL));
        if_present(fs::remove_file(site.state.path(&companion)))?;
    }
    site.state.root.remove_tree(path)
}

struct Entry {
    used: SystemTime,
    len: u64,
    path: String,
}

/// The entries that do not fit in `room`. Installed files get room first, and then the most
/// recently used.
fn surplus(mut entries: Vec<Entry>, installed: &[String], mut room: u64) -> Vec<Entry> {
    entries.sort_by_key(|entry| std::cmp::Reverse((installed.contains(&entry.path), entry.used)));
    entries.retain(|entry| {
        let fits = (1..=room).contains(&entry.len);
        room -= if fits { entry.len } else { 0 };
        !fits
    });
    entries
}
