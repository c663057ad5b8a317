//! Rollout settings. None of them is part of a revision.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Analysis, Approval, Topology, Window};
use crate::{Amount, Percent, Selector, Span, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// The budget: how many nodes may be changing, or left unhealthy, at once. A count, or a
    /// percentage of the targeted nodes that are supported, rounded up.
    pub max_unavailable: Amount,
    /// Canary steps, each a cumulative size. The rest of the nodes follow the last. [] for none.
    #[schemars(length(max = 16))]
    pub steps: Vec<Step>,
    /// When failures stop a revision. During the first step, any failure does.
    #[schemars(extend("default" = {}))]
    pub breaker: BreakerSpec,
    /// Whether each step checks that its nodes still run pods, and rolls back if they do not.
    /// True unless it is set.
    #[serde(skip_serializing_if = "is_on")]
    pub workload_check: bool,
    /// A RuntimeClass that a pod must also start with after the change, for a release that adds
    /// its handler.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub workload_runtime_class: Option<String>,
    /// What an open breaker does with the nodes that have the revision.
    pub on_failure: OnFailure,
    /// How long a task waits for an offline node before it expires.
    #[serde(rename = "offlineTTL")]
    pub offline_ttl: Span,
    /// How long the pods of a node may take to leave it, before its task fails.
    pub drain_timeout: Span,
    /// Which pods a drain may evict. By default no data is lost: a pod with no controller, or with
    /// an emptyDir, blocks the drain of its node.
    #[serde(skip_serializing_if = "is_default")]
    pub drain: DrainRules,
    /// When changes may start. Leave it out for any time. A rollback waits for a window only to
    /// drain or reboot a healthy node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
    /// Limits for each zone or rack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
}

impl Default for Rollout {
    fn default() -> Self {
        let step = |nodes, per_platform| Step {
            nodes: Some(nodes),
            per_platform,
            node_selector: None,
            approval: Approval::Automatic,
            bake: default_bake(),
            analysis: Vec::new(),
        };
        Self {
            max_unavailable: Amount::Share(Percent(10)),
            steps: vec![
                step(Amount::Count(1), true),
                step(Amount::Share(Percent(10)), false),
                step(Amount::Share(Percent(50)), false),
            ],
            breaker: BreakerSpec::default(),
            workload_check: true,
            workload_runtime_class: None,
            on_failure: OnFailure::Rollback,
            offline_ttl: Span::seconds(24 * 60 * 60),
            drain_timeout: Span::seconds(10 * 60),
            drain: DrainRules::default(),
            windows: Vec::new(),
            topology: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.nodes) || has(self.nodeSelector)", "message": "a step needs nodes, nodeSelector or both"},
]))]
pub struct Step {
    /// How many nodes have the revision when the step ends. With a nodeSelector, the default is all
    /// that it matches. A step that adds no node is skipped, except for its approval and its
    /// analysis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Amount>,
    /// Counts the nodes for each combination of architecture, OS and class.
    #[serde(default)]
    pub per_platform: bool,
    /// An allowlist: the step takes only these nodes, and counts only them. It waits while it
    /// matches none that can take the revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    /// Manual makes the step wait for refit.dev/promote before it starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// How long the step's nodes must stay healthy before the next step begins.
    #[serde(default = "default_bake")]
    pub bake: Span,
    /// Prometheus queries that must hold during the bake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub analysis: Vec<Analysis>,
}

fn is_on(setting: &bool) -> bool {
    *setting
}

fn default_bake() -> Span {
    Span::seconds(60)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BreakerSpec {
    /// Opens when this share of the nodes that tried the revision, or of one platform's, failed.
    pub failure_rate: Percent,
    /// How many nodes must have tried it before failureRate applies.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub min_samples: u32,
    /// Opens after this many failed tasks in a row.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub consecutive_failures: u32,
    /// How long after its update a node's trouble is blamed on the revision.
    pub observation_window: Span,
    /// Gives a revision one new trial, on one node, this long after its breaker opened on failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_after: Option<Span>,
}

impl Default for BreakerSpec {
    fn default() -> Self {
        Self {
            failure_rate: Percent(20),
            min_samples: 5,
            consecutive_failures: 3,
            observation_window: Span::seconds(10 * 60),
            reset_after: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRules {
    /// Also evicts pods that have no controller, and those that are annotated not to be evicted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Also evicts pods with an emptyDir, whose data is then lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delete_empty_dir_data: bool,
    /// Evicts only these pods, and leaves the others on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<Selector>,
    /// Pods that must end by themselves before any is evicted, such as jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_for: Option<Selector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    Rollback,
    Halt,
}
