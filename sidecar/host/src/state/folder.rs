//! Opens the state folder, and reads and writes its files. Whatever is in the way is set aside.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use refit_api::{BadValue, PluginName};
use rustix::fs::FileType;
use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use super::paths;
use crate::root::{Root, if_present};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another sidecar is using {0}; stop it, or give this one its own state folder")]
    Locked(PathBuf),
    #[error(
        "{path} has format {found}, and this sidecar reads format {FORMAT}; \
         run the newer Refit that wrote it"
    )]
    Format { path: PathBuf, found: u32 },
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
    lock: File,
}

impl State {
    /// Takes the gate, which a rescue holds for as long as it works. A sidecar holds it only while
    /// it takes the folder's lock. So whoever has the gate and finds the folder locked knows that a
    /// sidecar is running.
    pub(crate) fn gate(dir: &Path) -> Result<File, OpenError> {
        let gate = fs::create_dir_all(dir).and_then(|()| own_file(dir, "gate"));
        gate.and_then(|gate| gate.lock().map(|()| gate)).map_err(OpenError::at(dir))
    }

    pub(crate) fn open(dir: &Path) -> Result<Self, OpenError> {
        let failed = OpenError::at(dir);
        fs::create_dir_all(dir).map_err(&failed)?;
        let lock = own_file(dir, "lock").map_err(&failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(dir.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let root = Root::open(dir, &dir.to_string_lossy()).map_err(&failed)?;
        let state = Self { root, dir: dir.into(), lock };
        // A file that is not a number is damaged, and does not mean a newer format.
        let format = state.read("/format").unwrap_or_default();
        if let Some(found) = format.filter(|found| *found > FORMAT) {
            return Err(OpenError::Format { path: dir.into(), found });
        }
        state.create_folders().map_err(&failed)?;
        if format != Some(FORMAT) {
            state.write("/format", &FORMAT).map_err(failed)?;
        }
        Ok(state)
    }

    fn create_folders(&self) -> io::Result<()> {
        ["/plugins", "/outcomes", "/scratch"].iter().try_for_each(|it| self.ensure_folder(it))?;
        for name in self.root.list("/scratch")? {
            let _harmless = self.root.remove_tree(&format!("/scratch/{name}"));
        }
        Ok(())
    }

    pub(crate) fn ensure_folder(&self, folder: &str) -> io::Result<()> {
        match self.root.kind(folder)? {
            Some(FileType::Directory) => return Ok(()),
            Some(_) => self.set_aside(folder)?,
            None => {}
        }
        self.root.make_folder(folder, 0o700)?;
        self.root.sync(refit_archive::path::parent(folder))
    }

    pub(crate) fn set_aside(&self, path: &str) -> io::Result<()> {
        set_aside(&self.dir, &self.path(path))
    }

    /// Opens or creates a file at the top of the folder, such as a lock, whose content does not
    /// matter.
    pub(crate) fn own_file(&self, name: &str) -> io::Result<File> {
        own_file(&self.dir, name)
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
        if self.root.kind(path)? == Some(FileType::Directory) {
            self.set_aside(path)?;
        }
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
        self.root.sync(refit_archive::path::parent(path))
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
        let names = self.root.list("/plugins")?.into_iter().map(PluginName::from);
        let is_folder =
            |it: &_| matches!(self.root.kind(&paths::folder(it)), Ok(Some(FileType::Directory)));
        Ok(names.filter(|name| paths::is_plain_name(name) && is_folder(name)).collect())
    }
}

/// Whether an error in reading means that the file will never be of use.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    use ErrorKind::{InvalidData, IsADirectory, NotFound, UnexpectedEof};
    matches!(error.kind(), InvalidData | IsADirectory | NotFound | UnexpectedEof)
}

fn own_file(dir: &Path, name: &str) -> io::Result<File> {
    let path = dir.join(name);
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        set_aside(dir, &path)?;
    }
    File::options().write(true).create(true).truncate(false).open(path)
}

fn set_aside(dir: &Path, path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().display();
    let aside = dir.join(format!("damaged-{:08x}-{name}", fastrand::u32(..)));
    tracing::warn!(?path, ?aside, "setting aside what is damaged or foreign");
    fs::rename(path, aside)
}

/// A child that has been forked, and has yet to start its program, would otherwise keep the lock.
impl Drop for State {
    fn drop(&mut self) {
        let _released_at_the_latest_on_exit = self.lock.unlock();
    }
}
