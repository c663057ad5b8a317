//! A folder that no operation can leave.
//!
//! Only [`Root::resolve`] follows symbolic links, and it holds them inside. Everything else takes a
//! resolved path and passes through no link, so one that appears later leads nowhere, and each file
//! has one name to be owned under.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use refit_archive::path;
use rustix::{
    fs::{self, Access, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, StatVfs, Uid},
    io::Errno,
    process::{getegid, geteuid},
};
use serde::{Deserialize, Serialize};

use crate::{
    attributes::{self, Attributes},
    fault,
};

const PASSAGE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(crate) struct Root {
    top: Arc<OwnedFd>,
    /// Prefixed to each path in an error message.
    label: Arc<str>,
    /// A folder that is open already.
    near: Option<(String, Arc<OwnedFd>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) user: u32,
    pub(crate) group: u32,
}

impl Owner {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self { user: stat.st_uid, group: stat.st_gid }
    }

    pub(crate) fn sidecar() -> Self {
        Self { user: geteuid().as_raw(), group: getegid().as_raw() }
    }
}

/// Who may do what with a file. With `None`, that part stays as a new file has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Permissions {
    pub(crate) mode: u32,
    pub(crate) owner: Option<Owner>,
    pub(crate) attributes: Option<Attributes>,
}

impl Permissions {
    pub(crate) fn of_mode(mode: u32) -> Self {
        Self { mode, ..Self::default() }
    }
}

