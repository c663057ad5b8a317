//! The state folder: its lock, its format, and one folder for each plugin.

mod pack;
mod record;
mod revision;

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

pub(crate) use pack::{Blob, CopyError, Pack, PackWriter};
pub(crate) use record::{Original, Record};
use refit_api::{BadValue, PluginName, RevisionName};
pub(crate) use revision::{Item, Layout, Manifest, Revision};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::root::{Root, if_present};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another sidecar is using {0}; stop it, or give this one its own state folder")]
    Locked(PathBuf),
    #[error(
        "{path} has format {found:?}, and this sidecar reads format {FORMAT}; \
         run the newer Refit that wrote it"
    )]
    Format { path: PathBuf, found: String },
    #[error("this machine is not supported: {0}")]
    Machine(#[from] BadValue),
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl OpenError {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |cause| Self::Io { path: path.clone(), cause }
    }
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) root: Root,
    pub(crate) dir: PathBuf,
    _lock: File,
}

/// The names that a plugin's journal has in turn. Each rename is one atomic decision.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    /// The host may be partly changed. Recovery undoes it.
    Pending,
    /// The change stands. Recovery clears away what it set aside.
    Committed,
    /// Only the record in it still matters.
    Settled,
}

impl State {
    /// Waits while a rescue is at work, and then holds off every other. A sidecar holds this only
    /// while it takes the lock, so that a lock that is taken always means a live sidecar.
    pub(crate) fn gate(dir: &Path) -> Result<File, OpenError> {
        let gate = fs::create_dir_all(dir).and_then(|()| File::create(dir.join("gate")));
        gate.and_then(|gate| gate.lock().map(|()| gate)).map_err(OpenError::at(dir))
    }

