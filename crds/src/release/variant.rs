//! What depends on a node's OS, container runtime or labels: variants, and what a release requires.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Artifact, Containerd, Disruption, Edit, Exec, File, HealthSpec, Hooks, HostUnit, Modules,
    Package, Service, Sysctls, Sysfs, content::UnitName, system::KernelArg,
};
use crate::{Capability, Labels, System, VersionRange, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variant {
    /// The nodes that it is for. Every condition that is given must hold.
    pub when: When,
    /// In place of spec.artifacts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub artifacts: Option<Vec<Artifact>>,
    /// In place of spec.files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub files: Option<Vec<File>>,
    /// In place of spec.services.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub services: Option<Vec<Service>>,
    /// In place of spec.edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub edits: Option<Vec<Edit>>,
    /// In place of spec.restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<UnitName>>", length(max = 16))]
    pub restart: Option<Vec<String>>,
    /// In place of spec.sysctls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 128))]
    pub sysctls: Option<Sysctls>,
    /// In place of spec.containerd.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub containerd: Option<Containerd>,
    /// In place of spec.sysfs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 128))]
    pub sysfs: Option<Sysfs>,
    /// In place of spec.kernelArgs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<KernelArg>>", length(max = 32))]
    pub kernel_args: Option<Vec<String>>,
    /// In place of spec.modules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modules: Option<Modules>,
    /// In place of spec.packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub packages: Option<Vec<Package>>,
    /// In place of spec.units.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub units: Option<Vec<HostUnit>>,
    /// In place of spec.hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,
    /// In place of spec.collector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<Exec>,
    /// In place of spec.health.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthSpec>,
    /// In place of spec.disruption.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disruption: Option<Disruption>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.os) || has(self.osVersion) || has(self.kernel) || has(self.runtime) || has(self.runtimeVersion) || has(self.labels)",
    "message": "needs a condition; what is for every node belongs in the base",
}]))]
pub struct When {
    /// Any of these as the ID or ID_LIKE in the host's os-release, such as debian or rhel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16), inner(length(max = 64)))]
    pub os: Vec<String>,
    /// The VERSION_ID in its os-release, such as ">=22.04".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_version: Option<VersionRange>,
    /// The kernel's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<VersionRange>,
    /// Text in the container runtime that the Node reports, such as containerd, cri-o or k3s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub runtime: Option<String>,
    /// That runtime's version, such as ">=2".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_version: Option<VersionRange>,
    /// Labels that the Node must have, with these values.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 8, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub labels: Labels,
}

impl When {
    /// `runtime` is as a Node reports it: `containerd://1.7.11-k3s2`.
    pub fn matches(&self, system: &System, runtime: &str, labels: &Labels) -> bool {
        let within = |range: &Option<VersionRange>, version| {
            range.as_ref().is_none_or(|it| it.contains(version))
        };
        let runtime_version = runtime.split_once("://").map_or("", |(_, version)| version);
        (self.os.is_empty()
            || self.os.iter().any(|os| *os == system.os || system.os_like.contains(os)))
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && within(&self.os_version, &system.os_version)
            && within(&self.kernel, &system.kernel)
            && self.runtime.as_ref().is_none_or(|name| runtime.contains(name))
            && within(&self.runtime_version, runtime_version)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requires {
    /// Kernel versions, such as ">=5.4" or ">=5.4, <6.2".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<VersionRange>,
    /// Capabilities that the node's sidecar must have found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub capabilities: Vec<Capability>,
}
