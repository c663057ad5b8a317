//! The part of a Node that matters here.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self as core, NodeAddress, NodeCondition, Taint};
use kube::{Resource, core::ObjectMeta};
use refit_api::{CLASS_LABEL, Labels, MAX_ROLES, MAX_RUNTIME, NodeClass, ZONE_LABEL};
use serde::Deserialize;

use crate::hash::stable_hash;

/// An annotation on a Node that Refit has cordoned, and will uncordon.
pub(crate) const CORDONED: &str = "refit.dev/cordoned";
/// An annotation that lists the keys of the labels that Refit has put on a Node.
pub(crate) const OWNED_LABELS: &str = "refit.dev/labels";

/// An annotation that lists those of [`PROTECTIONS`] that Refit has put on a Node.
pub(crate) const OWNED_PROTECTIONS: &str = "refit.dev/protections";
/// The annotations that keep the cluster autoscaler and Karpenter from removing a node.
pub(crate) const PROTECTIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
/// The taints that those two put on a node when they begin to remove it.
const RETIREMENT_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// A Node as it is read: without its images and volumes, which are most of its size.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Node)]
pub struct NodeSummary {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<NodeCondition>,
    addresses: Vec<NodeAddress>,
    node_info: Info,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    container_runtime_version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub labels: Labels,
    pub(crate) ready: bool,
    pub(crate) roles: Vec<String>,
    pub(crate) class: Option<NodeClass>,
    /// `None` while the kubelet cannot reach its runtime, and reports the version as `Unknown`.
    pub(crate) runtime: Option<String>,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) is_cordoned: bool,
    pub(crate) is_our_cordon: bool,
    pub(crate) owned_labels: Vec<String>,
    /// Those of [`PROTECTIONS`] that are Refit's.
    pub(crate) own_protections: Vec<&'static str>,
    pub(crate) missing_protections: Vec<&'static str>,
    /// The kubelet is running, and reports that the node is not Ready.
    pub(crate) reports_unready: bool,
    /// The kubelet reports that the node is not Ready because no CNI plugin is set up.
    pub(crate) lacks_network: bool,
    pub(crate) seed: u64,
}

impl From<NodeSummary> for Node {
    fn from(NodeSummary { metadata, spec, status }: NodeSummary) -> Self {
        let (labels, annotations) =
            (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let roles = labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
        let named = labels.get(CLASS_LABEL).and_then(|class| NodeClass::from_label(class));
        let mut internal = status.addresses.iter().filter(|address| address.type_ == "InternalIP");
        let owned = annotations.get(OWNED_LABELS).into_iter().flat_map(|keys| keys.split(','));
        let runtime = status.node_info.container_runtime_version;
        let is_ready =
            |word| status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == word);
        let names_the_network = |it: &NodeCondition| {
            it.type_ == "Ready" && it.message.iter().any(|it| it.contains("NetworkReady=false"))
        };
        let protections =
            |test: &dyn Fn(&str) -> bool| PROTECTIONS.into_iter().filter(|it| test(it)).collect();
        let is_ours =
            |key: &str| annotations.get(OWNED_PROTECTIONS).is_some_and(|it| it.contains(key));
        Self {
            ready: is_ready("True"),
            reports_unready: is_ready("False"),
            lacks_network: is_ready("False") && status.conditions.iter().any(names_the_network),
            own_protections: protections(&is_ours),
            missing_protections: protections(&|key| !annotations.contains_key(key)),
            class: named.or(roles.clone().any(|role| role == "edge").then_some(NodeClass::Edge)),
            roles: roles.take(MAX_ROLES).map(String::from).collect(),
            runtime: (!runtime.ends_with("://Unknown"))
                .then(|| runtime.chars().take(MAX_RUNTIME).collect()),
            ip: internal.find_map(|address| address.address.parse().ok()),
            taints: spec.taints,
            is_cordoned: spec.unschedulable,
            is_our_cordon: annotations.contains_key(CORDONED),
            owned_labels: owned.map(String::from).collect(),
            seed: stable_hash(metadata.name.unwrap_or_default()),
            labels,
        }
    }
}

impl Node {
    pub fn zone(&self) -> Option<&str> {
        self.labels.get(ZONE_LABEL).map(String::as_str)
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.taints.iter().any(|taint| RETIREMENT_TAINTS.contains(&&*taint.key))
    }

    pub(crate) fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}
