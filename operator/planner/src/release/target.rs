//! A revision that can be installed, and what each node gets of it.

use refit_api::{Content, Digest, Downloads, Labels, RevisionName, StoredRevision};
use serde_json::json;

use super::context::Context;
use crate::{hash::stable_hash, holders, observe::NodeView};

#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) revision: &'a StoredRevision,
    pub(super) downloads: Option<&'a Downloads>,
    /// Its ControllerRevision is gone, so only a node that has kept a copy can install it.
    pub(super) is_outline: bool,
}

impl<'a> Target<'a> {
    pub(super) fn new(revision: &'a StoredRevision, downloads: Option<&'a Downloads>) -> Self {
        Self { revision, downloads, is_outline: false }
    }

    pub(super) fn stored(cx: Context<'a>, name: Option<&RevisionName>) -> Option<Self> {
        let stored = cx.fleet.revisions.get(name?);
        let outline =
            cx.release.stable_outline.as_ref().filter(|it| Some(&it.reference.name) == name);
        let (revision, downloads) = (stored.or(outline)?, cx.fleet.downloads.get(name?));
        Some(Self { revision, downloads, is_outline: stored.is_none() })
    }

    pub(super) fn name(&self) -> &'a RevisionName {
        &self.revision.reference.name
    }

    /// The first variant that matches the node, else the base.
    pub(super) fn content_for(&self, node: &NodeView) -> (Option<u32>, &'a Content) {
        let base = &self.revision.content;
        let mut variants = (0..).zip(&base.variants);
        let found = node.system().and_then(|system| {
            variants.find(|(_, it)| {
                it.when.matches(system, node.runtime().unwrap_or_default(), &node.node.labels)
            })
        });
        found.map_or((None, base), |(index, variant)| (Some(index), &variant.content))
    }

    /// Those of the node's labels that its content expands.
    pub(super) fn labels_for(&self, node: &NodeView) -> Labels {
        let keys = self.content_for(node).1.used_labels.iter();
        keys.filter_map(|key| Some((key.clone(), node.node.labels.get(key)?.clone()))).collect()
    }

    pub(super) fn digests_for(&self, node: &NodeView) -> Vec<&'a Digest> {
        holders::digests(self.content_for(node).1, node)
    }

    pub(super) fn urls(&self, digest: &Digest) -> Vec<String> {
        let version = &self.revision.reference.version;
        self.downloads.map(|it| it.urls(digest, version)).unwrap_or_default()
    }

    /// A hash of what an unclaimed task, or a failure before the claim, depends on.
    pub(super) fn basis(target: Option<&Self>, node: &NodeView) -> String {
        let downloads =
            target.and_then(|it| it.downloads).filter(|it| !it.is_empty()).map(|it| &it.hash);
        let variant = target.and_then(|target| target.content_for(node).0);
        let traits =
            node.status().map(|it| (&it.capabilities, &it.public_key, &it.sidecar_version));
        let labels = target.map(|it| it.labels_for(node)).filter(|it| !it.is_empty());
        let labels = labels.map(|it| json!(it).to_string()).unwrap_or_default();
        format!("{:016x}", stable_hash(json!([downloads, traits, variant]).to_string() + &labels))
    }
}