pub(crate) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn is_same_file(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

impl Root {
    pub(crate) fn open(top: &Path, label: &str) -> io::Result<Self> {
        let top = fs::open(top, PASSAGE, Mode::empty())?.into();
        Ok(Self { top, label: label.into(), near: None })
    }

    /// The same root, for much work in one folder, which it then looks up only once.
    /// It would not notice if that folder were replaced, so it must not be kept.
    pub(crate) fn near(&self, folder: &str) -> Self {
        let near = self.walk(folder).ok().map(|opened| (folder.into(), opened));
        Self { top: self.top.clone(), label: self.label.clone(), near }
    }

    pub(crate) fn resolve(&self, path: &str) -> io::Result<String> {
        Ok(path::resolve(path, |path| self.read_link(path))?.path)
    }

    /// Resolves the folders above `path`, but not its last name, which may be a link itself.
    pub(crate) fn resolve_parent(&self, path: &str) -> io::Result<String> {
        let (folder, name) = path::split(path);
        Ok(format!("{}/{name}", self.resolve(folder)?))
    }

    /// Follows links, to read one of the system's own files.
    pub(crate) fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::copy(&mut self.open_file(&self.resolve(path)?)?, &mut bytes)?;
        Ok(bytes)
    }

    /// The same, for one that may be missing.
    pub(crate) fn read_text(&self, path: &str) -> io::Result<Option<String>> {
        Ok(if_present(self.read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// Follows links.
    pub(crate) fn leads_to(&self, path: &str) -> Option<FileType> {
        self.stat(&self.resolve(path).ok()?).ok()?.as_ref().map(file_type)
    }

    pub(crate) fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        if_present(self.at(path, |at, name| fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW)))
    }

    pub(crate) fn kind(&self, path: &str) -> io::Result<Option<FileType>> {
        Ok(self.stat(path)?.as_ref().map(file_type))
    }

    /// `None` unless `path` is a link.
    pub(crate) fn read_link(&self, path: &str) -> io::Result<Option<String>> {
        if self.kind(path)? != Some(FileType::Symlink) {
            return Ok(None);
        }
        let target = |at: BorrowedFd, name: &str| {
            fs::readlinkat(at, name, [])?.into_string().or(Err(Errno::ILSEQ))
        };
        self.at(path, target).map(Some)
    }

    pub(crate) fn open_file(&self, path: &str) -> io::Result<File> {
        // Not blocking, in case a pipe has taken the file's place.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.at(path, |at, name| fs::openat(at, name, flags, Mode::empty())).map(File::from)
    }

    /// A file's first bytes. `None` if nothing is there, and `InvalidData` if it is no plain file.
    pub(crate) fn head(&self, path: &str, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(kind) = self.kind(path)? else { return Ok(None) };
        if kind != FileType::RegularFile {
            return Err(self
                .blame(path, io::Error::new(ErrorKind::InvalidData, "it is not a regular file")));
        }
        let mut bytes = Vec::new();
        self.open_file(path)?.take(limit as u64).read_to_end(&mut bytes).map(|_| Some(bytes))
    }

    pub(crate) fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open_file(folder)?)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub(crate) fn filesystem(&self, folder: &str) -> io::Result<StatVfs> {
        self.walk(folder).and_then(fs::fstatvfs).map_err(|error| self.blame(folder, error.into()))
    }

    pub(crate) fn may_write_in(&self, folder: &str) -> bool {
        let access = Access::WRITE_OK | Access::EXEC_OK;
        self.at(folder, |at, name| fs::accessat(at, name, access, AtFlags::empty())).is_ok()
    }

    /// A new file, which only its owner can read.
    pub(crate) fn create(&self, path: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        self.change(path, |at, name| fs::openat(at, name, flags, mode)).map(File::from)
    }

    pub(crate) fn attributes(&self, path: &str) -> io::Result<Attributes> {
        self.at(path, attributes::read)
    }

    /// The permissions to give a file that replaces this one. `None` if it is not a regular file.
    pub(crate) fn permissions(&self, path: &str) -> io::Result<Option<Permissions>> {
        let stat = self.stat(path)?.filter(|stat| file_type(stat) == FileType::RegularFile);
        let Some(stat) = stat else { return Ok(None) };
        let mut attributes = self.attributes(path)?;
        attributes.remove(attributes::CONTENT_SIGNATURE);
        let (mode, owner) = (stat.st_mode & 0o7777, Some(Owner::of(&stat)));
        Ok(Some(Permissions { mode, owner, attributes: Some(attributes) }))
    }

    /// Creates a file, and syncs its content.
    pub(crate) fn write(&self, path: &str, content: &[u8], with: &Permissions) -> io::Result<()> {
        let mut file = self.create(path)?;
        file.write_all(content).map_err(|error| self.blame(path, error))?;
        self.set_permissions(path, Some(&file), with)?;
        file.sync_all().map_err(|error| self.blame(path, error))
    }

    /// In this order, since a change of owner clears capabilities and the setuid bit, and an ACL
    /// changes the mode. With no `file` it is a link, which has no mode.
    pub(crate) fn set_permissions(
        &self,
        path: &str,
        file: Option<&File>,
        Permissions { mode, owner, attributes }: &Permissions,
    ) -> io::Result<()> {
        self.set_owner(path, *owner)?;
        if let Some(wanted) = attributes {
            self.change(path, |at, name| attributes::write(at, name, wanted))?;
        }
        Ok(file.map_or(Ok(()), |file| fs::fchmod(file, Mode::from_raw_mode(*mode)))?)
    }

    /// Empties a file that exists, to write it in place.
    pub(crate) fn overwrite(&self, path: &str) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        self.change(path, |at, name| fs::openat(at, name, flags | OFlags::CLOEXEC, Mode::empty()))
            .map(File::from)
    }

    /// The folder gets `mode`, whatever the umask, and keeps a setgid bit that it inherits.
    pub(crate) fn make_folder(&self, path: &str, mode: u32) -> io::Result<()> {
        self.change(path, |at, name| fs::mkdirat(at, name, mode.into()))?;
        let folder = self.open_file(path)?;
        let made = fs::fstat(&folder)?.st_mode;
        if made & mode != mode {
            fs::fchmod(folder, Mode::from_raw_mode(made | mode))?;
        }
        Ok(())
    }

    pub(crate) fn symlink(&self, path: &str, target: &str) -> io::Result<()> {
        self.change(path, |at, name| fs::symlinkat(target, at, name))
    }

    pub(crate) fn set_owner(&self, path: &str, owner: Option<Owner>) -> io::Result<()> {
        let Some(owner) = owner else { return Ok(()) };
        let (user, group) = (Some(Uid::from_raw(owner.user)), Some(Gid::from_raw(owner.group)));
        self.change(path, |at, name| {
            match fs::chownat(at, name, user, group, AtFlags::SYMLINK_NOFOLLOW) {
                // Only root can give a file away, and the content matters more.
                Err(Errno::PERM) => Ok(()),
                result => result,
            }
        })
    }

    pub(crate) fn hard_link(&self, from: &str, to: &str) -> io::Result<()> {
        let (folder, new) = path::split(to);
        self.change(from, |at, old| fs::linkat(at, old, self.walk(folder)?, new, AtFlags::empty()))
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (folder, old) = path::split(from);
        self.change(to, |at, new| fs::renameat(self.walk(folder)?, old, at, new))
    }

    /// Replaces `path`, atomically and durably, with what `make` creates at the temporary path that
    /// it is given.
    pub(crate) fn replace(
        &self,
        path: &str,
        make: impl FnOnce(&str) -> io::Result<()>,
    ) -> io::Result<()> {
        let fresh = format!("{}/.refit.new", path::parent(path));
        self.remove_file(&fresh)?;
        make(&fresh).inspect_err(|_| drop(self.remove_file(&fresh)))?;
        self.rename(&fresh, path)?;
        self.sync(path::parent(path))
    }

    /// Removes whatever is at `path`, unless that is a folder.
    pub(crate) fn remove_file(&self, path: &str) -> io::Result<()> {
        match self.kind(path)? {
            None | Some(FileType::Directory) => Ok(()),
            Some(_) => self.change(path, |at, name| fs::unlinkat(at, name, AtFlags::empty())),
        }
    }

    pub(crate) fn remove_folder_if_empty(&self, path: &str) -> io::Result<()> {
        if self.kind(path)? != Some(FileType::Directory) {
            return Ok(());
        }
        self.change(path, |at, name| match fs::unlinkat(at, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            // Someone has mounted on it or protected it, so it stays.
            Err(Errno::BUSY | Errno::ACCESS | Errno::PERM | Errno::ROFS) => Ok(()),
            result => result,
        })
    }

    pub(crate) fn remove_tree(&self, path: &str) -> io::Result<()> {
        match self.kind(path)? {
            None => Ok(()),
            Some(FileType::Directory) => {
                for name in self.list(path)? {
                    self.remove_tree(&format!("{path}/{name}"))?;
                }
                self.remove_folder_if_empty(path)
            }
            Some(_) => self.remove_file(path),
        }
    }

    /// Makes a file's content, or a folder's names, durable. What is gone needs nothing.
    pub(crate) fn sync(&self, path: &str) -> io::Result<()> {
        fault::point()?;
        let Some(file) = self.open_to_sync(path)? else { return Ok(()) };
        file.sync_all().map_err(|error| self.blame(path, error))
    }

    /// Makes everything durable on each filesystem that holds one of `folders`.
    pub(crate) fn sync_filesystems(&self, folders: &BTreeSet<&str>) -> io::Result<()> {
        fault::point()?;
        let mut synced = BTreeSet::new();
        for folder in folders {
            if let Some(file) = self.open_to_sync(folder)?
                && synced.insert(fs::fstat(&file)?.st_dev)
            {
                fs::syncfs(file).map_err(|error| self.blame(folder, error.into()))?;
            }
        }
        Ok(())
    }

    /// Puts `path` into an error that does not name it.
    pub(crate) fn blame(&self, path: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}{}: {error}", self.label, path::shown(path)))
    }

    fn open_to_sync(&self, path: &str) -> io::Result<Option<File>> {
        match self.kind(path)? {
            Some(FileType::Directory | FileType::RegularFile) => self.open_file(path).map(Some),
            _ => Ok(None),
        }
    }

    fn change<T>(
        &self,
        path: &str,
        operation: impl FnOnce(BorrowedFd, &str) -> Result<T, Errno>,
    ) -> io::Result<T> {
        fault::point()?;
        self.at(path, operation)
    }

    fn at<T>(
        &self,
        path: &str,
        operation: impl FnOnce(BorrowedFd, &str) -> Result<T, Errno>,
    ) -> io::Result<T> {
        let (folder, name) = if path.is_empty() { ("", ".") } else { path::split(path) };
        let result = self.walk(folder).and_then(|at| operation(at.as_fd(), downward(name)?));
        result.map_err(|error| self.blame(path, error.into()))
    }

    /// Opens a folder without following links. That takes one call from Linux 5.6 on. If the call
    /// fails for any reason, the stepwise walk decides.
    fn walk(&self, folder: &str) -> Result<Arc<OwnedFd>, Errno> {
        if let Some((_, opened)) = self.near.as_ref().filter(|it| it.0 == folder) {
            return Ok(opened.clone());
        }
        // The kernel accepts a `..` that stays beneath the top, which would give a file a second
        // name.
        folder.split('/').try_for_each(|name| downward(name).map(drop))?;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        fs::openat2(&self.top, format!(".{folder}"), PASSAGE, Mode::empty(), confined)
            .or_else(|_| self.walk_stepwise(folder))
            .map(Arc::new)
    }

    fn walk_stepwise(&self, folder: &str) -> Result<OwnedFd, Errno> {
        let top = rustix::io::fcntl_dupfd_cloexec(&self.top, 0)?;
        folder.split('/').skip(1).try_fold(top, |at, name| {
            fs::openat(at, name, PASSAGE | OFlags::NOFOLLOW, Mode::empty())
        })
    }
}

