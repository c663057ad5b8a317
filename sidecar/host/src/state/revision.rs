//! An unpacked revision: a pack of its files, whose index says where each one goes.

use std::{collections::BTreeMap, fs, io, path::Path};

use refit_api::{Body, Content, Labels, PluginName, RevisionName, RevisionRef};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};

use super::{
    Archive, Blob, Pack, State,
    paths::{self, is_pack_of, is_plain_name},
};
use crate::redaction::Redactor;

/// What a revision puts at each path.
pub(crate) type Layout = BTreeMap<String, Item>;

pub(crate) type Item<B = Blob> = refit_archive::Item<B>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) reference: RevisionRef,
    /// Whole, with its variants.
    pub(crate) content: Content,
    pub(crate) variant: Option<u32>,
    /// The pack stores the labels of the first install. A later install replaces them in memory.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(crate) labels: Labels,
    pub(crate) layout: Layout,
    /// The file capabilities of some of its paths, in hex.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) capabilities: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) packages: Vec<Archive>,
}

impl Manifest {
    /// The content of the variant that this node gets.
    pub(crate) fn chosen(&self) -> &Content {
        self.content.variant(self.variant).unwrap_or(&self.content)
    }

    /// The contents of the files that come from Secrets.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Blob> {
        let files = self.chosen().files.iter().filter(|file| matches!(file.body, Body::Secret(_)));
        files.filter_map(|file| match self.layout.get(&file.path)? {
            Item::File { content, .. } => Some(*content),
            _ => None,
        })
    }
}

impl Pack {
    pub(crate) fn register_secrets(
        &self,
        manifest: &Manifest,
        redactor: &Redactor,
    ) -> io::Result<()> {
        manifest.secrets().try_for_each(|blob| {
            let mut secret = Vec::new();
            self.copy(blob, &mut secret).map(|()| redactor.learn(&secret))
        })
    }
}

#[derive(Debug)]
pub(crate) struct Revision {
    pub(crate) manifest: Manifest,
    pub(crate) pack: Pack,
    /// A link in the scratch folder, so that the pack can be installed even if its kept copy is
    /// deleted meanwhile.
    scratch: TempPath,
    /// Whether the host has had it before, so that to install it is to go back.
    pub(crate) is_kept: bool,
}

impl Revision {
    pub(crate) fn new(manifest: Manifest, sealed: NamedTempFile) -> Self {
        let (file, scratch) = sealed.into_parts();
        Self { manifest, pack: Pack(file), scratch, is_kept: false }
    }

    pub(crate) fn scratch_path(&self) -> &Path {
        &self.scratch
    }
}

impl State {
    /// The revision, if the host has kept it and it is undamaged.
    pub(crate) fn kept(
        &self,
        plugin: &PluginName,
        name: &RevisionName,
        variant: Option<u32>,
    ) -> Option<Revision> {
        let path = paths::revision(plugin, name, variant);
        if !is_plain_name(name) || self.root.stat(&path).ok()?.is_none() {
            return None;
        }
        self.verified(&path)
            .inspect_err(|error| tracing::warn!(%plugin, revision = %name, %error, "cannot use the kept revision"))
            .ok()
    }

    /// The revision in whichever variant the host has kept, and in `preferred` if it can.
    pub(crate) fn kept_in_any_variant(
        &self,
        plugin: &PluginName,
        name: &RevisionName,
        preferred: Option<u32>,
    ) -> Option<Revision> {
        let other = || self.kept(plugin, name, self.kept_manifest(plugin, name)?.variant);
        self.kept(plugin, name, preferred).or_else(other)
    }

    /// The manifest of any kept variant. The files' contents are not read.
    pub(crate) fn kept_manifest(
        &self,
        plugin: &PluginName,
        name: &RevisionName,
    ) -> Option<Manifest> {
        let folder = paths::folder(plugin);
        let mut files = self.root.list(&folder).ok()?.into_iter().filter(|it| is_pack_of(name, it));
        files.find_map(|file| {
            Pack(self.root.open_file(&format!("{folder}/{file}")).ok()?).index().ok()
        })
    }

    /// Tells `redactor` the secrets of every kept revision that can be read.
    pub(crate) fn register_secrets(&self, redactor: &Redactor) -> io::Result<()> {
        for folder in self.plugins()?.iter().map(paths::folder) {
            let files = self.root.list(&folder).unwrap_or_default();
            for file in files.iter().filter(|it| it.ends_with(".revision")) {
                let pack = self.root.open_file(&format!("{folder}/{file}")).map(Pack);
                let _damaged =
                    pack.and_then(|pack| pack.register_secrets(&pack.index()?, redactor));
            }
        }
        Ok(())
    }

    fn verified(&self, path: &str) -> io::Result<Revision> {
        let pack = Pack(self.root.open_file(path)?);
        let manifest: Manifest = pack.index()?;
        for item in manifest.layout.values() {
            if let Item::File { content, .. } = item {
                pack.copy(*content, io::sink())?;
            }
        }
        manifest.packages.iter().try_for_each(|it| pack.copy(it.blob, io::sink()))?;
        let kept = self.path(path);
        let link = |name: &Path| fs::hard_link(&kept, name);
        let scratch = tempfile::Builder::new().make_in(self.dir.join("scratch"), link)?;
        Ok(Revision { manifest, pack, scratch: scratch.into_temp_path(), is_kept: true })
    }
}
