//! The guarantees, judged from the objects and the hosts, and never by the planner's own sums.
//!
//! What the operator cannot know yet is not held against it. So a decision is judged by the cache
//! that it was made on, and a write by what is really stored.

mod decisions;
mod going_back;
mod hosts;
mod rest;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use refit_api::{Disruption, PluginName, PluginReleaseStatus, SyncTaskSpec, TaskName};

use crate::{agenda::Time, world::World};

#[derive(Debug)]
pub struct Violation {
    /// `G1` to `G10`, `fence` or `convergence`.
    pub guarantee: &'static str,
    at: Time,
    what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is broken at {:.3?}: {}", self.guarantee, self.at, self.what)
    }
}

/// What the checks must remember.
#[derive(Default)]
pub(crate) struct History {
    /// Every claim that was ever stored, and when.
    claims: BTreeMap<TaskName, (SyncTaskSpec, Time)>,
    /// The rollbacks and removals, which have a budget of their own.
    going_back: BTreeSet<TaskName>,
    /// Every task that a stored bulletin has named.
    revoked: BTreeSet<TaskName>,
    /// The latest leader that has written to each node.
    leaders: BTreeMap<String, u64>,
    /// By the release's UID.
    releases: BTreeMap<String, going_back::Past>,
    /// Whether something has got in the way of every machine at once.
    pub(crate) were_all_disturbed: bool,
}

impl History {
    pub(crate) fn reboots_for(&self, claimed: &TaskName) -> Option<PluginName> {
        let (spec, _) = self.claims.get(claimed)?;
        spec.plugin.clone().filter(|_| spec.disruption == Disruption::Reboot)
    }
}

impl World {
    pub(crate) fn ensure(
        &mut self,
        holds: bool,
        guarantee: &'static str,
        what: impl FnOnce() -> String,
    ) {
        self.report(guarantee, (!holds).then(what));
    }

    fn report(&mut self, guarantee: &'static str, what: Option<String>) {
        if let Some(what) = what {
            self.violation.get_or_insert(Violation { guarantee, at: self.agenda.now, what });
        }
    }
}

/// Whether a retry has given up on what was begun under this serial, should its node be silent.
fn is_written_off(status: &PluginReleaseStatus, serial: u64) -> bool {
    status.ledger.as_ref().is_some_and(|ledger| serial < ledger.written_off_before)
}
