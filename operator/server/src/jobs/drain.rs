//! Evicts a cordoned node's pods through the Eviction API, which honours PodDisruptionBudgets.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};
use refit_planner::{Drain, DrainState, Report};
use refit_service::{ApiClock, Connection};
use refit_workloads::{Fate, fate, full_name};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Reporter;
use crate::lease::Fence;

/// Nothing signals when a PodDisruptionBudget would allow an eviction, so the drain polls.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const EVICTIONS_AT_ONCE: usize = 8;
const OBSTACLES_SHOWN: usize = 3;

pub(super) struct Drainer {
    evictor: Evictor,
    running: Vec<(Drain, AbortOnDropHandle<()>)>,
}

#[derive(Clone)]
struct Evictor {
    client: Client,
    clock: ApiClock,
    fence: Fence,
    reporter: Reporter,
}

impl Drainer {
    pub(super) fn new(connection: &Connection, fence: &Fence, reporter: &Reporter) -> Self {
        let evictor = Evictor {
            client: connection.client.clone(),
            clock: connection.clock.clone(),
            fence: fence.clone(),
            reporter: reporter.clone(),
        };
        Self { evictor, running: Vec::new() }
    }

    /// A drain whose rules have changed begins again.
    pub(super) fn follow(&mut self, drains: &[Drain]) {
        self.running.retain(|(drain, _)| drains.contains(drain));
        for drain in drains {
            if self.running.iter().all(|(it, _)| it != drain) {
                let job = tokio::spawn(self.evictor.clone().drain(drain.clone()));
                self.running.push((drain.clone(), AbortOnDropHandle::new(job)));
            }
        }
    }
}

impl Evictor {
    async fn drain(self, drain: Drain) {
        let (mut pause, mut chosen) = (FIRST_PAUSE, None);
        while self.fence.is_open() {
            let state = match self.advance(&drain, &mut chosen).await {
                Ok(obstacles) if obstacles.is_empty() => DrainState::Done,
                Ok(obstacles) => DrainState::Waiting(describe(&obstacles, chosen.is_some()).into()),
                Err(error) => DrainState::Waiting(format!("cannot list its pods: {error}").into()),
            };
            let (is_done, task) = (state == DrainState::Done, drain.task.clone());
            if self.reporter.send(Report::Drain { task, state }).is_err() || is_done {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Evicts what it can, and says why each remaining pod is in the way. No pod is evicted until
    /// all could be. Those are then `chosen`. Pods that arrive later are left alone, since they
    /// tolerate the cordon and would keep coming back.
    async fn advance(
        &self,
        drain: &Drain,
        chosen: &mut Option<Vec<String>>,
    ) -> kube::Result<Vec<String>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", drain.node));
        let mut pods = Api::<Pod>::all(self.client.clone()).list(&on_node).await?.items;
        let is_stuck = |pod: &Pod| {
            pod.metadata.deletion_timestamp.as_ref().is_some_and(|at| at.0 < self.clock.now())
        };
        pods.retain(|pod| {
            fate(pod, &drain.rules) != Fate::Stays && !(drain.is_rollback && is_stuck(pod))
        });
        if chosen.is_none() {
            let blocks = |pod| {
                if let Fate::Blocks(why) = fate(pod, &drain.rules) { Some(why) } else { None }
            };
            let mut obstacles = Vec::from_iter(pods.iter().filter_map(blocks));
            if obstacles.is_empty() {
                obstacles = self.evict_all(&pods, true).await;
            }
            if !obstacles.is_empty() {
                return Ok(obstacles);
            }
        }
        let chosen =
            chosen.get_or_insert_with(|| pods.iter().filter_map(ResourceExt::uid).collect());
        pods.retain(|pod| pod.uid().is_some_and(|uid| chosen.contains(&uid)));
        Ok(self.evict_all(&pods, false).await)
    }

    async fn evict_all(&self, pods: &[Pod], is_dry_run: bool) -> Vec<String> {
        let evictions = Vec::from_iter(pods.iter().map(|pod| self.evict(pod, is_dry_run)));
        let obstacles: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await;
        obstacles.into_iter().flatten().collect()
    }

    async fn evict(&self, pod: &Pod, is_dry_run: bool) -> Option<String> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace()?);
        let refusal = match pod.metadata.deletion_timestamp {
            None => api.evict(&pod.name_any(), &only(pod, is_dry_run)).await.err(),
            Some(_) => None,
        };
        match refusal {
            Some(kube::Error::Api(status)) => {
                Some(format!("{}: {}", full_name(pod), status.message))
            }
            Some(error) => Some(format!("{}: {error}", full_name(pod))),
            None => (!is_dry_run).then(|| format!("{} is terminating", full_name(pod))),
        }
    }
}

fn describe(obstacles: &[String], has_begun: bool) -> String {
    let state = if has_begun { "pods left" } else { "nothing is evicted; pods in the way" };
    let shown = obstacles[..obstacles.len().min(OBSTACLES_SHOWN)].join("; ");
    format!("{state}: {}; {shown}", obstacles.len())
}

/// Limits an eviction to this very pod. A StatefulSet gives a pod's name to its replacement, which
/// may already run on another node.
fn only(pod: &Pod, dry_run: bool) -> EvictParams {
    let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, dry_run, ..DeleteParams::default() });
    EvictParams { delete_options, ..EvictParams::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_eviction_spares_a_later_pod_of_the_same_name() {
        let pod = serde_json::from_value(json!({"metadata": {"uid": "first"}})).unwrap();
        let request = kube::core::Request::new("/pods").evict("db-0", &only(&pod, false)).unwrap();
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        assert_eq!(body["deleteOptions"], json!({"preconditions": {"uid": "first"}}));
    }
}
