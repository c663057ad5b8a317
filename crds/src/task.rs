//! SyncTask: one change on one node.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Disruption, Labels, Message, Mirrors, NodeName, PluginName, Reason, Receipt,
    RevisionName, RevisionRef, Span, TaskName, display_as_variant, is_default,
};

/// What to do, and where. It never changes.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1alpha1",
    kind = "SyncTask",
    doc = "One job for one node's sidecar. The operator makes them, and you may make Verify and Inventory tasks.",
    status = "SyncTaskStatus",
    derive = "PartialEq",
    category = "refit",
    selectable = ".spec.nodeName",
    selectable = ".spec.plugin",
    selectable = ".status.phase",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Operation", type_ = "string", json_path = ".spec.operation"),
    printcolumn(name = "Plugin", type_ = "string", json_path = ".spec.plugin"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.revision.version"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a task's spec is immutable"},
    {
        "rule": "(self.operation == 'Install') == has(self.revision)",
        "message": "an Install task names a revision, and no other does",
    },
    {
        "rule": "self.operation == 'Verify' || has(self.plugin) == (self.operation != 'Inventory')",
        "message": "Install and Remove name a plugin, Verify may, and Inventory does not",
    },
]))]
pub struct SyncTaskSpec {
    /// The node.
    pub node_name: NodeName,
    /// What to do. Verify repairs drift and checks health. Inventory refreshes the node's snapshot.
    pub operation: Operation,
    /// The plugin, named as its release. A Verify task with none is for all of the node's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<PluginName>,
    /// How long the task may wait in the queue.
    #[serde(default = "default_ttl")]
    pub ttl: Span,
    /// The task's place among those that the operator made for its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: u64,
    /// The revision to install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionRef>,
    /// Which of its variants, from 0. With none, the base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<u32>,
    /// The Node's labels that the revision expands.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub labels: Labels,
    /// What the change needs from the node. With Drain or Reboot, the node waits to be drained
    /// before it claims the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruption: Disruption,
    /// The secrets that the node needs, sealed to its key, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 720_000))]
    pub sealed: Option<String>,
    /// Where to download the revision's artifacts for this node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub mirrors: Vec<Mirrors>,
    /// The stable revision, which the host keeps if it has it, so that rollback needs no download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<RevisionName>,
    /// The operator's notes, which the node repeats in its outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Attempt,
}

fn default_ttl() -> Span {
    Span::seconds(24 * 60 * 60)
}

impl SyncTaskSpec {
    /// With every other field at its default.
    pub fn new(node_name: NodeName, operation: Operation, plugin: Option<PluginName>) -> Self {
        Self {
            node_name,
            operation,
            plugin,
            ttl: default_ttl(),
            sequence: 0,
            revision: None,
            variant: None,
            labels: Labels::new(),
            disruption: Disruption::None,
            sealed: None,
            mirrors: Vec::new(),
            keep: None,
            attempt: Attempt::default(),
        }
    }

    /// What the operator's signature vouches for.
    pub fn payload_hash(&self) -> Digest {
        Digest::of_json(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operation {
    Install,
    Remove,
    Verify,
    Inventory,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The serial of the release's ledger when the task was made.
    pub serial: u64,
    /// How many times the same change failed on this node just before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The reason, if the node's own disk or network failed its last task. Another failure for that
    /// reason does not count against the revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_fault: Option<Reason>,
    /// A failure is not held against the revision, because the plugin was unhealthy there
    /// beforehand or because the task is a rollback.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: bool,
    /// A hash of the URLs, the credentials, the variant, the labels, and the node's key,
    /// capabilities and sidecar version. When it changes, a task that failed before its claim is
    /// tried again.
    #[schemars(length(max = 64))]
    pub basis: String,
}

/// How far the task has come. Times are on the API server's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"phase": "Pending"}, "x-kubernetes-validations" = [
    {
        "rule": "oldSelf.phase in ['Pending', 'Queued', 'Running'] || self == oldSelf",
        "message": "a finished task's status is immutable",
    },
    {
        "rule": "self.phase != 'Running' || oldSelf.phase in ['Pending', 'Running']",
        "message": "only a Pending task can be claimed",
    },
    {
        "rule": "oldSelf.phase != 'Running' || !(self.phase in ['Pending', 'Queued', 'Cancelled'])",
        "message": "a claimed task cannot be withdrawn",
    },
]))]
pub struct SyncTaskStatus {
    /// Pending: the node may claim it. Queued: it waits, and holds no slot. Running: claimed.
    /// The rest are final.
    pub phase: TaskPhase,
    /// Why it is Queued, Failed, Skipped or Cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The reason in words, with the end of the failing output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// How many times the task has come back from the queue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes: u32,
    /// Progress of a long download, reported every 30 seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetched_bytes: u64,
    /// The node has everything that it needs, and waits to be drained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_drain: bool,
    /// When the node claimed the task. Before that, it has not touched its host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_at: Option<Timestamp>,
    /// When the task ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// The node's answer. A task that the operator ended has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaskPhase {
    #[default]
    Pending,
    Queued,
    Running,
    Succeeded,
    Failed,
    Skipped,
    Cancelled,
}

impl TaskPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Queued | Self::Running)
    }
}

impl SyncTask {
    /// The task's UID. It differs for each object, even under a name that was used before.
    pub fn nonce(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The plugin that it installs or removes.
    pub fn changes(&self) -> Option<&PluginName> {
        let is_change = matches!(self.spec.operation, Operation::Install | Operation::Remove);
        self.spec.plugin.as_ref().filter(|_| is_change)
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.status.as_ref()?.receipt.as_ref()
    }

    pub fn id(&self) -> TaskName {
        self.metadata.name.as_deref().unwrap_or_default().into()
    }

    pub fn phase(&self) -> TaskPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.status.as_ref()?.reason
    }

    pub fn claimed_at(&self) -> Option<Timestamp> {
        self.status.as_ref()?.claimed_at
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        self.status.as_ref()?.finished_at
    }

    pub fn wakes(&self) -> u32 {
        self.status.as_ref().map_or(0, |status| status.wakes)
    }

    pub fn awaits_drain(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.awaits_drain)
    }

    /// Whether it returns its node to the stable revision, or to the host as it was.
    pub fn is_rollback(&self) -> bool {
        self.spec.attempt.excused
            && self.revision().is_none_or(|it| self.spec.keep.as_ref() == Some(it))
    }

    /// The revision that it installs.
    pub fn revision(&self) -> Option<&RevisionName> {
        self.spec.revision.as_ref().map(|revision| &revision.name)
    }
}

display_as_variant!(Operation, TaskPhase);
