//! The labels, annotations and objects that Refit knows by name.

/// Holds a release until its plugin is off the nodes.
pub const FINALIZER: &str = "refit.dev/removal";
/// On a stored revision: the release that it belongs to.
pub const RELEASE_LABEL: &str = "refit.dev/release";
/// On a release, with any value: the same as `spec.suspend`, for a spec that a GitOps tool owns.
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
