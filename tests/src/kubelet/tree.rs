//! A picture of a node's files, to show that a removal or an undo leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::disk::Disk;
use super::vm::VirtualMachine;
use crate::origin::sha256;
use crate::paths::text;

/// Logs, and the working state of the node's own programs and of Refit.
const IGNORED: [&str; 6] = [
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/lib/refit",
    "/var/lib/systemd",
    "/var/log",
];

/// Plugins write here, so it is compared although it is inside an ignored folder.
const SECCOMP_PROFILES: &str = "/var/lib/kubelet/seccomp";

/// Each path's type, mode, owner, and content or target.
#[derive(Debug, Default)]
pub struct Tree(BTreeMap<PathBuf, String>);

impl Tree {
    pub(super) fn of(disk: &Disk) -> Result<Self> {
        let mut tree = Self::default();
        tree.add(Path::new("/"), &disk.root())?;
        tree.add(Path::new("/usr"), &disk.usr_changes())?;
        if disk.locate(SECCOMP_PROFILES).exists() {
            tree.add(Path::new(SECCOMP_PROFILES), &disk.locate(SECCOMP_PROFILES))?;
        }
        Ok(tree)
    }

    /// An emulated processor is slow, so this lists only where plugins and packages write, and
    /// hashes only the configuration.
    pub(super) fn of_virtual(machine: &VirtualMachine) -> Result<Self> {
        let find = |arguments: String| {
            machine.run(&["sh".into(), "-c".into(), format!("find {arguments}")], &[])
        };
        let places = "/boot/grub/*.cfg /etc /opt /usr/local /usr/bin /usr/sbin /usr/lib/systemd";
        let paths = find(format!(
            r"{places} /var/lib/kubelet -path '/var/lib/kubelet/*' ! -path '{SECCOMP_PROFILES}*' -prune \
              -o -type f -printf '%p\t%M %U:%G %s\n' -o -printf '%p\t%M %U:%G %l\n'"
        ))?;
        let paths = paths.lines().filter_map(|line| line.split_once('\t'));
        let mut tree = Self(paths.map(|(path, about)| (path.into(), about.into())).collect());
        let sums = find("/boot/grub/*.cfg /etc -type f -exec md5sum {} +".into())?;
        for (sum, path) in sums.lines().filter_map(|line| line.split_once("  ")) {
            tree.0.entry(path.into()).or_default().push_str(&format!(" {sum}"));
        }
        Ok(tree)
    }

    /// A line for each path that is not as it was.
    pub fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let paths: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).collect();
        (paths.into_iter().map(|path| (path, earlier.0.get(path), self.0.get(path))))
            .filter(|(_, was, is)| was != is)
            .map(|(path, was, is)| format!("{}: {was:?} became {is:?}", path.display()))
            .collect()
    }

    fn add(&mut self, path: &Path, stored: &Path) -> Result<()> {
        if IGNORED.map(Path::new).contains(&path) {
            return Ok(());
        }
        let description = describe(stored)?;
        let is_folder = fs::symlink_metadata(stored)?.is_dir();
        if is_folder {
            for entry in fs::read_dir(stored)? {
                let entry = entry?;
                self.add(&path.join(entry.file_name()), &entry.path())?;
            }
        }
        // The overlay keeps a copy of each of this machine's folders that the node has written in.
        let is_copy = is_folder
            && path.starts_with("/usr")
            && describe(path).is_ok_and(|original| original == description);
        if !is_copy {
            self.0.insert(path.to_owned(), description);
        }
        Ok(())
    }
}

fn describe(path: &Path) -> Result<String> {
    let metadata = fs::symlink_metadata(path)?;
    let content = match metadata.file_type() {
        kind if kind.is_file() => sha256(&fs::read(path)?),
        kind if kind.is_symlink() => text(fs::read_link(path)?),
        _ => String::new(),
    };
    Ok(format!("{:o} {}:{} {content}", metadata.mode(), metadata.uid(), metadata.gid()))
}
