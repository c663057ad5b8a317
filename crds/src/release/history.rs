//! A release's revisions, each with the verdict on it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Message, RevisionName, display_as_variant, is_default};

pub const MAX_HISTORY: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The revision.
    pub revision: RevisionName,
    /// The plugin's version in it.
    #[schemars(length(max = 128))]
    pub version: String,
    /// When the spec last changed to this revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<Timestamp>,
    /// The field manager that had last written the spec then, such as helm or argocd-controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub applied_by: Option<String>,
    /// Rolling: it is taking its steps. Passed: every online node has had its turn. Stable: its
    /// nodes have confirmed it, so a rollback may return to it. Rejected: it was stopped, and only
    /// a retry starts it again. Superseded: it was replaced before it was stable or rejected.
    pub verdict: Verdict,
    /// What rejected it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<BreakerReason>,
    /// The start of the breaker's message when it was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// Which nodes go back from it once it is Rejected or Superseded. Harmed: those where it is
    /// unhealthy or silent. All: every node, if there is a stable revision. Both need onFailure to
    /// be Rollback. Requested: every node, because a user asked for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo: Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Rolling,
    Passed,
    Stable,
    Rejected,
    Superseded,
}

/// Narrowest first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Undo {
    #[default]
    Harmed,
    All,
    Requested,
}

impl HistoryEntry {
    pub fn new(revision: RevisionName, version: String, verdict: Verdict) -> Self {
        Self {
            revision,
            version,
            applied_at: None,
            applied_by: None,
            verdict,
            reason: None,
            message: None,
            undo: Undo::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerReason {
    CanaryFailed,
    FailureRate,
    ConsecutiveFailures,
    BudgetExhausted,
    NodeSilent,
    DigestMismatch,
    BadSignature,
    BadArtifact,
    AnalysisFailed,
    WorkloadsBroken,
    Aborted,
    RolledBack,
}

impl BreakerReason {
    pub fn is_requested(self) -> bool {
        matches!(self, Self::Aborted | Self::RolledBack)
    }

    /// Whether the same revision might pass later. It will not after a bad artifact or a user's
    /// request.
    pub fn may_be_transient(self) -> bool {
        !self.is_requested()
            && !matches!(self, Self::DigestMismatch | Self::BadSignature | Self::BadArtifact)
    }
}

display_as_variant!(Verdict, BreakerReason);
