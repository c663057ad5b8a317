//! How revisions are stored: content in a ControllerRevision, and the last URLs and the secrets
//! in a Secret of the same name.

use std::sync::Arc;

use k8s_openapi::{
    ByteString,
    api::{apps::v1::ControllerRevision, core::v1::Secret},
    apimachinery::pkg::runtime::RawExtension,
};
use kube::{ResourceExt, core::ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    Content, Digest, Mirrors, PluginName, RELEASE_LABEL, RevisionName, RevisionRef, Secrets, expand,
};

const MIRRORS: &str = "mirrors";
const SECRETS: &str = "secrets";

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRevision {
    pub plugin: PluginName,
    pub reference: RevisionRef,
    pub content: Content,
}

fn metadata(plugin: &PluginName, revision: &RevisionName) -> ObjectMeta {
    ObjectMeta {
        name: Some(revision.to_string()),
        labels: Some([(RELEASE_LABEL.into(), plugin.to_string())].into()),
        ..ObjectMeta::default()
    }
}

impl StoredRevision {
    pub fn new(plugin: &PluginName, content: Content) -> Self {
        Self { plugin: plugin.clone(), reference: content.reference(plugin), content }
    }

    pub fn encode(&self, generation: i64) -> ControllerRevision {
        ControllerRevision {
            metadata: metadata(&self.plugin, &self.reference.name),
            data: Some(RawExtension(json!(self.content))),
            revision: generation,
        }
    }

    /// `None` unless the content has the hash that is in the object's name.
    pub fn decode(object: ControllerRevision) -> Option<Self> {
        let (name, plugin) =
            (object.name_any(), object.labels().get(RELEASE_LABEL)?.as_str().into());
        let stored = Self::new(&plugin, serde_json::from_value(object.data?.0).ok()?);
        (*stored.reference.name == name).then_some(stored)
    }
}

/// What a revision needs beside its content.
#[derive(Clone, Debug, PartialEq)]
pub struct Downloads {
    pub mirrors: Vec<Mirrors>,
    pub secrets: Arc<Secrets>,
    /// The hash of the mirrors and the logins, which decide whether a download works.
    pub hash: Digest,
}

impl Downloads {
    pub fn new(mirrors: Vec<Mirrors>, secrets: Secrets) -> Self {
        let hash = Digest::of_json(&(&mirrors, &secrets.access));
        Self { mirrors, secrets: secrets.into(), hash }
    }

    /// The URLs of a digest, with `$(VERSION)` expanded. The other variables depend on the node.
    pub fn urls(&self, digest: &Digest, version: &str) -> Vec<String> {
        let urls = self.mirrors.iter().filter(|it| it.digest == *digest).flat_map(|it| &it.urls);
        urls.map(|url| expand(url, |name| (name == "VERSION").then(|| version.into()))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.mirrors.is_empty() && self.secrets.is_empty()
    }

    pub fn encode(&self, revision: &StoredRevision) -> Secret {
        let data = [(MIRRORS, json!(self.mirrors)), (SECRETS, json!(self.secrets))];
        Secret {
            metadata: metadata(&revision.plugin, &revision.reference.name),
            data: Some(
                data.map(|(key, value)| (key.into(), ByteString(value.to_string().into()))).into(),
            ),
            ..Secret::default()
        }
    }

    /// What is damaged reads as empty, and is then written again from the spec.
    pub fn decode(secret: &Secret) -> Self {
        fn read<T: DeserializeOwned + Default>(secret: &Secret, key: &str) -> T {
            let value = secret.data.as_ref().and_then(|data| data.get(key));
            value.and_then(|value| serde_json::from_slice(&value.0).ok()).unwrap_or_default()
        }
        Self::new(read(secret, MIRRORS), read(secret, SECRETS))
    }
}
