//! What a sidecar reports about its node. Only `liveness` is the operator's.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Capability, NodeClass, System};
use crate::{
    Attempt, Digest, Labels, Message, NodeName, Operation, PluginName, Reason, RevisionName,
    SyncTask, TaskName, TaskPhase, display_as_variant, is_default,
};

/// What the node has observed. Times are on the API server's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCapabilityStatus {
    /// The operator's verdict, from the node's peers and its Node's readiness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub liveness: Option<Liveness>,
    /// What kind of host this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<NodeClass>,
    /// The host's architecture, OS and kernel. It is there once the sidecar has registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
    /// The version of Refit that the sidecar runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub sidecar_version: Option<String>,
    /// What the sidecar found that it can do on the host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub capabilities: Vec<Capability>,
    /// The plugins that the host has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PLUGINS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub plugins: Vec<PluginState>,
    /// The plugins on one line, for kubectl get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Message>,
    /// How each plugin's last task ended. A removal that succeeds leaves no entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PLUGINS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["plugin"]))]
    pub outcomes: Vec<Outcome>,
    /// The last task that this status accounts for. Naming it frees its slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_task: Option<TaskName>,
    /// That task's nonce, which tells it from a later object of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub last_nonce: Option<String>,
    /// The hash of the node's inventory. The inventory itself travels in a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Digest>,
    /// The latest dispatches that the node dropped as forged or replayed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REJECTIONS))]
    pub rejections: Vec<Rejection>,
    /// The node's public key, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub public_key: Option<String>,
    /// The UDP address that it takes heartbeats on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub address: Option<String>,
    /// Rises when the sidecar starts, and when it refutes a suspicion. Suspicions of an earlier
    /// incarnation are ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: u64,
    /// Whether the sidecar has announced that it is stopping.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// The plugins that someone on the node keeps off it, with refit-rescue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PLUGINS))]
    pub kept_off: Vec<PluginName>,
    /// What peers that have lost the API server have asked this node to pass on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_FORWARDED))]
    pub forwarded: Vec<Forwarded>,
    /// The latest nodes that served this node an artifact which did not match its digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REJECTIONS))]
    pub bad_holders: Vec<BadHolder>,
    /// The peers that this node has stopped hearing from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["node"]))]
    pub suspicions: Vec<Suspicion>,
}

pub const MAX_PLUGINS: usize = 128;
pub const MAX_FORWARDED: usize = 12;
pub const MAX_STATEMENT_LENGTH: usize = 16_384;
pub const MAX_REJECTIONS: usize = 8;

/// A statement from a node that has lost the API server, which a peer publishes for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Forwarded {
    /// The node that made it.
    pub node: NodeName,
    /// A receipt or a loss of health, as JSON.
    #[schemars(length(max = MAX_STATEMENT_LENGTH))]
    pub statement: String,
    /// That node's Ed25519 signature over its name and the statement, in base64.
    #[schemars(length(max = 128))]
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The task that the dispatch named.
    pub task: TaskName,
    /// What was wrong with it.
    pub flaw: Flaw,
    /// When it was dropped.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BadHolder {
    /// The holder.
    pub node: NodeName,
    /// What it was asked for.
    pub digest: Digest,
    /// When it answered.
    pub at: Timestamp,
}

/// Why a dispatch or a receipt is not believed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error,
)]
pub enum Flaw {
    #[error("its signature matches no trusted key")]
    BadSignature,
    #[error("its payload does not have the hash that was signed")]
    BadHash,
    #[error("its nonce belongs to another task")]
    BadNonce,
}

impl NodeCapabilityStatus {
    pub fn plugin(&self, name: &str) -> Option<&PluginState> {
        self.plugins.iter().find(|plugin| *plugin.name == *name)
    }

    pub fn outcome(&self, plugin: &str) -> Option<&Outcome> {
        self.outcomes.iter().find(|outcome| *outcome.plugin == *plugin)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Liveness {
    Online,
    Suspect,
    Offline,
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PluginState {
    /// The plugin, named as its release.
    pub name: PluginName,
    /// Its version.
    #[schemars(length(max = 128))]
    pub version: String,
    /// Its revision.
    pub revision: RevisionName,
    /// Which of the revision's variants, from 0. With none, the base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<u32>,
    /// The Node's labels that were expanded in it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub labels: Labels,
    /// The last time since its install that the host differed from it, and what was repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Lapse>,
    /// Unknown from the sidecar's start until the checks have answered.
    pub health: Health,
    /// The last time since its install that the plugin lost its health, even if it is back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
    /// The token of the last health request that the node has answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub confirmed: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    Healthy,
    Unhealthy,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lapse {
    /// When it happened.
    pub at: Timestamp,
    /// What was wrong, with the end of any failing output.
    pub message: Message,
    /// Another plugin that Refit was changing on the node then, or had just changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<PluginName>,
    /// The first lapse since the install that no other plugin's change explains, if that was earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Timestamp>,
}

impl Lapse {
    pub fn new(at: Timestamp, message: impl Into<Message>) -> Self {
        Self { at, message: message.into(), during: None, first: None }
    }

    /// When the plugin first lost its health. In a crash loop, `at` moves on with each crash.
    pub fn began(&self) -> Timestamp {
        self.first.unwrap_or(self.at)
    }
}

/// The summary of a finished task, which stays after the task is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The plugin.
    pub plugin: PluginName,
    /// The task.
    pub task: TaskName,
    /// Its operation.
    pub operation: Operation,
    /// The revision that it was to install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionName>,
    /// The task's spec.attempt, repeated.
    pub attempt: Attempt,
    /// Succeeded, Failed or Skipped.
    pub phase: TaskPhase,
    /// Why it did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The reason in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// Whether it was claimed, and so may have touched the host.
    pub claimed: bool,
    /// When it ended.
    pub finished_at: Timestamp,
}

impl Outcome {
    /// `None` unless it is an install or a removal, and its node has answered it.
    pub fn of(task: &SyncTask) -> Option<Self> {
        task.receipt().and_then(|_| Self::of_any(task))
    }

    /// Like `of`, but also for a task that the operator ended, which has no receipt.
    pub fn of_any(task: &SyncTask) -> Option<Self> {
        let status = task.status.as_ref()?;
        Some(Self {
            plugin: task.changes()?.clone(),
            task: task.id(),
            operation: task.spec.operation,
            revision: task.revision().cloned(),
            attempt: task.spec.attempt.clone(),
            phase: status.phase,
            reason: status.reason,
            message: status.message.clone(),
            claimed: status.claimed_at.is_some(),
            finished_at: status.finished_at?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspicion {
    /// The peer.
    pub node: NodeName,
    /// The incarnation that was last heard from it.
    pub incarnation: u64,
    /// Quiet: it has fallen silent while it was closely watched. Isolated: it sends heartbeats, but
    /// has lost the API server. Suspected, then Evicted: it has been silent for longer. Left: it
    /// announced its stop.
    pub level: SuspicionLevel,
}

/// Mildest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum SuspicionLevel {
    Quiet,
    Isolated,
    Suspected,
    Evicted,
    Left,
}

display_as_variant!(Liveness, Health);
