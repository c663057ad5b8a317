//! When a plugin is next looked at for drift, and what was seen the last time.

use std::time::{Duration, Instant};

use crate::record::Record;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(super) interval: Duration,
    pub(super) due: Instant,
    /// The fingerprint at the last comparison.
    pub(super) seen: Option<u64>,
    /// Whether the last look had to read the contents.
    pub(super) has_compared: bool,
    /// When to compare again even if the fingerprint is unchanged.
    pub(super) retry: Option<Instant>,
}

impl Schedule {
    pub(crate) fn new(record: &Record) -> Self {
        let interval = record.content.health.interval.duration();
        Self {
            interval,
            due: Instant::now() + interval,
            seen: None,
            has_compared: false,
            retry: None,
        }
    }
}
