//! Spreads a large fleet's return after an outage. The API server checks a token before any flow
//! control, so thousands of sidecars that all retry at once keep it from starting.

use std::time::Duration;

use refit_api::NodeCapability;
use tokio::time::Instant;

const SPREAD_PER_NODE: Duration = Duration::from_millis(8);
/// With the backoff, this still lets a node converge within a minute of its link's return.
const LONGEST_SPREAD: Duration = Duration::from_secs(35);
/// For this long after a task, peers hold it against a node that it cannot reach the API server.
const CLOSE_WATCH: Duration = Duration::from_secs(65);

#[derive(Default)]
pub(crate) struct Reconnection {
    /// Of the watch, in a row.
    failures: u32,
    fleet_size: u32,
    has_task: bool,
    hurry_until: Option<Instant>,
}

impl Reconnection {
    /// Takes what the watch gave: the node's record, if it has one, or `None` for a failure.
    pub(crate) fn observe(&mut self, seen: Option<&Option<NodeCapability>>, now: Instant) {
        self.failures = if seen.is_some() { 0 } else { self.failures.saturating_add(1) };
        let Some(Some(record)) = seen else { return };
        if self.has_task {
            self.hurry_until = Some(now + CLOSE_WATCH);
        }
        self.has_task = record.open_dispatches().next().is_some();
        self.fleet_size = record.spec.fleet_size;
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.failures == 0
    }

    /// The most to wait before the next attempt, on top of its backoff. The first has no such
    /// wait, since another API server may well answer.
    pub(crate) fn spread(&self, now: Instant) -> Duration {
        let is_in_a_hurry = self.has_task || self.hurry_until.is_some_and(|until| now < until);
        match self.failures < 2 || is_in_a_hurry {
            true => Duration::ZERO,
            false => (SPREAD_PER_NODE * self.fleet_size).min(LONGEST_SPREAD),
        }
    }
}

#[cfg(test)]
mod tests {
    use refit_api::{Dispatch, NodeCapabilitySpec, Operation, SyncTask, SyncTaskSpec};

    use super::*;

    fn record(fleet_size: u32, has_task: bool) -> Option<NodeCapability> {
        let task = SyncTask::new("t", SyncTaskSpec::new("n".into(), Operation::Verify, None));
        let inbox = Vec::from_iter(has_task.then(|| Dispatch::new(&task, 1, Default::default())));
        Some(NodeCapability::new(
            "n",
            NodeCapabilitySpec { fleet_size, inbox, ..Default::default() },
        ))
    }

    #[test]
    fn only_the_idle_nodes_of_a_large_fleet_wait_and_only_from_the_second_failure() {
        let now = Instant::now();
        let spreads = |records: &[Option<NodeCapability>], later| {
            let mut reconnection = Reconnection::default();
            records.iter().for_each(|record| reconnection.observe(Some(record), now));
            [(); 2].map(|()| {
                reconnection.observe(None, now);
                reconnection.spread(now + later).as_millis()
            })
        };
        assert_eq!(spreads(&[record(10, false)], Duration::ZERO), [0, 80]);
        assert_eq!(spreads(&[record(5000, false)], Duration::ZERO), [0, 35_000]);
        assert_eq!(spreads(&[record(5000, true)], CLOSE_WATCH), [0, 0]);
        let done = [record(5000, true), record(5000, false)];
        assert_eq!(spreads(&done, Duration::ZERO), [0, 0]);
        assert_eq!(spreads(&done, CLOSE_WATCH), [0, 35_000]);
    }
}
