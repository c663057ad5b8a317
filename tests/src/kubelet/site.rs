//! What a cluster occupies on this machine, and its removal however the owner ends.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cgroup::Cgroups;
use super::network;
use crate::control_plane::logs;
use crate::paths::{product, scratch};
use crate::process::{Cmd, ProcessRecord, Watchdog};

const PREFIX: &str = "refit-kubelets";

/// A folder with a random name. The cluster's namespaces and cgroups start with the same name.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) dir: PathBuf,
    _watchdog: Watchdog,
}

impl Site {
    pub(super) fn claim() -> Result<Self> {
        let dir = scratch(PREFIX)?;
        let clear = Cmd::new(product("refit-dev")?).arg("clear-kubelets").arg(dir.path());
        Ok(Self { _watchdog: Watchdog::arm(&clear)?, dir: dir.keep() })
    }

    pub(super) fn name(&self) -> Result<&str> {
        name(&self.dir)
    }

    /// The image archives that every node imports when it boots.
    pub(super) fn images(&self) -> PathBuf {
        self.dir.join("images")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Err(error) = clear(&self.dir) {
            eprintln!("cannot clear {}: {error:#}", self.dir.display());
        }
    }
}

/// Removes the processes, namespaces, cgroups and files of the cluster in `dir`.
pub fn clear(dir: &Path) -> Result<()> {
    let name = name(dir)?;
    let ours = |other: &str| other.split('.').next() == Some(name);
    ProcessRecord::all(&logs(dir)).iter().for_each(ProcessRecord::kill);
    let namespaces = network::remove(ours);
    Cgroups::detect()?.remove(ours)?;
    fs::remove_dir_all(dir)?;
    namespaces
}

fn name(dir: &Path) -> Result<&str> {
    (dir.file_name().and_then(|name| name.to_str()))
        .filter(|name| name.starts_with(PREFIX))
        .with_context(|| format!("{} is not the folder of a kubelet cluster", dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_anything_else_is_not_cleared() {
        let other = tempfile::tempdir().unwrap();
        let error = clear(other.path()).unwrap_err().to_string();
        assert!(error.contains("not the folder of a kubelet cluster"), "{error}");
        assert!(other.path().exists());
    }
}
