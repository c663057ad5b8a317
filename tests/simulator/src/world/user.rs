//! The settings that the user gives every release, and what the user has deleted.

use std::time::Duration;

use fastrand::Rng;
use refit_api::TaskName;

const PLUGINS: [&str; 3] = ["tool", "other", "third"];

pub(crate) struct User {
    /// `maxUnavailable`, of every release of the run.
    pub(crate) budget: usize,
    pub(crate) deleted_tasks: Vec<TaskName>,
    /// `observationWindow`, likewise.
    pub(crate) window: Duration,
    pub(crate) plugins: &'static [&'static str],
}

impl User {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let plugins = &PLUGINS[..[1, 1, 1, 2, 2, 3][rng.usize(..6)]];
        let window = Duration::from_secs([20, 20, 90][rng.usize(..3)]);
        Self { window, budget: [1, 1, 2][rng.usize(..3)], deleted_tasks: Vec::new(), plugins }
    }
}
