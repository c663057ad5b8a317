//! The part of a release's status that the planner reads back: what it cannot derive again.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Baseline, Content, Controls, Disruption, Labels, MAX_CHECKED, Message, NodeName, PinnedVariant,
    Reason, Requires, RevisionName, RevisionRef, Selector, When, display_as_variant, is_default,
};

/// How many nodes the ledger names in each list. Further failures count only while their nodes
/// report them.
pub const MAX_EVIDENCE: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Rises with each new revision, retry and restart of the steps. Tasks carry it.
    pub serial: u64,
    /// The serial of the last new revision or retry. Earlier failures are forgiven.
    pub attempt_from: u64,
    /// When the last new revision or retry began.
    pub attempt_started_at: Timestamp,
    /// Failures that the breaker counts. They outlive their nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_EVIDENCE))]
    pub evidence: Vec<Evidence>,
    /// Nodes that fell silent under any revision. Each holds a slot until it returns or a retry.
    #[serde(rename = "casualties", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_EVIDENCE))]
    pub lost_nodes: Vec<NodeName>,
    /// The serial of the last retry. Silent nodes touched before it hold no slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_off_before: u64,
    #[serde(flatten)]
    pub steps: StepProgress,
    /// Whether the one automatic retry of breaker.resetAfter is Unused, Running or Used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trial: Trial,
    /// The nodes that the steps were started for.
    pub scope: Scope,
    /// The nodes that the stable revision passed its steps for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_scope: Option<Scope>,
    /// The serial at which the stable revision became stable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stable_generation: u64,
    /// A summary of the stable revision. If its ControllerRevision is deleted, this is enough to
    /// send nodes back to their own copies of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_outline: Option<Outline>,
    /// Whether removal from deselected nodes waits for refit.dev/promote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removal_needs_approval: bool,
    /// How many deselected nodes the last approval still covers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removals_approved: u32,
    /// The control annotations as last seen, so that each value acts once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controls: Controls,
    /// The latest decisions, kept here so that they reach the audit trail even if the operator
    /// crashes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_DECISIONS))]
    pub decisions: Vec<Decision>,
    /// Written only by 0.1.0. The operator moves it to history[].undo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recall: Recall,
}

// Everything that starts afresh when the steps do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepProgress {
    #[serde(flatten)]
    #[schemars(with = "StoredStage")]
    pub stage: Stage,
    /// The serial at which the steps last started. Only nodes that were updated since then count
    /// towards a step.
    #[serde(rename = "stepsFrom")]
    pub from: u64,
    /// How many steps have passed since then.
    #[serde(rename = "stepsPassed")]
    pub passed: u32,
    /// The numbers, from 1, of the passed steps that were skipped because they added no node.
    #[serde(rename = "stepsSkipped", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub skipped: Vec<u32>,
    /// How many nodes the passed steps covered.
    pub nodes_passed: u32,
    /// The last step that has been approved, from 1.
    #[serde(rename = "stepApproved", default, skip_serializing_if = "is_default")]
    pub approved: u32,
    /// How much of the current step's bake a leader has watched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bake: Bake,
    /// How the workloads stood before the change, on each node that is checked in this step or the
    /// next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2 * MAX_CHECKED))]
    pub baselines: Vec<Baseline>,
}

impl StepProgress {
    /// How many of the release's `steps` are over, whether they were taken or skipped.
    pub fn passed_of(&self, steps: usize) -> usize {
        if self.stage == Stage::Steps { self.passed as usize } else { steps }
    }
}

/// How far a rollout has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredStage", into = "StoredStage")]
pub enum Stage {
    #[default]
    Steps,
    /// The last step has passed, and the rest of the nodes follow.
    Rest,
    /// Every online node has had its turn.
    Complete,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StoredStage {
    /// Whether the last step has passed.
    all_steps_passed: bool,
    /// Whether the rest of the online nodes have had their turn too.
    complete: bool,
}

impl From<StoredStage> for Stage {
    fn from(stored: StoredStage) -> Self {
        match (stored.all_steps_passed, stored.complete) {
            (false, _) => Self::Steps,
            (true, false) => Self::Rest,
            (true, true) => Self::Complete,
        }
    }
}

impl From<Stage> for StoredStage {
    fn from(stage: Stage) -> Self {
        Self { all_steps_passed: stage != Stage::Steps, complete: stage == Stage::Complete }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bake {
    /// How many of the steps' nodes have the revision. One more starts the bake again.
    pub nodes: u32,
    /// The time, rounded down to a tenth of the bake or to 30 seconds, whichever is less.
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// Its name, hash and version.
    pub revision: RevisionRef,
    /// The most that any of its variants needs from a node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruption: Disruption,
    /// The condition of each of its variants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub variants: Vec<When>,
}

impl Outline {
    pub fn of(revision: &RevisionRef, content: &Content) -> Self {
        Self {
            revision: revision.clone(),
            disruption: content.with_variants().map(|it| it.disruption).max().unwrap_or_default(),
            variants: content.variants.iter().map(|variant| variant.when.clone()).collect(),
        }
    }

    /// Content that picks the same variant for each node, and has nothing to install.
    pub fn to_content(&self) -> Content {
        let empty = || Content { disruption: self.disruption, ..Content::default() };
        let variant = |when: &When| PinnedVariant { when: when.clone(), content: empty() };
        Content { variants: self.variants.iter().map(variant).collect(), ..empty() }
    }
}

pub const MAX_DECISIONS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// The decision's number, which rises by one with each decision on the release.
    pub number: u64,
    /// What was decided.
    pub kind: DecisionKind,
    /// For which revision.
    pub revision: RevisionName,
    /// Why.
    pub message: Message,
    /// When.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DecisionKind {
    BreakerOpened,
    BreakerClosed,
    Approved,
}

display_as_variant!(DecisionKind);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Trial {
    #[default]
    Unused,
    Running,
    Used,
}

/// What decides which nodes a release is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// The release's selector at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    /// Its requirements at the time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
}

impl Scope {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// The node that failed.
    pub node: NodeName,
    /// Its architecture, OS and class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 96))]
    pub platform: Option<String>,
    /// How it failed.
    pub reason: Reason,
    /// When.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Recall {
    #[default]
    NoNodes,
    SilentNodes,
    AllNodes,
}
