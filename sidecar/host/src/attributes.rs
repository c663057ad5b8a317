//! A file's extended attributes: its ACL, SELinux label, capabilities and whatever else it has.

use std::{
    collections::BTreeMap,
    os::fd::{AsRawFd, BorrowedFd},
};

use rustix::{
    buffer::spare_capacity,
    fs::{XattrFlags, lgetxattr, llistxattr, lremovexattr, lsetxattr},
    io::{Errno, Result},
};

/// Each name with its value in hex.
pub(crate) type Attributes = BTreeMap<String, String>;

/// The kernel's limit on a value, and on the list of names.
const MAX_BYTES: usize = 64 << 10;
/// IMA and EVM signatures are valid for only one content and one inode, so they must not be copied
/// to another file.
pub(crate) const CONTENT_SIGNATURE: &str = "security.ima";
const INODE_SIGNATURE: &str = "security.evm";

pub(crate) fn read(folder: BorrowedFd, name: &str) -> Result<Attributes> {
    let (path, mut names) = (path(folder, name), Vec::with_capacity(MAX_BYTES));
    match llistxattr(&path, spare_capacity(&mut names)) {
        Err(Errno::NOTSUP) => {}
        result => drop(result?),
    }
    let value = |name: &str| {
        let mut value = Vec::with_capacity(MAX_BYTES);
        lgetxattr(&path, name, spare_capacity(&mut value))?;
        Ok((name.into(), hex::encode(value)))
    };
    let names = String::from_utf8(names).or(Err(Errno::ILSEQ))?;
    names.split_terminator('\0').filter(|name| *name != INODE_SIGNATURE).map(value).collect()
}

/// Sets `wanted` and removes all others, such as the ACL that a new file inherits. Extra
/// `security.*` attributes stay, since a security module has set them.
pub(crate) fn write(folder: BorrowedFd, name: &str, wanted: &Attributes) -> Result<()> {
    let (path, found) = (path(folder, name), read(folder, name)?);
    let is_extra = |name: &&String| !wanted.contains_key(*name) && !name.starts_with("security.");
    found.keys().filter(is_extra).try_for_each(|name| lremovexattr(&path, name))?;
    for (name, value) in wanted.iter().filter(|(name, value)| found.get(*name) != Some(value)) {
        let value = hex::decode(value).or(Err(Errno::INVAL))?;
        lsetxattr(&path, name, &value, XattrFlags::empty())?;
    }
    Ok(())
}

/// Goes through `/proc`, since only recent kernels have xattr calls that are relative to an open
/// folder.
fn path(folder: BorrowedFd, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())
}
