//! Whether a finished task's result is its node's, as the audit trail and `kubectl refit` say it.

use refit_api::{Flaw, NodeCapability, SyncTask, TaskPhase};
use serde::Serialize;

use crate::verify_receipt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Authenticity {
    Verified,
    Invalid,
    /// The operator ended the task, so the node never answered it.
    Absent,
    /// The NodeCapability, and with it the node's key, is gone.
    Unknown,
}

impl Authenticity {
    /// Also gives the flaw of a result that is `Invalid`.
    pub fn of(task: &SyncTask, capability: Option<&NodeCapability>) -> (Self, Option<Flaw>) {
        // Only a node can make a task succeed, so a success with no receipt is a forgery.
        if task.receipt().is_none() && task.phase() != TaskPhase::Succeeded {
            return (Self::Absent, None);
        }
        match capability.filter(|it| could_sign(it, task)).map(|it| verify_receipt(task, it)) {
            None => (Self::Unknown, None),
            Some(Ok(())) => (Self::Verified, None),
            Some(Err(flaw)) => (Self::Invalid, Some(flaw)),
        }
    }
}

/// A NodeCapability that was created after the task has another identity than the one that signed.
fn could_sign(capability: &NodeCapability, task: &SyncTask) -> bool {
    let finished_at = task.finished_at();
    let made = &capability.metadata.creation_timestamp;
    *made <= task.metadata.creation_timestamp || made.as_ref().map(|it| it.0) <= finished_at
}
