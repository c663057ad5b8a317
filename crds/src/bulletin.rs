//! The operator's notice to the whole fleet, which sidecars pass from peer to peer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PluginName, TaskName};

pub const MAX_REVOKED: usize = 64;
pub const MAX_GENERATIONS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bulletin {
    /// The epoch of the leader that issued it.
    pub epoch: u64,
    /// Orders the bulletins of one epoch.
    pub version: u64,
    /// That leader's name.
    #[schemars(length(max = 253))]
    pub leader: String,
    /// How many nodes the cluster had when it was issued.
    pub node_count: u32,
    /// For each plugin, a number that rises when another revision becomes stable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, u64>", extend("maxProperties" = MAX_GENERATIONS))]
    pub generations: BTreeMap<PluginName, u64>,
    /// Install tasks that their nodes must undo. Each has a stored rollback or removal task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REVOKED))]
    pub revoked: Vec<TaskName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignedBulletin {
    /// The notice.
    pub bulletin: Bulletin,
    /// The operator's Ed25519 signature, in base64.
    #[schemars(length(max = 128))]
    pub signature: String,
}
