//! Each of the planner's actions as the write that the operator makes of it.

use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::core::DynamicObject;
use refit_api::{FINALIZER, NodeCapability, NodeCapabilitySpec, SyncTask};
use refit_planner::{Action, Cache, Key, Kind};
use refit_tasks::ApiError;
use serde_json::{from_value, json};

use super::tables::{Api, Change, Release};

/// An action's target as it was planned on, for the precondition.
#[derive(Clone, Copy)]
pub(crate) struct Seen {
    version: Option<u64>,
    generation: Option<i64>,
}

impl Seen {
    pub(crate) fn in_cache(cache: &Cache, key @ Key(kind, name): &Key) -> Self {
        // The cache keeps the version of what the operator has deleted.
        let is_stored = *kind != Kind::Secret || cache.fleet.downloads.contains_key(&**name);
        let generation =
            cache.fleet.node_capabilities.get(&**name).and_then(|it| it.metadata.generation);
        Self { version: cache.version(key).filter(|_| is_stored), generation }
    }
}

impl Api {
    pub(crate) fn carry_out(&mut self, action: Action, seen: Seen) -> Result<Change, ApiError> {
        let Key(_, name) = &action.target();
        match action {
            Action::AddFinalizer { .. } => self.update(name, seen.version, |it: &mut Release| {
                it.metadata.finalizers = Some(vec![FINALIZER.into()]);
            }),
            Action::RemoveFinalizer { .. } => {
                self.update(name, seen.version, |it: &mut Release| it.metadata.finalizers = None)
            }
            Action::WriteStatus { status, .. } => {
                self.update(name, seen.version, |it: &mut Release| it.status = *status)
            }
            Action::StoreRevision { revision, .. } => self.create(name, *revision),
            Action::StoreDownloads { secret, .. } if seen.version.is_none() => {
                self.create(name, *secret)
            }
            Action::StoreDownloads { secret, .. } => {
                self.update(name, None, |it: &mut Secret| it.data = secret.data)
            }
            Action::CreateTask { task, .. } => {
                self.create(name, SyncTask { status: Some(Default::default()), ..*task })
            }
            Action::PatchNode { patch, .. } => {
                self.update(name, seen.version, |it: &mut DynamicObject| {
                    let mut node = json!(it);
                    json_patch::merge(&mut node, &patch);
                    *it = from_value(node).expect("a patched Node is an object");
                })
            }
            Action::WriteTaskStatus { status, .. } => {
                self.update(name, seen.version, |it: &mut SyncTask| it.status = Some(*status))
            }
            Action::CreateNodeCapability { spec, .. } => {
                let system_uuid = format!("system-{}", self.version);
                self.create(
                    name,
                    NodeCapability::new(name, NodeCapabilitySpec { system_uuid, ..*spec }),
                )
            }
            Action::WriteNodeCapability { spec, .. } => {
                if self.get::<NodeCapability>(name, None)?.metadata.generation != seen.generation {
                    return Err(ApiError::Conflict);
                }
                self.update(name, None, |it: &mut NodeCapability| {
                    *it.metadata.generation.get_or_insert_default() += i64::from(it.spec != *spec);
                    it.spec = *spec;
                })
            }
            Action::WriteLiveness { liveness, .. } => {
                self.update(name, None, |it: &mut NodeCapability| {
                    it.status.get_or_insert_default().liveness = Some(liveness);
                })
            }
            Action::DeleteTask(_) => self.delete::<SyncTask>(name, seen.version),
            Action::DeleteNodeCapability(_) => self.delete::<NodeCapability>(name, seen.version),
            Action::DeleteRevision(_) => self.delete::<ControllerRevision>(name, seen.version),
            Action::DeleteDownloads(_) => self.delete::<Secret>(name, seen.version),
        }
    }
}
