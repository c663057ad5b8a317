//! containerd's configuration, in one form for every version and distribution.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::content::HostPath;
use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Containerd {
    /// Runtimes, by the handler that a RuntimeClass names. Each is the runtime's table in
    /// containerd's file.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub runtimes: BTreeMap<String, Value>,
    /// Registry settings, by the registry's host, or by _default for all registries.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 32))]
    pub registries: BTreeMap<String, Registry>,
    /// Any other keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub set: Vec<ContainerdKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Registry {
    /// URLs to pull from, in this order, before the registry itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 1024), pattern("^https?://")))]
    pub mirrors: Vec<String>,
    /// A file on the host with the certificate authority of the mirrors, or of the registry if
    /// there are no mirrors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<HostPath>")]
    pub ca: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerdKey {
    /// The plugin, as containerd 2 names it, such as io.containerd.cri.v1.images. The node
    /// translates that for a file of version 2. Leave it out for the top level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub plugin: Option<String>,
    /// The path to the key, one name for each level.
    #[schemars(length(min = 1, max = 12), inner(length(max = 256)))]
    pub key: Vec<String>,
    /// The value: any JSON.
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    pub value: Value,
}

impl Containerd {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}
