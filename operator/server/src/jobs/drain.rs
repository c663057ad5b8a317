//! Evicts a cordoned node's pods through the Eviction API, which honours PodDisruptionBudgets.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};
use refit_planner::{Drain, DrainState, Report};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Reporter;
use crate::lease::Fence;

/// A budget that refuses an eviction gives no sign when it would allow one, so this has to ask again.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const EVICTIONS_AT_ONCE: usize = 8;
const OBSTACLES_SHOWN: usize = 3;

pub(super) struct Drainer {
    evictor: Evictor,
    running: HashMap<String, AbortOnDropHandle<()>>,
}

#[derive(Clone)]
struct Evictor {
    client: Client,
    fence: Fence,
    reporter: Reporter,
}

impl Drainer {
    pub(super) fn new(client: &Client, fence: &Fence, reporter: &Reporter) -> Self {
        let evictor =
            Evictor { client: client.clone(), fence: fence.clone(), reporter: reporter.clone() };
        Self { evictor, running: HashMap::new() }
    }

    pub(super) fn follow(&mut self, drains: &[Drain]) {
        self.running.retain(|task, _| drains.iter().any(|drain| drain.task == *task));
        for drain in drains {
            let start =
                || AbortOnDropHandle::new(tokio::spawn(self.evictor.clone().drain(drain.clone())));
            self.running.entry(drain.task.clone()).or_insert_with(start);
        }
    }
}

impl Evictor {
    async fn drain(self, Drain { node, task }: Drain) {
        let mut pause = FIRST_PAUSE;
        while self.fence.is_open() {
            let state = match self.evict_all(&node).await {
                Ok(obstacles) if obstacles.is_empty() => DrainState::Done,
                Ok(obstacles) => {
                    let shown = obstacles[..obstacles.len().min(OBSTACLES_SHOWN)].join("; ");
                    DrainState::Waiting(format!("pods left: {}; {shown}", obstacles.len()).into())
                }
                Err(error) => DrainState::Waiting(format!("cannot list its pods: {error}").into()),
            };
            let is_done = state == DrainState::Done;
            if self.reporter.send(Report::Drain { task: task.clone(), state }).is_err() || is_done {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Says of each pod that is still there why it is.
    async fn evict_all(&self, node: &str) -> kube::Result<Vec<String>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<Pod>::all(self.client.clone()).list(&on_node).await?;
        let evictions = pods.items.into_iter().filter(must_leave).map(|pod| self.evict(pod));
        Ok(stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await)
    }

    async fn evict(&self, pod: Pod) -> String {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let api = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let refusal = match pod.metadata.deletion_timestamp {
            None => api.evict(&name, &only(&pod)).await.err(),
            Some(_) => None,
        };
        match refusal {
            Some(kube::Error::Api(status)) => format!("{namespace}/{name}: {}", status.message),
            Some(error) => format!("{namespace}/{name}: {error}"),
            None => format!("{namespace}/{name} is terminating"),
        }
    }
}

/// A StatefulSet gives a pod's name to its replacement, which by now may run on another node.
fn only(pod: &Pod) -> EvictParams {
    let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
    EvictParams { delete_options, ..EvictParams::default() }
}

/// A DaemonSet's pod would come straight back, and a static pod cannot be evicted.
fn must_leave(pod: &Pod) -> bool {
    let has_ended = matches!(
        pod.status.as_ref().and_then(|it| it.phase.as_deref()),
        Some("Succeeded" | "Failed")
    );
    let is_daemon = pod
        .owner_references()
        .iter()
        .any(|it| it.controller == Some(true) && it.kind == "DaemonSet");
    !has_ended && !is_daemon && !pod.annotations().contains_key("kubernetes.io/config.mirror")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_eviction_spares_a_later_pod_of_the_same_name() {
        let pod = serde_json::from_value(json!({"metadata": {"uid": "first"}})).unwrap();
        let request = kube::core::Request::new("/pods").evict("db-0", &only(&pod)).unwrap();
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        assert_eq!(body["deleteOptions"], json!({"preconditions": {"uid": "first"}}));
    }
}
