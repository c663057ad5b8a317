//! What the operator reports about a release: counts and a capped sample, never a row per node.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BreakerReason, ControlResult, HistoryEntry, Ledger, MAX_HISTORY, Message, NodeName, Reason,
    RevisionName, Unchecked, display_as_variant, is_default,
};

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
    /// The parts of the workload check that could not be made for this revision, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub unchecked: Vec<Unchecked>,
    /// Ready, Reconciling and Stalled, as kstatus reads them, and Converged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last ten revisions, each with its verdict. The one last applied is last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HISTORY))]
    pub history: Vec<HistoryEntry>,
    /// What the operator did with the last value of each control annotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub controls: Vec<ControlResult>,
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
    /// Nodes on which the revision failed, or where the plugin is unhealthy.
    pub failed: u32,
    /// Targeted nodes that lack a requirement.
    pub unsupported: u32,
    /// Nodes that have yet to go back from a revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolling_back: u32,
    /// While the whole fleet is rolled back, the nodes that are on the stable revision. With no
    /// stable revision, those that are without the plugin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolled_back: u32,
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
    pub fn open(reason: BreakerReason, cause: &str) -> Self {
        Self { state: BreakerState::Open, reason: Some(reason), message: Some(cause.into()) }
    }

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The most serious cause.
    pub reason: HoldReason,
    /// The cause in words, and what clears it.
    pub message: Message,
    /// When a bake's time is up, or the next window opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A command that clears it and needs only kubectl. The message ends with it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub command: Option<String>,
}

impl Hold {
    const BEFORE_COMMAND: &str = "; or, with kubectl alone: ";

    pub fn new(reason: HoldReason, message: impl Into<Message>) -> Self {
        Self { reason, message: message.into(), until: None, command: None }
    }

    pub fn with_command(self, command: String) -> Self {
        let message = format!("{}{}{command}", self.message, Self::BEFORE_COMMAND).into();
        Self { message, command: Some(command), ..self }
    }

    /// The message without the command.
    pub fn advice(&self) -> &str {
        let command = self.command.as_deref();
        let advice = command
            .and_then(|it| self.message.strip_suffix(it)?.strip_suffix(Self::BEFORE_COMMAND));
        advice.unwrap_or(&self.message)
    }
}

/// The most serious comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum HoldReason {
    BreakerOpen,
    WriteRefused,
    NodeSilent,
    WorkloadsFailing,
    Stopped,
    Suspended,
    Approval,
    DrainTimeout,
    BudgetFull,
    NodeUnhealthy,
    Fetching,
    Analysis,
    Baking,
    CheckingWorkloads,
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

/// Kubernetes' standard condition, with limits on the length of its fields.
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
    pub fn entry(&self, revision: &RevisionName) -> Option<&HistoryEntry> {
        self.history.iter().find(|entry| entry.revision == *revision)
    }

    /// Whether the rollout is under way or done, and no node has failed or is going back.
    pub fn is_uneventful(&self) -> bool {
        matches!(self.phase, Some(Phase::Progressing | Phase::Paused | Phase::Healthy))
            && !self.breaker.is_open()
            && self.nodes.failed + self.nodes.rolling_back == 0
    }

    pub fn condition(&self, kind: ConditionKind) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self, kind: ConditionKind) -> bool {
        self.conditions.iter().any(|c| c.kind == kind && c.status == ConditionStatus::True)
    }
}

display_as_variant!(Phase, HoldReason);