    pub(crate) fn open(dir: &Path) -> Result<Self, OpenError> {
        let failed = OpenError::at(dir);
        fs::create_dir_all(dir).map_err(&failed)?;
        let lock = File::create(dir.join("lock")).map_err(&failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(dir.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let root = Root::open(dir, &dir.to_string_lossy()).map_err(&failed)?;
        let format = if_present(fs::read_to_string(dir.join("format"))).map_err(&failed)?;
        if let Some(found) = format.as_deref().map(str::trim)
            && found != FORMAT.to_string()
        {
            return Err(OpenError::Format { path: dir.into(), found: found.into() });
        }
        let state = Self { root, dir: dir.into(), _lock: lock };
        state.furnish(format.is_none()).map_err(failed)?;
        Ok(state)
    }

    fn furnish(&self, is_new: bool) -> io::Result<()> {
        self.ensure_folder("/plugins")?;
        self.ensure_folder("/outcomes")?;
        self.ensure_folder("/scratch")?;
        for name in self.root.list("/scratch")? {
            self.root.remove_file(&format!("/scratch/{name}"))?;
        }
        if is_new {
            self.write("/format", &FORMAT)?;
        }
        Ok(())
    }

    pub(crate) fn ensure_folder(&self, folder: &str) -> io::Result<()> {
        if self.root.stat(folder)?.is_none() {
            self.root.make_folder(folder, 0o700)?;
            self.root.sync(crate::path::parent(folder))?;
        }
        Ok(())
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.dir.join(path.trim_start_matches('/'))
    }

    /// A file that goes when it is dropped, or else at the next start.
    pub(crate) fn scratch(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.dir.join("scratch"))
    }

    /// Gives a scratch file a lasting name, which is durable once its folder is synced.
    pub(crate) fn adopt(&self, scratch: &Path, path: &str) -> io::Result<()> {
        let name = scratch.file_name().unwrap_or_default().to_string_lossy();
        self.root.rename(&format!("/scratch/{name}"), path)
    }

    /// Atomic and durable, and makes its folder's other names durable too.
    pub(crate) fn write(&self, path: &str, value: &impl Serialize) -> io::Result<()> {
        let scratch = self.scratch()?;
        let mut json = BufWriter::new(scratch.as_file());
        (serde_json::to_writer(&mut json, value).map_err(io::Error::from))
            .and_then(|()| json.flush())
            .and_then(|()| scratch.as_file().sync_data())
            .map_err(|error| self.root.blame(path, error))?;
        self.adopt(scratch.path(), path)?;
        self.root.sync(crate::path::parent(path))
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, path: &str) -> io::Result<Option<T>> {
        let Some(mut file) = if_present(self.root.open_file(path))? else { return Ok(None) };
        // Several times as fast as parsing from the file, which goes byte by byte.
        let mut json = Vec::new();
        let value = file.read_to_end(&mut json).and_then(|_| Ok(serde_json::from_slice(&json)?));
        value.map(Some).map_err(|error| self.root.blame(path, error))
    }

    /// Every plugin that has a folder, installed or not.
    pub(crate) fn plugins(&self) -> io::Result<Vec<PluginName>> {
        Ok(self.root.list("/plugins")?.into_iter().map(Into::into).collect())
    }

    /// What the last committed change left. `None` if the plugin is not installed.
    pub(crate) fn record(&self, plugin: &PluginName) -> io::Result<Option<Record>> {
        #[derive(Deserialize)]
        struct Outcome {
            record: Option<Record>,
        }
        for stage in [Stage::Committed, Stage::Settled] {
            if let Some(Outcome { record }) = self.read(&journal_path(plugin, stage))? {
                return Ok(record);
            }
        }
        Ok(None)
    }

    pub(crate) fn records(&self) -> io::Result<BTreeMap<PluginName, Record>> {
        let mut records = BTreeMap::new();
        for plugin in self.plugins()? {
            records.extend(self.record(&plugin)?.map(|record| (plugin, record)));
        }
        Ok(records)
    }

    /// Deletes the revisions and originals that `record` has no use for.
    pub(crate) fn collect(&self, plugin: &PluginName, record: Option<&Record>) -> io::Result<()> {
        let folder = plugin_path(plugin);
        let Some(record) = record else { return self.root.remove_tree(&folder) };
        let mut needed = vec![
            journal_path(plugin, Stage::Settled),
            readbacks_path(plugin),
            backoff_path(plugin),
        ];
        needed.extend(record.original_packs().into_iter().map(|id| originals_path(plugin, id)));
        (self.root.list(&folder)?.into_iter())
            .filter(|file| !record.revisions().any(|name| revision::is_pack_of(name, file)))
            .map(|file| format!("{folder}/{file}"))
            .filter(|path| !needed.contains(path))
            .try_for_each(|path| self.root.remove_file(&path))
    }
}

/// Whether a plugin's or a revision's name can be a file's.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains(['/', '\0'])
}

pub(crate) fn plugin_path(plugin: &PluginName) -> String {
    format!("/plugins/{plugin}")
}

pub(crate) fn journal_path(plugin: &PluginName, stage: Stage) -> String {
    let name = match stage {
        Stage::Pending => "pending",
        Stage::Committed => "committed",
        Stage::Settled => "installed",
    };
    format!("{}/{name}.json", plugin_path(plugin))
}

pub(crate) fn revision_path(
    plugin: &PluginName,
    revision: &RevisionName,
    variant: Option<u32>,
) -> String {
    let variant = variant.map(|index| format!("@{index}")).unwrap_or_default();
    format!("{}/{revision}{variant}.revision", plugin_path(plugin))
}

pub(crate) fn readbacks_path(plugin: &PluginName) -> String {
    format!("{}/sysctls.json", plugin_path(plugin))
}

pub(crate) fn backoff_path(plugin: &PluginName) -> String {
    format!("{}/drift.json", plugin_path(plugin))
}

pub(crate) fn originals_path(plugin: &PluginName, transaction: u32) -> String {
    format!("{}/{transaction:08x}.originals", plugin_path(plugin))
}
