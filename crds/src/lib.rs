//! Refit's API: the three custom resources, their validation, and the revision hash.
//!
//! Doc comments on fields become the descriptions that `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes two columns of one type for a repeat")]

mod bulletin;
mod guardrails;
mod manifests;
mod node;
mod reason;
mod receipt;
mod release;
mod revision;
mod task;
mod value;
mod whole;

pub use bulletin::*;
pub use guardrails::*;
pub use manifests::crds;
pub use node::*;
pub use reason::*;
pub use receipt::*;
pub use release::*;
pub use revision::*;
pub use task::*;
pub use value::*;
pub use whole::*;

/// Holds a release until its plugin is off the nodes.
pub const FINALIZER: &str = "refit.dev/removal";
/// On a stored revision: the release that it belongs to.
pub const RELEASE_LABEL: &str = "refit.dev/release";
/// On a release, with any value: as `spec.suspend`, for those whose spec a GitOps tool owns.
pub const PAUSED_ANNOTATION: &str = "refit.dev/paused";
/// On a Node: overrides the class that its sidecar probes.
pub const CLASS_LABEL: &str = "refit.dev/class";
/// On a Node: its zone, for peers and as the default of `rollout.topology.key`.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// On a Node: a taint that Refit lifts once the node has its required plugins.
pub const STARTUP_TAINT: &str = "refit.dev/startup";
/// On a ConfigMap that holds a node's inventory.
pub const INVENTORY_LABEL: &str = "refit.dev/inventory";
/// The chart's ConfigMap, and its key that holds the [`Guardrails`].
pub const SETTINGS: (&str, &str) = ("refit-settings", "guardrails.json");
/// The ConfigMap that stops every rollout while it exists, and its key that says why.
pub const STOP_SWITCH: (&str, &str) = ("refit-stop", "reason");
/// The Lease that the leading operator holds.
pub const LEASE: &str = "refit-operator";
/// The Secret that holds the operator's signing key.
pub const OPERATOR_SECRET: &str = "refit-operator-key";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Displays a unit-only enum as the API spells it, which is its variant's name.
macro_rules! display_as_variant {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }
    )+};
}
use display_as_variant;
