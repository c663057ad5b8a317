//! Pure: the documents of a container image, in OCI's form or Docker's.

use std::collections::BTreeMap;

use refit_api::{Arch, Digest};
use serde::Deserialize;

use crate::error::Error;

/// An index has `manifests`, and an image a `config` and `layers`.
#[derive(Debug, Deserialize)]
pub struct Manifest {
    #[serde(rename = "schemaVersion")]
    _schema_version: u8,
    #[serde(default)]
    pub(crate) manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    pub(crate) layers: Vec<Descriptor>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    pub(crate) digest: Digest,
    #[serde(default)]
    pub(crate) size: u64,
    #[serde(default)]
    pub(crate) media_type: String,
    #[serde(default)]
    pub(crate) annotations: BTreeMap<String, String>,
    platform: Option<ImageConfig>,
}

/// What an image's config, or an index's entry, says of where it runs.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ImageConfig {
    os: String,
    architecture: String,
    variant: String,
}

impl ImageConfig {
    /// Refuses a config for another platform. An image that names no architecture holds only data,
    /// and passes.
    pub fn check(document: &[u8], arch: Arch) -> Result<(), String> {
        match serde_json::from_slice::<Self>(document).unwrap_or_default() {
            it if ["", "unknown"].contains(&&*it.architecture) || it.fits(arch) => Ok(()),
            Self { os, architecture, .. } => {
                Err(format!("it is for {os}/{architecture}, and not for linux/{arch}"))
            }
        }
    }

    fn fits(&self, arch: Arch) -> bool {
        self.os == "linux" && self.architecture.parse().ok() == Some(arch)
    }
}

impl Manifest {
    pub fn parse(document: &[u8]) -> Result<Self, Error> {
        let is_one = |it: &Self| !it.manifests.is_empty() || !it.layers.is_empty();
        let parsed = serde_json::from_slice(document).ok().filter(is_one);
        parsed.ok_or_else(|| Error::bad_artifact("it is no index or manifest of an image"))
    }

    /// The next document on the way to an architecture's layers. `None` if this one has them.
    pub fn next_for(&self, arch: Arch) -> Result<Option<&Digest>, String> {
        let fitting =
            self.manifests.iter().filter(|it| it.platform.as_ref().is_none_or(|it| it.fits(arch)));
        // The lowest variant, such as amd64's `v1` beside `v3`, runs on every processor.
        match fitting
            .min_by_key(|it| (it.platform.is_none(), it.platform.as_ref().map(|it| &it.variant)))
        {
            None if !self.manifests.is_empty() => Err(format!("it has no image for linux/{arch}")),
            found => Ok(found.map(|it| &it.digest)),
        }
    }

    pub fn config(&self) -> Option<&Digest> {
        self.config.as_ref().map(|it| &it.digest)
    }

    /// The topmost first.
    pub fn layers(&self) -> impl Iterator<Item = &Digest> {
        self.layers.iter().rev().map(|it| &it.digest)
    }

    /// Every manifest, config and layer that it refers to.
    pub fn parts(&self) -> impl Iterator<Item = &Digest> {
        self.manifests.iter().map(|it| &it.digest).chain(self.config()).chain(self.layers())
    }
}
