//! Every call that a sidecar makes to the API server.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use refit_api::{Content, NodeCapability, NodeCapabilityStatus, SyncTask, read_whole};
use refit_service::{Connection, is_gone, watch_backoff};
use refit_tasks::{ApiError, status_patch, task_patch};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::reconnection::{Reconnection, noticing_breaks};

const PROBE_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct NodeApi {
    name: String,
    nodes: Api<NodeCapability>,
    tasks: Api<SyncTask>,
    revisions: Api<ControllerRevision>,
    reconnection: Arc<Mutex<Reconnection>>,
}

impl NodeApi {
    pub(crate) fn new(connection: &Connection, namespace: &str, node_name: &str) -> Self {
        let client = || connection.client.clone();
        Self {
            name: node_name.into(),
            nodes: Api::all(noticing_breaks(client())),
            tasks: Api::all(client()),
            revisions: Api::namespaced(client(), namespace),
            reconnection: Arc::default(),
        }
    }

    /// Reads the node's own object, and then follows it for ever. The selector is on the name,
    /// which is the only one that the API server indexes its watchers by.
    ///
    /// After an error it reads again. Resuming the watch would save one small read, but after an
    /// outage the server refuses that as too old, which costs one more backoff.
    pub(crate) fn watch(&self) -> BoxStream<'static, watcher::Result<Option<NodeCapability>>> {
        let events = stream::unfold((self.clone(), None), |(api, watch)| async {
            let spread = api.reconnection.lock().spread(Instant::now());
            if !spread.is_zero() {
                sleep(spread.mul_f64(fastrand::f64())).await;
            }
            let start = || watcher::watch_object(api.nodes.clone(), &api.name).boxed();
            let mut watch = watch.unwrap_or_else(start);
            let event = watch.next().await?;
            api.reconnection.lock().observe(event.as_ref().ok(), Instant::now());
            let watch = event.is_ok().then_some(watch);
            Some((event, (api, watch)))
        });
        events.backoff(watch_backoff()).boxed()
    }

    /// Probes the API server while the last call had no answer. If that call is never repeated and
    /// the watch is quiet, nothing else would show that the server is back.
    pub(crate) async fn probe_while_unreachable(self, mut reachable: watch::Receiver<bool>) {
        while reachable.wait_for(|is_reachable| !is_reachable).await.is_ok() {
            sleep(PROBE_EVERY.mul_f64(1.0 + fastrand::f64())).await;
            if !*reachable.borrow() && self.reconnection.lock().is_watching() {
                let _ = self.nodes.get_metadata(&self.name).await;
            }
        }
    }

    pub(crate) async fn read_task(&self, name: &str) -> Result<Box<SyncTask>, ApiError> {
        answer("read the task", name, self.tasks.get(name).await)
    }

    pub(crate) async fn write_task(&self, task: &SyncTask) -> Result<Box<SyncTask>, ApiError> {
        let (name, patch) = (task.id(), Patch::Merge(task_patch(task)));
        answer("write the task", &name, self.tasks.patch_status(&name, &params(), &patch).await)
    }

    pub(crate) async fn read_revision(&self, name: &str) -> Result<Box<Content>, ApiError> {
        let revision = answer("read the revision", name, self.revisions.get(name).await)?;
        let content = read_whole(&revision.data.map_or(Value::Null, |data| data.0));
        content.map_err(|error| ApiError::Malformed(error.to_string().into()))
    }

    pub(crate) async fn write_status(
        &self,
        status: &NodeCapabilityStatus,
    ) -> Result<Box<NodeCapability>, ApiError> {
        let patch = Patch::Merge(status_patch(status));
        let result = self.nodes.patch_status(&self.name, &params(), &patch).await;
        answer("write the node's status", &self.name, result)
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some("refit-sidecar".into()), ..PatchParams::default() }
}

fn answer<K>(action: &str, name: &str, result: kube::Result<K>) -> Result<Box<K>, ApiError> {
    result.map(Box::new).map_err(|error| {
        let kind = classify(&error, name);
        if !matches!(kind, ApiError::NotFound | ApiError::Conflict) {
            tracing::warn!(name, error = describe(&error), "cannot {action}");
        }
        kind
    })
}

fn classify(error: &kube::Error, name: &str) -> ApiError {
    match error {
        _ if is_gone(error, name) => ApiError::NotFound,
        kube::Error::Api(status) => match status.code {
            409 => ApiError::Conflict,
            400 | 403 | 413 | 422 => ApiError::Refused(status.message.as_str().into()),
            _ => ApiError::Unavailable,
        },
        kube::Error::SerdeError(error) => ApiError::Malformed(error.to_string().into()),
        _ => ApiError::Unavailable,
    }
}

/// The innermost cause, which the layers above it only repeat or obscure.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn classified(status: Value) -> ApiError {
        classify(&kube::Error::Api(serde_json::from_value(status).unwrap()), "motd-1")
    }

    #[test]
    fn throttling_and_an_expired_token_are_no_refusal() {
        for code in [401, 404, 429, 500, 503] {
            assert_eq!(classified(json!({"code": code})), ApiError::Unavailable, "{code}");
        }
        let forbidden = json!({"code": 403, "message": "no"});
        assert_eq!(classified(forbidden), ApiError::Refused("no".into()));
    }
}
