//! Carries out one action as one API call. It decides nothing.

use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use refit_api::{FINALIZER, NodeCapability, NodeCapabilitySpec, PluginName};
use refit_planner::{Action, Cache, Change};
use refit_service::is_gone;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    events::Recorder,
    watch::{Apis, Watched},
};

pub(crate) struct Executor {
    pub(crate) apis: Apis,
    pub(crate) recorder: Recorder,
}

impl Executor {
    /// Gives the object as it is afterwards, or `None` if it was deleted. `cache` is what the action
    /// was planned on.
    pub(crate) async fn apply(
        &self,
        action: Action,
        cache: &Cache,
    ) -> kube::Result<Option<Change>> {
        let Apis { releases, nodes, capabilities, tasks, revisions, secrets, .. } = &self.apis;
        let key = action.target();
        let object =
            StoredObject { name: &key.1, version: cache.version(&key).map(|it| it.to_string()) };
        let metadata = |release: &PluginName| &cache.fleet.releases[release].metadata;
        let other_finalizers = |release| {
            metadata(release)
                .finalizers
                .iter()
                .flatten()
                .map(String::as_str)
                .filter(|it| *it != FINALIZER)
        };

        let written = match action {
            Action::AddFinalizer { release } => {
                let finalizers: Vec<_> = other_finalizers(&release).chain([FINALIZER]).collect();
                object
                    .patch(releases, object.set_if_unchanged("/metadata/finalizers", finalizers))
                    .await?
            }
            Action::RemoveFinalizer { release, events } => {
                let finalizers: Vec<_> = other_finalizers(&release).collect();
                let patch = object.set_if_unchanged("/metadata/finalizers", finalizers);
                let written = object.patch(releases, patch).await?;
                self.recorder.record(metadata(&release), events);
                // The answer can have the old version, which the cache would ignore. The release is
                // then dropped from the cache, so that its finalizer does not stay in view.
                if cache.is_news(&written) { written } else { return Ok(None) }
            }
            Action::WriteStatus { release, status, events } => {
                let written = object
                    .patch_status(releases, object.set_if_unchanged("/status", status))
                    .await?;
                self.recorder.record(metadata(&release), events);
                written
            }
            Action::StoreRevision { revision, .. } => create(revisions, &revision).await?,
            Action::StoreDownloads { secret, .. }
                if cache.fleet.downloads.contains_key(object.name) =>
            {
                object.patch(secrets, json!([set("/data", secret.data)])).await?
            }
            Action::StoreDownloads { secret, .. } => create(secrets, &secret).await?,
            Action::CreateTask { mut task, secrets } => {
                let sealed =
                    secrets.map(|(secrets, node_key)| refit_protocol::seal(&secrets, &node_key));
                task.spec.sealed =
                    sealed.transpose().map_err(|error| kube::Error::Service(error.into()))?;
                create(tasks, &task).await?
            }
            Action::PatchNode { mut patch, .. } => {
                patch["metadata"]["resourceVersion"] = json!(object.version);
                nodes
                    .patch(object.name, &PatchParams::default(), &Patch::Merge(patch))
                    .await?
                    .into_change()
            }
            Action::WriteTaskStatus { status, .. } => {
                object.patch_status(tasks, object.set_if_unchanged("/status", status)).await?
            }
            Action::CreateNodeCapability { node, spec } => {
                let spec =
                    NodeCapabilitySpec { system_uuid: uuid::Uuid::new_v4().to_string(), ..*spec };
                create(capabilities, &NodeCapability::new(&node, spec)).await?
            }
            // A write that timed out may still land, and must not undo a later one. Unlike the
            // resourceVersion, the generation does not change with the sidecar's writes.
            Action::WriteNodeCapability { node, spec, .. } => {
                let generation = cache.fleet.node_capabilities[&node].metadata.generation;
                let unchanged =
                    json!({"op": "test", "path": "/metadata/generation", "value": generation});
                // Emptying managedFields turns their tracking off. They would be a third of the
                // object, and much of the cost of every write to it.
                let untrack = set("/metadata/managedFields", [json!({})]);
                object.patch(capabilities, json!([unchanged, set("/spec", spec), untrack])).await?
            }
            Action::WriteLiveness { liveness, .. } => {
                let patch = Patch::Merge(json!({"status": {"liveness": liveness}}));
                capabilities
                    .patch_status(object.name, &PatchParams::default(), &patch)
                    .await?
                    .into_change()
            }
            Action::DeleteTask(_) => return object.delete(tasks).await,
            Action::DeleteNodeCapability(_) => return object.delete(capabilities).await,
            Action::DeleteRevision(_) => return object.delete(revisions).await,
            Action::DeleteDownloads(_) => return object.delete(secrets).await,
        };
        Ok(Some(written))
    }
}

async fn create<K: Watched + Serialize>(api: &Api<K>, object: &K) -> kube::Result<Change> {
    api.create(&PostParams::default(), object).await.map(K::into_change)
}

fn set(path: &str, value: impl Serialize) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn json_patch(operations: Value) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// A stored object, at the version that was planned on.
struct StoredObject<'a> {
    name: &'a str,
    version: Option<String>,
}

impl StoredObject<'_> {
    fn set_if_unchanged(&self, path: &str, value: impl Serialize) -> Value {
        json!([set("/metadata/resourceVersion", &self.version), set(path, value)])
    }

    async fn patch<K: Watched>(&self, api: &Api<K>, operations: Value) -> kube::Result<Change> {
        api.patch(self.name, &PatchParams::default(), &json_patch(operations)?)
            .await
            .map(K::into_change)
    }

    async fn patch_status<K: Watched>(
        &self,
        api: &Api<K>,
        operations: Value,
    ) -> kube::Result<Change> {
        api.patch_status(self.name, &PatchParams::default(), &json_patch(operations)?)
            .await
            .map(K::into_change)
    }

    async fn delete<K: Watched>(&self, api: &Api<K>) -> kube::Result<Option<Change>> {
        let unchanged = Preconditions { resource_version: self.version.clone(), uid: None };
        match api.delete(self.name, &DeleteParams::default().preconditions(unchanged)).await {
            Err(error) if is_gone(&error, self.name) => Ok(None),
            result => result.map(|_| None),
        }
    }
}
