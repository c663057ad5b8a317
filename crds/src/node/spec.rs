//! What the operator tells a node: its inbox, its peers and the keys to trust.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_PLUGINS, MAX_ROLES, NodeCapabilityStatus, NodeClass, Peer, Staging, Supply};
use crate::{Digest, PluginName, SignedBulletin, SyncTask, TaskName, is_default};

/// What the operator tells the node.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "NodeCapability",
    doc = "A node as Refit knows it: its inbox and peers, what it can do, and which plugins it has.",
    status = "NodeCapabilityStatus",
    derive = "PartialEq",
    category = "refit",
    shortname = "nodecap",
    printcolumn(name = "Liveness", type_ = "string", json_path = ".status.liveness"),
    printcolumn(name = "Class", type_ = "string", json_path = ".status.class"),
    printcolumn(name = "Arch", type_ = "string", json_path = ".status.system.arch"),
    printcolumn(name = "OS", type_ = "string", json_path = ".status.system.os"),
    printcolumn(name = "Plugins", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.systemUUID == oldSelf.systemUUID", "message": "systemUUID is immutable"},
    {"rule": "self.epoch >= oldSelf.epoch", "message": "a newer leader has written to this node"},
    {"rule": "self.sequence >= oldSelf.sequence", "message": "sequence never goes back"},
]))]
pub struct NodeCapabilitySpec {
    /// The long-lived identity that the operator binds to the node's name.
    #[serde(rename = "systemUUID")]
    #[schemars(length(max = 36))]
    pub system_uuid: String,
    /// The key that the operator has bound to that identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<KeyBinding>,
    /// The epoch of the leader that last wrote here. An earlier leader's write is refused.
    pub epoch: u64,
    /// The highest sequence number of any task that has been in the inbox.
    pub sequence: u64,
    /// The task that the node should look at. The node may run it only if it can claim it, while it
    /// is Pending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["task"]))]
    pub inbox: Vec<Dispatch>,
    /// Plugins whose health the node should check now, and confirm in its status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PLUGINS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["plugin"]))]
    pub health_requests: Vec<HealthRequest>,
    /// Artifacts that the node should fetch now, since its turn is next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PLUGINS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["plugin"]))]
    pub staging: Vec<Staging>,
    /// How many nodes there were at the last write. After an outage, a larger fleet spreads its
    /// return over more time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fleet_size: u32,
    /// The class that the Node's labels give it, in place of the probed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<NodeClass>,
    /// The container runtime that the Node last reported with a version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_RUNTIME))]
    pub runtime: Option<String>,
    /// Whether a replica of the operator runs on it. Such a node is not the first canary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts_operator: bool,
    /// Whether an autoscaler is removing the node. Its silence then does not count against a
    /// revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retiring: bool,
    /// Whether the Node has not been Ready since Refit first saw it. It then needs no pod network
    /// to count as online, so that a release can bring one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_ready: bool,
    /// The Node's role labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ROLES), inner(length(max = 63)))]
    pub roles: Vec<String>,
    /// The nodes that this one exchanges heartbeats with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub peers: Vec<Peer>,
    /// The public keys that a dispatch or a bulletin may be signed with, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2), inner(length(max = 128)))]
    pub operator_keys: Vec<String>,
    /// The last bulletin that the operator handed to this node, to pass on to its peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bulletin: Option<SignedBulletin>,
}

pub const MAX_RUNTIME: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyBinding {
    /// The node's public key, in base64.
    #[schemars(length(max = 128))]
    pub public_key: String,
    /// The node's public key before it was re-imaged or replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub previous_key: Option<String>,
    /// When the operator first saw the key.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dispatch {
    /// The SyncTask.
    pub task: TaskName,
    /// The epoch of the leader that dispatched it. A sidecar ignores one from a deposed leader.
    pub epoch: u64,
    /// How many times the task has come back from the queue. A change makes the node look at it
    /// again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes: u32,
    /// The task's UID.
    #[schemars(length(max = 64))]
    pub nonce: String,
    /// When it was dispatched.
    pub issued_at: Timestamp,
    /// The hash of the task's spec.
    pub payload_hash: Digest,
    /// The node has been drained for this task, and may claim it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// The node has answered a task of this name before. It must answer again, and never run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redelivery: bool,
    /// For an Inventory task, the hash of the stored snapshot. With none, a full sync is wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory_base: Option<Digest>,
    /// The nodes that hold the task's artifacts. The origin is the last resort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supply: Option<Supply>,
    /// The operator's Ed25519 signature over the system UUID and the rest of this entry, in base64.
    #[schemars(length(max = 128))]
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthRequest {
    /// The plugin.
    pub plugin: PluginName,
    /// The value to repeat in the plugin's confirmed field, once its checks have run again.
    #[schemars(length(max = 64))]
    pub token: String,
}

impl NodeCapability {
    /// The dispatches in the inbox that the node's status has not answered yet.
    pub fn open_dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        let answered = self.status.as_ref().and_then(|status| status.last_nonce.as_ref());
        self.spec.inbox.iter().filter(move |dispatch| Some(&dispatch.nonce) != answered)
    }
}

impl Dispatch {
    /// A dispatch that is not signed yet.
    pub fn new(task: &SyncTask, epoch: u64, issued_at: Timestamp) -> Self {
        Self {
            task: task.id(),
            epoch,
            wakes: task.wakes(),
            nonce: task.nonce().into(),
            issued_at,
            payload_hash: task.spec.payload_hash(),
            drained: false,
            redelivery: false,
            inventory_base: None,
            supply: None,
            signature: String::new(),
        }
    }
}
