//! How long each situation has lasted, counting only time that this planner was watching.
//!
//! A timer starts when it is first asked about, and is dropped by a round that does not ask. So no
//! code starts, stops or cleans up timers: a key that describes the situation is enough.
//! Time that must not be lost that way, such as a bake's, is stored as well.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    hash::Hash,
    time::Duration,
};

use jiff::Timestamp;

use crate::hash::memory_hash;

pub(crate) struct Timers {
    pub(crate) now: Timestamp,
    pub(crate) watching_since: Timestamp,
    previous: HashMap<u64, Timestamp>,
    asked: RefCell<HashMap<u64, Timestamp>>,
    wake_at: Cell<Option<Timestamp>>,
}

impl Timers {
    pub(crate) fn new(now: Timestamp) -> Self {
        let (previous, asked, wake_at) = Default::default();
        Self { now, watching_since: now, previous, asked, wake_at }
    }

    /// Ends the round, and gives the earliest moment that it was waiting for.
    pub(crate) fn finish(&mut self) -> Option<Timestamp> {
        self.previous = self.asked.take();
        self.wake_at.take()
    }

    /// Whether `duration` has passed since `start`. If not, the planner is woken when it has.
    pub(crate) fn passed(&self, start: Timestamp, duration: Duration) -> bool {
        let end = start.checked_add(duration).unwrap_or(Timestamp::MAX);
        if end > self.now && self.wake_at.get().is_none_or(|earliest| end < earliest) {
            self.wake_at.set(Some(end));
        }
        end <= self.now
    }

    /// Whether every round for `duration` has asked about `situation`.
    pub(crate) fn lasted(&self, situation: impl Hash, duration: Duration) -> bool {
        self.passed(self.since(situation), duration)
    }

    pub(crate) fn since(&self, situation: impl Hash) -> Timestamp {
        self.resume(situation, Duration::ZERO)
    }

    /// When the situation began. A timer that is not running starts with `earlier` on it.
    pub(crate) fn resume(&self, situation: impl Hash, earlier: Duration) -> Timestamp {
        let key = memory_hash(situation);
        let start = self.previous.get(&key).copied().or(self.now.checked_sub(earlier).ok());
        *self.asked.borrow_mut().entry(key).or_insert(start.unwrap_or(self.now))
    }

    /// Whether the last round asked about `situation`.
    pub(crate) fn is_running(&self, situation: impl Hash) -> bool {
        self.previous.contains_key(&memory_hash(situation))
    }
}
