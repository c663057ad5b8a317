//! When to collect the node's inventory, of which the status carries only the hash.

use std::time::Duration;

use refit_api::Digest;

use crate::{Now, Request};

/// Changes often come in a row, and one collection after the last serves them all.
const AFTER_CHANGE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Inventory {
    interval: Option<Duration>,
    hash: Option<Digest>,
    due: Duration,
    is_collecting: bool,
}

impl Inventory {
    pub(crate) fn new(interval: Option<Duration>) -> Self {
        Self { interval, hash: None, due: Duration::ZERO, is_collecting: false }
    }

    pub(crate) fn hash(&self) -> Option<Digest> {
        self.interval.and(self.hash.clone())
    }

    /// The stored hash stands until the first collection, so that a restart writes no other.
    pub(crate) fn adopt(&mut self, stored: Option<Digest>) {
        self.hash = self.hash.take().or(stored);
    }

    pub(crate) fn on_collected(&mut self, hash: Digest, now: Now) {
        (self.hash, self.is_collecting) = (Some(hash), false);
        self.due = now.uptime + self.interval.unwrap_or_default();
    }

    pub(crate) fn on_change(&mut self, now: Now) {
        self.due = now.uptime + AFTER_CHANGE;
    }

    pub(crate) fn start_if_due(&mut self, now: Now, requests: &mut Vec<Request>) {
        if self.deadline().is_some_and(|due| due <= now.uptime) {
            self.is_collecting = true;
            requests.push(Request::Collect);
        }
    }

    /// Cancels a running collection, so that it neither delays a task nor sees half a change.
    pub(crate) fn cancel_collection(&mut self, requests: &mut Vec<Request>) {
        if std::mem::take(&mut self.is_collecting) {
            requests.insert(0, Request::StopCollecting);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.interval.map(|_| self.due).filter(|_| !self.is_collecting)
    }
}
