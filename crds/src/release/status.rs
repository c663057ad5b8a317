//! What the operator reports about a release: counts and a capped sample, never a row per node.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Ledger, Message, NodeName, Reason, RevisionName, display_as_variant};

/// What the operator has observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct PluginReleaseStatus {
    /// Where the release stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The revision that the spec asks for. The control annotations take this value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionName>,
    /// The revision that a rollback returns to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<RevisionName>,
    /// The current step, from 1. One past the last step means the rest of the nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    /// How many nodes are in each state.
    #[serde(default)]
    pub nodes: NodeCounts,
    /// Whether the revision has been stopped.
    #[serde(default)]
    pub breaker: Breaker,
    /// Why nothing is being dispatched, while that is so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// Up to ten of the nodes that failed or are unsupported, with the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FAILURES))]
    pub failures: Vec<Failure>,
    /// Ready, Reconciling and Stalled, as kstatus reads them, and Converged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The decisions that must outlive the operator's process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Ledger>,
}

pub const MAX_FAILURES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Progressing,
    Paused,
    Healthy,
    Degraded,
    Halted,
    RollingBack,
    RolledBack,
    NoTargets,
    Invalid,
    Removing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    /// Nodes that the selector matches.
    pub targeted: u32,
    /// Targeted nodes that have the revision.
    pub updated: u32,
    /// Nodes whose task holds a slot of the budget.
    pub in_flight: u32,
    /// Nodes that need a change and are offline, or whose task is Queued.
    pub queued: u32,
    /// Nodes on which the revision failed, or is unhealthy.
    pub failed: u32,
    /// Targeted nodes that lack a requirement.
    pub unsupported: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Breaker {
    /// While Open, the revision is dispatched no further. Only refit.dev/retry, a new revision or
    /// the one trial of breaker.resetAfter closes it.
    pub state: BreakerState,
    /// What opened it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<BreakerReason>,
    /// The evidence, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.state == BreakerState::Open
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerReason {
    CanaryFailed,
    FailureRate,
    ConsecutiveFailures,
    NodeSilent,
    DigestMismatch,
    BadSignature,
    BadArtifact,
    AnalysisFailed,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The gravest cause.
    pub reason: HoldReason,
    /// The cause in words, and what clears it.
    pub message: Message,
    /// When a bake's time is up, or the next window opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Hold {
    pub fn new(reason: HoldReason, message: impl Into<Message>) -> Self {
        Self { reason, message: message.into(), until: None }
    }
}

/// Gravest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum HoldReason {
    BreakerOpen,
    WriteRefused,
    NodeSilent,
    Stopped,
    Suspended,
    Approval,
    BudgetFull,
    Fetching,
    Analysis,
    Baking,
    Window,
    Dependency,
    NoCanary,
    Draining,
    NodeBusy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The node.
    pub node: NodeName,
    /// The kind of failure.
    pub reason: Reason,
    /// The cause, with the end of the failing output.
    pub message: Message,
}

/// Kubernetes' standard condition, with maxima.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready: every step passed, and every online, supported node is healthy on the revision.
    /// Converged: the offline ones too. Reconciling: work is under way. Stalled: it needs you.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// The release's phase.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// The reason in words.
    pub message: Message,
    /// The generation of the spec that the condition describes.
    pub observed_generation: i64,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionKind {
    Ready,
    Converged,
    Reconciling,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
}

impl PluginReleaseStatus {
    pub fn holds(&self, kind: ConditionKind) -> bool {
        self.conditions.iter().any(|c| c.kind == kind && c.status == ConditionStatus::True)
    }
}

display_as_variant!(Phase, BreakerReason, HoldReason);
