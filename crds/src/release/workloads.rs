//! The workload check: whether a node still runs pods after its change.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Message, NodeName, TaskName, display_as_variant, is_default};

/// How many nodes of a step are checked.
pub const MAX_CHECKED: usize = 10;
/// If more of a node's pods than this were unhealthy before a change, its pods are not checked.
pub const MAX_UNWELL: usize = 32;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum WorkloadCheck {
    /// The Node has no bad condition.
    Conditions,
    /// A new pod starts, and gets an address.
    NewPod,
    /// It is reached from another node.
    Reach,
    /// It reaches a Service.
    Service,
    /// It resolves a Service's name.
    Dns,
    /// One starts with the release's RuntimeClass.
    RuntimeClass,
    /// The pods that were well stay so.
    Pods,
}

impl WorkloadCheck {
    pub const ALL: [Self; 7] = [
        Self::Conditions,
        Self::NewPod,
        Self::Reach,
        Self::Service,
        Self::Dns,
        Self::RuntimeClass,
        Self::Pods,
    ];

    pub fn needs_new_pod(self) -> bool {
        !matches!(self, Self::Conditions | Self::Pods)
    }
}

display_as_variant!(WorkloadCheck);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unchecked {
    /// The part of the workload check. Without NewPod, there is no Reach, Service or Dns either.
    pub check: WorkloadCheck,
    /// The first node on which it could not be made.
    pub node: NodeName,
    /// Why not.
    pub message: Message,
}

// How a node's workloads stood before its change, and how far they have been checked since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// The node.
    pub node: NodeName,
    /// When this baseline was taken.
    pub at: Timestamp,
    /// When the node began the change, which a download or a drain may have put off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Timestamp>,
    /// A hash of the other plugins that the node had.
    #[schemars(length(max = 16))]
    pub other_plugins: String,
    /// The node's last task for this plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_task: Option<TaskName>,
    /// The checks that failed before the change, or have since failed on unchanged nodes too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub skipped: Vec<WorkloadCheck>,
    /// The start of the UID of each pod that was not well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_UNWELL), inner(length(max = 8)))]
    pub unwell_pods: Vec<String>,
    /// How many pods the node had room for.
    pub pod_capacity: u32,
    /// Unchanged: the node awaits its change. Changed: the first check is running. Passed: that
    /// check has passed. Rechecking: it runs again at the end of the bake. Done: nothing is left to
    /// check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: CheckStage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum CheckStage {
    #[default]
    Unchanged,
    Changed,
    Passed,
    Rechecking,
    Done,
}

impl CheckStage {
    pub fn is_being_checked(self) -> bool {
        matches!(self, Self::Changed | Self::Rechecking)
    }
}
