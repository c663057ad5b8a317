//! How Kubernetes objects enter and leave the fleet.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, Secret},
    },
};
use kube::{ResourceExt, api::DynamicObject};
use refit_api::{NodeCapability, OPERATOR_SECRET, RELEASE_LABEL, SourceData, SyncTask};

use super::{Downloads, Fleet, Node, NodeSummary, Release, StoredRevision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Node,
    Record,
    Task,
    Revision,
    Secret,
    ConfigMap,
}

/// The last three are those of Refit's namespace that match [`Kind::selectors`].
pub enum Object {
    /// Untyped, so that a spec that cannot be read is one Invalid release and not a failed list.
    Release(Box<DynamicObject>),
    Node(Box<NodeSummary>),
    Record(Box<NodeCapability>),
    Task(Box<SyncTask>),
    Revision(Box<ControllerRevision>),
    Secret(Box<Secret>),
    ConfigMap(Box<ConfigMap>),
}

impl Kind {
    /// The label and field selectors that leave out what is large and of no use here.
    pub fn selectors(self) -> (Option<&'static str>, Option<&'static str>) {
        match self {
            Self::Revision => (Some(RELEASE_LABEL), None),
            Self::Secret => (None, Some("type!=helm.sh/release.v1")),
            Self::ConfigMap => (Some("!refit.dev/inventory"), None),
            Self::Release | Self::Node | Self::Record | Self::Task => (None, None),
        }
    }
}

impl Fleet {
    /// False if no plan could depend on the change.
    pub fn insert(&mut self, object: Object) -> bool {
        match object {
            Object::Release(object) => {
                let release = Release::new(*object, self);
                self.releases.insert(release.name.clone(), release);
            }
            Object::Node(summary) => {
                let (name, node) = (summary.name_any(), Node::from(*summary));
                return self.nodes.insert(name.into(), node.clone()) != Some(node);
            }
            // A copy has no spare capacity, which would be a quarter of a large fleet's memory.
            Object::Record(record) => {
                self.records.insert(record.name_any().into(), NodeCapability::clone(&record));
            }
            Object::Task(task) => {
                let name = task.id();
                // Only the metadata of a finished task can change.
                if self.history.nonce_of(&name) == Some(task.nonce()) {
                    return false;
                }
                if self.tasks.get(&name).is_none_or(|known| known.nonce() != task.nonce()) {
                    self.remove(Kind::Task, &name);
                }
                self.tasks.insert(name, *task);
            }
            Object::Revision(object) => {
                let revision = StoredRevision::decode(*object);
                self.revisions.extend(revision.map(|it| (it.reference.name.clone(), it)));
            }
            Object::Secret(secret) if secret.labels().contains_key(RELEASE_LABEL) => {
                self.downloads.insert(secret.name_any().into(), Downloads::decode(&secret));
            }
            // No release may hand the signing key to a node.
            Object::Secret(secret) if secret.name_any() == OPERATOR_SECRET => return false,
            Object::Secret(secret) => {
                let data = source(secret.uid(), secret.data.clone(), None);
                self.sources.secrets.insert(secret.name_any(), data);
                self.resolve_again();
            }
            Object::ConfigMap(map) => {
                let data = source(map.uid(), map.binary_data.clone(), map.data.clone());
                self.sources.config_maps.insert(map.name_any(), data);
                self.resolve_again();
            }
        }
        true
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Release => drop(self.releases.remove(name)),
            Kind::Node => drop(self.nodes.remove(name)),
            Kind::Revision => drop(self.revisions.remove(name)),
            Kind::Record => {
                self.records.remove(name);
                self.reports.inventories.remove(name);
            }
            Kind::Task => {
                let nonce = self.tasks.remove(name).map(|task| task.nonce().into());
                if let Some(nonce) = nonce.or_else(|| self.history.remove(name)) {
                    self.reports.forget_task(&nonce);
                    self.reports.deleted.push(nonce);
                }
            }
            Kind::Secret if self.downloads.remove(name).is_some() => {}
            Kind::Secret => {
                self.sources.secrets.remove(name);
                self.resolve_again();
            }
            Kind::ConfigMap => {
                self.sources.config_maps.remove(name);
                self.resolve_again();
            }
        }
    }

    fn resolve_again(&mut self) {
        let mut releases = std::mem::take(&mut self.releases);
        releases.values_mut().for_each(|release| release.resolve(self));
        self.releases = releases;
    }
}

fn source(
    uid: Option<String>,
    bytes: Option<BTreeMap<String, ByteString>>,
    text: Option<BTreeMap<String, String>>,
) -> SourceData {
    let bytes = bytes.into_iter().flatten().map(|(key, value)| (key, value.0));
    let text = text.into_iter().flatten().map(|(key, value)| (key, value.into_bytes()));
    SourceData { uid: uid.unwrap_or_default(), values: bytes.chain(text).collect() }
}
