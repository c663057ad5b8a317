//! The spec as a whole, and as it is for the nodes of one variant.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Artifact, Containerd, Dependency, Disruption, Edit, Exec, File, HealthSpec, Hooks, HostUnit,
    Modules, Package, PluginReleaseStatus, Requires, Rollout, Service, Sysctls, Sysfs, Variant,
    content::UnitName, system::KernelArg,
};
use crate::{Labels, Selector, is_default};

/// The plugin, the nodes that get it, and the rollout.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "PluginRelease",
    doc = "Software for the cluster's hosts, rolled out through canary steps and undone when it fails.",
    status = "PluginReleaseStatus",
    derive = "PartialEq",
    category = "refit",
    shortname = "plugin",
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Targeted", type_ = "integer", json_path = ".status.nodes.targeted"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.nodes.updated"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.nodes.failed"),
    printcolumn(name = "Breaker", type_ = "string", json_path = ".status.breaker.state"),
    printcolumn(name = "Hold", type_ = "string", json_path = ".status.hold.reason"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.files) && size(self.files) > 0 || has(self.services) && size(self.services) > 0 || has(self.edits) && size(self.edits) > 0 || has(self.sysctls) && size(self.sysctls) > 0 || has(self.packages) && size(self.packages) > 0 || has(self.units) && size(self.units) > 0 || has(self.sysfs) && size(self.sysfs) > 0 || has(self.kernelArgs) && size(self.kernelArgs) > 0 || has(self.modules) || has(self.containerd) || has(self.variants) && size(self.variants) > 0 || has(self.hooks) || has(self.collector)",
        "message": "a release needs at least one file, service, edit, package, module, unit, kernel setting, containerd setting, hook, collector or variant",
    },
    {
        "rule": "!has(self.kernelArgs) || size(self.kernelArgs) == 0 || has(self.disruption) && self.disruption == 'Reboot'",
        "message": "kernelArgs needs disruption: Reboot",
    },
    {
        "rule": "!has(self.files) || self.files.all(f, !has(f.from) || !has(f.from.artifact) || has(self.artifacts) && self.artifacts.exists(a, a.name == f.from.artifact))",
        "message": "every files[].from.artifact must name one of artifacts[]",
    },
]))]
pub struct PluginReleaseSpec {
    /// The plugin's version, and the value of $(VERSION). Quote one that looks like a number.
    #[schemars(length(min = 1, max = 128))]
    pub version: String,
    /// The nodes that get the plugin. Leave it out for every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    /// What a node needs beside what the rest implies. A node that lacks it is Unsupported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Downloads that files are taken from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub artifacts: Vec<Artifact>,
    /// Files to put on the host. What they replace is kept, and returns on removal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub files: Vec<File>,
    /// Reversible changes to keys in files that others own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub edits: Vec<Edit>,
    /// Kernel parameters, set now and at boot. The old values return on removal.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 128))]
    pub sysctls: Sysctls,
    /// containerd's runtimes, registries and other keys. The node finds the file, its version and the
    /// unit to restart. Variables are expanded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containerd: Containerd,
    /// Values beneath /sys, set now and at boot. The old values return on removal.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 128))]
    pub sysfs: Sysfs,
    /// Arguments for the kernel, which need disruption: Reboot. They are tried for one boot, and
    /// become the default only once that boot is healthy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<KernelArg>", length(max = 32))]
    pub kernel_args: Vec<String>,
    /// Kernel modules to load or to block.
    #[serde(default, skip_serializing_if = "is_default")]
    pub modules: Modules,
    /// Packages, installed with apt, dnf or zypper. On removal, what Refit added goes and what it
    /// upgraded returns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub packages: Vec<Package>,
    /// Other people's systemd units to enable, disable or mask. Their old states return on removal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub units: Vec<HostUnit>,
    /// Commands to run around a change. What a hook does is the hook's to undo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: Hooks,
    /// Programs to keep running: systemd units where the host has systemd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub services: Vec<Service>,
    /// Other people's systemd units, restarted in this order when something has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<UnitName>", length(max = 16))]
    pub restart: Vec<String>,
    /// A command that prints JSON, which joins the node's inventory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<Exec>,
    /// What a change needs from the node. Drain cordons it and evicts its pods first. Reboot also
    /// reboots it, before health is judged.
    #[serde(default)]
    pub disruption: Disruption,
    /// Labels for the Node, while the plugin is healthy there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub node_labels: Labels,
    /// What differs by OS or runtime. The first match applies, and its fields replace the base's whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub variants: Vec<Variant>,
    /// Other releases that must be healthy on a node first. They are removed from it last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub depends_on: Vec<Dependency>,
    /// A new node keeps its startup taint until this plugin is healthy on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_at_startup: bool,
    /// How a node tells that the plugin works.
    #[serde(default)]
    #[schemars(extend("default" = {}))]
    pub health: HealthSpec,
    /// How a change spreads, and when it is stopped.
    #[serde(default)]
    #[schemars(extend("default" = {}))]
    pub rollout: Rollout,
    /// Starts no more installs or deselection removals. Rollback and deletion go on.
    #[serde(default)]
    pub suspend: bool,
    /// Whether deleting the release removes the plugin from the hosts, under the same budget.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Remove,
    Retain,
}

impl PluginReleaseSpec {
    /// The spec as it is for the nodes of `variant`.
    pub(crate) fn with_variant(&self, variant: &Variant) -> Self {
        let (base, variant) = (self.clone(), variant.clone());
        Self {
            artifacts: variant.artifacts.unwrap_or(base.artifacts),
            files: variant.files.unwrap_or(base.files),
            services: variant.services.unwrap_or(base.services),
            edits: variant.edits.unwrap_or(base.edits),
            restart: variant.restart.unwrap_or(base.restart),
            sysctls: variant.sysctls.unwrap_or(base.sysctls),
            containerd: variant.containerd.unwrap_or(base.containerd),
            sysfs: variant.sysfs.unwrap_or(base.sysfs),
            kernel_args: variant.kernel_args.unwrap_or(base.kernel_args),
            modules: variant.modules.unwrap_or(base.modules),
            packages: variant.packages.unwrap_or(base.packages),
            units: variant.units.unwrap_or(base.units),
            hooks: variant.hooks.unwrap_or(base.hooks),
            collector: variant.collector.or(base.collector),
            health: variant.health.unwrap_or(base.health),
            disruption: variant.disruption.unwrap_or(base.disruption),
            variants: Vec::new(),
            ..base
        }
    }
}
