//! What kind of host a node is, and what its sidecar can do there.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Arch, display_as_variant, is_default};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum NodeClass {
    Server,
    Edge,
    Container,
    Restricted,
    Hardened,
}

impl NodeClass {
    /// From the value of the class label, in any case.
    pub fn from_label(value: &str) -> Option<Self> {
        [Self::Server, Self::Edge, Self::Container, Self::Restricted, Self::Hardened]
            .into_iter()
            .find(|class| class.to_string().eq_ignore_ascii_case(value))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Capability {
    /// The sidecar acts as root on the real host.
    Root,
    /// The host runs systemd.
    Systemd,
    /// Programs that the sidecar writes can be executed.
    Exec,
    /// The host has `/bin/sh`.
    Shell,
    /// The state folder outlives a reboot.
    PersistentState,
    /// The kernel loads modules.
    KernelModules,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct System {
    /// The architecture, as Kubernetes names it.
    pub arch: Arch,
    /// The ID in the host's os-release, such as debian.
    #[schemars(length(max = 64))]
    pub os: String,
    /// The ID_LIKE in the host's os-release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 64)))]
    pub os_like: Vec<String>,
    /// The VERSION_ID in the host's os-release.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub os_version: String,
    /// The kernel's release, as uname -r prints it.
    #[schemars(length(max = 128))]
    pub kernel: String,
}

display_as_variant!(NodeClass, Capability);
