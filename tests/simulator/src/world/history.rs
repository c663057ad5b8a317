//! What the checks of the guarantees remember, and what they have found.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use refit_api::{
    Disruption, PluginName, PluginReleaseStatus, RevisionName, SyncTaskSpec, TaskName,
};

use super::agenda::Time;

#[derive(Debug)]
pub struct Violation {
    /// `G1` to `G10`, `fence` or `convergence`.
    pub guarantee: &'static str,
    pub(crate) at: Time,
    pub(crate) what: String,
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
    pub(crate) claims: BTreeMap<TaskName, (SyncTaskSpec, Time)>,
    /// The rollbacks and removals, which have a budget of their own.
    pub(crate) going_back: BTreeSet<TaskName>,
    /// Every task that a stored bulletin has named.
    pub(crate) revoked: BTreeSet<TaskName>,
    /// The latest leader that has written to each node.
    pub(crate) leaders: BTreeMap<String, u64>,
    /// By the release's UID.
    pub(crate) releases: BTreeMap<String, Past>,
    /// Whether something has got in the way of every machine at once.
    pub(crate) were_all_disturbed: bool,
}

impl History {
    pub(crate) fn reboots_for(&self, claimed: &TaskName) -> Option<PluginName> {
        let (spec, _) = self.claims.get(claimed)?;
        spec.plugin.clone().filter(|_| spec.disruption == Disruption::Reboot)
    }
}

/// What has happened to one release.
#[derive(Default)]
pub(crate) struct Past {
    /// The revisions that have rightly become stable.
    pub(crate) promoted: BTreeSet<RevisionName>,
    /// Those that the breaker or a user has stopped, and that have not been retried.
    pub(crate) stopped: BTreeSet<RevisionName>,
    pub(crate) aborted: BTreeSet<RevisionName>,
    /// When the current revision had been through its rollout, and when the spec last changed.
    pub(crate) completed_at: Option<Time>,
    pub(crate) edited_at: Time,
    /// The installs whose harm the leader has had in view, in time to blame them.
    pub(crate) visible_harm: BTreeMap<TaskName, RevisionName>,
}

/// Whether a retry has given up on what was begun under this serial, should its node be silent.
pub(crate) fn is_written_off(status: &PluginReleaseStatus, serial: u64) -> bool {
    status.ledger.as_ref().is_some_and(|ledger| serial < ledger.written_off_before)
}
