//! How Kubernetes objects and the reports of jobs enter and leave the fleet.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::ResourceExt;
use refit_api::{
    Downloads, NodeCapability, OPERATOR_SECRET, RELEASE_LABEL, SourceData, StoredRevision,
};

use super::{Fleet, Kind, Node, Object, Release, Report};

impl Fleet {
    /// False if no plan could depend on the change.
    pub fn insert(&mut self, object: Object) -> bool {
        match object {
            Object::Release(object) => {
                let release = Release::new(*object, &self.sources);
                self.releases.insert(release.name.clone(), release);
            }
            Object::Node(summary) => {
                let (name, node) = (summary.name_any(), Node::from(*summary));
                return self.nodes.insert(name.into(), node.clone()) != Some(node);
            }
            // Cloning drops the spare capacity left by parsing, a quarter of a large fleet's
            // memory.
            Object::NodeCapability(capability) => {
                self.node_capabilities
                    .insert(capability.name_any().into(), NodeCapability::clone(&capability));
            }
            Object::Task(task) => {
                let name = task.id();
                // Only the metadata of a finished task can change.
                if self.archive.nonce_of(&name) == Some(task.nonce()) {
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
            Kind::NodeCapability => {
                self.node_capabilities.remove(name);
                self.reports.inventories.remove(name);
            }
            Kind::Task => {
                let nonce = self.tasks.remove(name).map(|task| task.nonce().into());
                if let Some(nonce) = nonce.or_else(|| self.archive.remove(name)) {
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

    pub fn report(&mut self, report: Report) {
        let reports = &mut self.reports;
        match report {
            Report::Drain { task, state } => drop(reports.drains.insert(task, state)),
            Report::Reading { key, reading } => {
                reports.readings.entry(key).or_default().push(reading.extremes())
            }
            Report::Observation { key, seen } => drop(reports.observations.insert(key, seen)),
            Report::OperatorNodes(nodes) => reports.operator_nodes = Some(nodes),
            Report::Inventory { node, hash, task } => {
                reports.inventories.remove(&node);
                reports.inventories.extend(hash.map(|hash| (node, hash)));
                reports.stored_inventories.extend(task);
            }
            Report::InventoriesListed => reports.are_inventories_listed = true,
            Report::EarlierTasks(tasks) => {
                for (name, task) in tasks.into_iter().map(|task| (task.id(), task)) {
                    // A version that came from the watch is newer, so it is kept.
                    if self.archive.nonce_of(&name).is_none() {
                        self.tasks.entry(name).or_insert(task);
                    }
                }
            }
            Report::Audited(tasks) => reports.audited.extend(tasks),
            Report::Refusal { release, cause } => {
                reports.refusals.remove(&release);
                reports.refusals.extend(cause.map(|cause| (release, cause)));
            }
        }
    }

    fn resolve_again(&mut self) {
        self.releases.values_mut().for_each(|release| release.resolve(&self.sources));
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
