//! Spreads a large fleet's return after an outage. The API server checks a token before any flow
//! control, so thousands of sidecars that all retry at once keep it from starting.

use std::time::Duration;

use axum::body::Body;
use futures::TryStreamExt;
use kube::Client;
use refit_api::NodeCapability;
use tokio::time::Instant;
use tower::service_fn;

const SPREAD_PER_NODE: Duration = Duration::from_millis(8);
/// With the backoff, this still lets a node converge within a minute of its link's return.
const LONGEST_SPREAD: Duration = Duration::from_secs(35);
/// For this long after a task, peers suspect a node that cannot reach the API server.
const CLOSE_WATCH: Duration = Duration::from_secs(65);
/// Even with the backoff added, this is shorter than the time after which peers evict such a node.
const SPREAD_UNDER_CLOSE_WATCH: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(crate) struct Reconnection {
    has_failed: bool,
    fleet_size: u32,
    has_task: bool,
    hurry_until: Option<Instant>,
}

impl Reconnection {
    /// Takes what the watch gave: the node's object, if it has one, or `None` for a failure.
    pub(crate) fn observe(&mut self, seen: Option<&Option<NodeCapability>>, now: Instant) {
        self.has_failed = seen.is_none();
        let Some(Some(node)) = seen else { return };
        if self.has_task {
            self.hurry_until = Some(now + CLOSE_WATCH);
        }
        self.has_task = node.open_dispatches().next().is_some();
        self.fleet_size = node.spec.fleet_size;
    }

    pub(crate) fn is_watching(&self) -> bool {
        !self.has_failed
    }

    /// The most to wait before the next attempt, on top of its backoff.
    pub(crate) fn spread(&self, now: Instant) -> Duration {
        let is_in_a_hurry = self.has_task || self.hurry_until.is_some_and(|until| now < until);
        let longest = if is_in_a_hurry { SPREAD_UNDER_CLOSE_WATCH } else { LONGEST_SPREAD };
        (SPREAD_PER_NODE * self.fleet_size * u32::from(self.has_failed)).min(longest)
    }
}

/// Turns a broken response into an error. Otherwise kube takes a watch that breaks off for one that
/// has expired, and opens the next with no backoff.
pub(crate) fn noticing_breaks(client: Client) -> Client {
    let strict = |body| {
        let data = Body::new(body).into_data_stream();
        Body::from_stream(data.map_err(|_| "the API server's answer broke off"))
    };
    let send = move |request| {
        let client = client.clone();
        async move { client.send(request).await.map(|response| response.map(strict)) }
    };
    Client::new(service_fn(send), "")
}

#[cfg(test)]
mod tests {
    use refit_api::{Dispatch, NodeCapabilitySpec, Operation, SyncTask, SyncTaskSpec};

    use super::*;

    fn node(fleet_size: u32, has_task: bool) -> Option<NodeCapability> {
        let task = SyncTask::new("t", SyncTaskSpec::new("n".into(), Operation::Verify, None));
        let inbox = Vec::from_iter(has_task.then(|| Dispatch::new(&task, 1, Default::default())));
        Some(NodeCapability::new(
            "n",
            NodeCapabilitySpec { fleet_size, inbox, ..Default::default() },
        ))
    }

    #[test]
    fn a_large_fleet_spreads_its_return_and_a_node_with_a_recent_task_comes_first() {
        let now = Instant::now();
        let spread = |nodes: &[Option<NodeCapability>], later| {
            let mut reconnection = Reconnection::default();
            nodes.iter().for_each(|node| reconnection.observe(Some(node), now));
            assert_eq!(reconnection.spread(now), Duration::ZERO);
            reconnection.observe(None, now);
            reconnection.spread(now + later).as_millis()
        };
        assert_eq!(spread(&[node(10, false)], Duration::ZERO), 80);
        assert_eq!(spread(&[node(5000, false)], Duration::ZERO), 35_000);
        assert_eq!(spread(&[node(5000, true)], CLOSE_WATCH), 8000);
        let done = [node(5000, true), node(5000, false)];
        assert_eq!([Duration::ZERO, CLOSE_WATCH].map(|later| spread(&done, later)), [8000, 35_000]);
    }
}
