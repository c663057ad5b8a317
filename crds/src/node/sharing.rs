//! What nodes do for each other: serve artifacts, and forward reports to the API server.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Lapse;
use crate::{Digest, Mirrors, NodeName, PluginName, RevisionName, SyncTaskStatus, TaskName};

pub const MAX_HOLDERS: usize = 3;
pub const MAX_ROLES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// The peer's node.
    pub name: NodeName,
    /// Its UDP address: IP:PORT, or [IP]:PORT.
    #[schemars(length(max = 64))]
    pub address: String,
    /// Its public key, in base64.
    #[schemars(length(max = 128))]
    pub public_key: String,
    /// Its Node's role labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROLES), inner(length(max = 63)))]
    pub roles: Vec<String>,
}

/// Where a node can get its artifacts without the origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Supply {
    /// The nodes to ask, in this order. Each serves on the TCP port of its heartbeat address.
    #[schemars(length(max = MAX_HOLDERS))]
    pub holders: Vec<Peer>,
    /// The proof for those nodes that this node may fetch the artifacts.
    pub ticket: Ticket,
}

/// The operator's signed permission for one node to fetch these digests from other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// The key of the one node that may use it, in base64.
    #[schemars(length(max = 128))]
    pub public_key: String,
    /// What that node may ask for.
    #[schemars(length(max = 16))]
    pub digests: Vec<Digest>,
    /// When it expires, on the API server's clock.
    pub expires_at: Timestamp,
    /// The operator's Ed25519 signature over the rest, in base64.
    #[schemars(length(max = 128))]
    pub signature: String,
}

/// Artifacts to fetch into the cache ahead of a node's turn. It changes nothing on the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    /// The plugin.
    pub plugin: PluginName,
    /// Its version, for $(VERSION) in the URLs.
    #[schemars(length(max = 128))]
    pub version: String,
    /// When the node was asked.
    pub issued_at: Timestamp,
    /// The digests, and the nodes that hold them.
    pub supply: Supply,
    /// The origin's URLs. Only the first node of a zone gets them, and only if no node holds the
    /// artifacts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub mirrors: Vec<Mirrors>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Statement {
    /// The final status, with its signed receipt, that the node will store when it can.
    Receipt { task: TaskName, status: Box<SyncTaskStatus> },
    /// The plugin has lost its health. A recovery is never forwarded: the node must report it
    /// itself.
    Lapse { plugin: PluginName, revision: RevisionName, lapse: Lapse },
}
