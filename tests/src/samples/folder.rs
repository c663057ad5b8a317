//! What one version's samples hold, and how they are read.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde::de::DeserializeOwned;

use crate::local::Fleet;
use crate::paths::repo;

/// The sampled fleet, and its release that is healthy on both nodes.
pub const FLEET: &str = "sample";
/// The node that was idle.
pub const IDLE: &str = "sample-1";
/// The node that was killed with a change applied, and not yet committed.
pub const BUSY: &str = "sample-2";
/// The release of that change, and the file in which it puts its version.
pub const PENDING: (&str, &str) = ("sample-pending", "/etc/pending");
/// What the hosts had before any release.
pub const ORIGINALS: [(&str, &str); 2] =
    [("/etc/motd", "original\n"), ("/etc/daemon.toml", "[limits]\nfiles = 1_024 # theirs\n")];

/// Each resource's objects are in `RESOURCE.json`.
pub(super) const RESOURCES: [&str; 6] = [
    "pluginreleases",
    "nodecapabilities",
    "synctasks",
    "controllerrevisions",
    "secrets",
    "configmaps",
];

/// The folder of one version's samples.
#[derive(Debug)]
pub struct Samples(pub(super) PathBuf);

impl Samples {
    /// The samples of every version, including the one that is being built.
    pub fn all() -> Result<Vec<Self>> {
        ensure!(Self::current().0.exists(), "this version has no samples; run `make samples`");
        fs::read_dir(repo().join("tests/samples"))?.map(|it| Ok(Self(it?.path()))).collect()
    }

    pub(super) fn current() -> Self {
        Self(repo().join("tests/samples").join(env!("CARGO_PKG_VERSION")))
    }

    /// The objects of one resource, such as `synctasks`.
    pub fn objects<K: DeserializeOwned>(&self, resource: &str) -> Result<Vec<K>> {
        let path = self.0.join(format!("{resource}.json"));
        serde_json::from_slice(&fs::read(&path)?).with_context(|| path.display().to_string())
    }

    /// A node's `root` and `state` folders. They are archived, since Git keeps neither modes nor
    /// empty folders.
    pub fn disk(&self, node: &str) -> Result<tar::Archive<GzDecoder<File>>> {
        Ok(tar::Archive::new(GzDecoder::new(File::open(self.disk_path(node))?)))
    }

    pub fn packets(&self) -> Result<Vec<Vec<u8>>> {
        fs::read_to_string(self.packets_path())?.lines().map(|it| Ok(hex::decode(it)?)).collect()
    }

    /// Gives an empty cluster these objects and disks.
    pub fn restore(&self, fleet: &Fleet) -> Result<()> {
        for resource in RESOURCES {
            self.objects(resource)?
                .iter()
                .try_for_each(|object| fleet.plane().put_in_etcd(resource, object))?;
        }
        for node in [IDLE, BUSY] {
            self.disk(node)?.unpack(fleet.plane().dir().join("nodes").join(node))?;
        }
        Ok(())
    }

    pub(super) fn disk_path(&self, node: &str) -> PathBuf {
        self.0.join(format!("{node}.tar.gz"))
    }

    pub(super) fn packets_path(&self) -> PathBuf {
        self.0.join("packets.hex")
    }
}