fn downward(name: &str) -> Result<&str, Errno> {
    if name == ".." { Err(Errno::INVAL) } else { Ok(name) }
}

/// `None` if the path, or a folder on the way to it, is not there.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_write_passes_through_a_link_or_above_the_top() {
        let outside = tempfile::tempdir().unwrap();
        let top = outside.path().join("top");
        std::fs::create_dir_all(top.join("in")).unwrap();
        std::os::unix::fs::symlink(outside.path(), top.join("out")).unwrap();
        let root = Root::open(&top, "").unwrap();
        for path in ["/out/file", "/../file", "/in/../file", "/out"] {
            assert!(root.create(path).is_err(), "{path}");
        }
        assert!(!outside.path().join("file").exists());
    }

    #[test]
    fn a_kernel_without_openat2_reaches_the_same_folders() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(top.path().join("a/b")).unwrap();
        std::os::unix::fs::symlink("a", top.path().join("link")).unwrap();
        let root = Root::open(top.path(), "").unwrap();
        let inode =
            |folder: Result<Arc<OwnedFd>, Errno>| folder.and_then(fs::fstat).map(|it| it.st_ino);
        for folder in ["", "/a", "/a/b", "/a/missing", "/link", "/link/b"] {
            assert_eq!(
                inode(root.walk(folder)),
                inode(root.walk_stepwise(folder).map(Arc::new)),
                "{folder}"
            );
        }
    }
}
