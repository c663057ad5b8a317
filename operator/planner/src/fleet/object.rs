//! The kinds of Kubernetes object that the planner reads.

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::core::DynamicObject;
use refit_api::{NodeCapability, RELEASE_LABEL, SyncTask};

use super::NodeSummary;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Kind, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Node,
    NodeCapability,
    Task,
    Revision,
    Secret,
    ConfigMap,
}

/// A revision, Secret or ConfigMap is one in Refit's namespace that matches [`Kind::selectors`].
pub enum Object {
    /// Untyped, so that a spec that cannot be read is one Invalid release and not a failed list.
    Release(Box<DynamicObject>),
    Node(Box<NodeSummary>),
    NodeCapability(Box<NodeCapability>),
    Task(Box<SyncTask>),
    Revision(Box<ControllerRevision>),
    Secret(Box<Secret>),
    ConfigMap(Box<ConfigMap>),
}

impl Kind {
    /// The label and field selectors that leave out what is large and of no use here.
    pub fn selectors(self) -> (Option<&'static str>, Option<&'static str>) {
        match self {
            Self::Revision => (Some(RELEASE_LABEL), None),
            Self::Secret => (None, Some("type!=helm.sh/release.v1")),
            Self::ConfigMap => (Some("!refit.dev/inventory"), None),
            Self::Release | Self::Node | Self::NodeCapability | Self::Task => (None, None),
        }
    }
}
