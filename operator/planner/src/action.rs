//! What the planner asks for.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::ResourceExt;
use refit_api::{
    DrainRules, Liveness, Message, NodeCapabilitySpec, NodeName, PluginName, PluginReleaseStatus,
    RevisionName, Secrets, SyncTask, SyncTaskStatus, TaskName, WorkloadCheck,
};
use refit_protocol::NodePublicKey;

use crate::{Fleet, Key, Kind};

/// The writes to make, and the slow jobs that should be running. Jobs answer with a
/// [`Report`](crate::Report), and stop when a plan no longer lists them.
#[derive(Debug, Default)]
pub struct Plan {
    /// Most urgent first.
    pub actions: Vec<Action>,
    pub drains: Vec<Drain>,
    pub queries: Vec<Query>,
    pub probes: Vec<Probe>,
    /// Inventory tasks whose answers have yet to be stored, oldest first, one for each node.
    pub inventories: Vec<TaskName>,
    pub unsupported: Vec<Unsupported>,
    /// The tasks that no later round needs to read.
    pub(crate) settled: Vec<TaskName>,
    /// When to plan again, if nothing changes before then.
    pub wake_at: Option<Timestamp>,
}

impl Fleet {
    /// Call it after each plan. It moves settled tasks to the archive. It also drops the answers of
    /// jobs that the plan no longer lists, which would be stale if those jobs were asked for again.
    pub fn follow(&mut self, plan: &Plan) {
        for task in plan.settled.iter().filter_map(|name| self.tasks.remove(name)) {
            self.reports.forget_task(task.nonce());
            self.archive.add(&task);
        }
        self.reports.deleted.clear();
        self.reports.drains.retain(|task, _| plan.drains.iter().any(|drain| drain.task == *task));
        self.reports.readings.retain(|key, _| plan.queries.iter().any(|query| query.key == *key));
        self.reports
            .observations
            .retain(|key, _| plan.probes.iter().any(|probe| probe.key == *key));
    }
}

/// Evict the pods of a node that is cordoned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub node: NodeName,
    /// The nonce of the task that waits for it.
    pub task: String,
    pub rules: DrainRules,
    /// A node that goes back may be unable to stop its pods, so none is waited for past its grace.
    pub is_rollback: bool,
}

/// Look at a node's workloads, once for each `round`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub key: u64,
    pub round: u32,
    pub node: NodeName,
    pub checks: BTreeSet<WorkloadCheck>,
    pub runtime_class: Option<String>,
    /// How long the new pod waits before its connections are tried.
    pub delay: Duration,
    /// Whether the probe runs before the change. Such a probe gives up sooner, since its failure
    /// blames nothing and the rollout waits for it.
    pub is_baseline: bool,
}

/// Run an instant query, once for each `tick`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub key: u64,
    /// `None` until the first is due.
    pub tick: Option<Timestamp>,
    /// The release's own address for Prometheus.
    pub address: Option<String>,
    pub promql: String,
}

/// A standing decision that a node cannot take a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub release: PluginName,
    pub revision: RevisionName,
    pub node: NodeName,
    pub cause: String,
}

/// One write. A write to a release, a Node or a task's status must be conditional on the
/// resourceVersion that was planned on, and one to a NodeCapability's spec on its generation.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Adds the finalizer, before anything is installed for the release.
    AddFinalizer { release: PluginName },
    /// Lets a deleted release go.
    RemoveFinalizer { release: PluginName, events: Vec<Event> },
    /// Stores the release's decisions, and its report.
    WriteStatus { release: PluginName, status: Box<PluginReleaseStatus>, events: Vec<Event> },
    /// Creates the revision's content.
    StoreRevision { release: PluginName, revision: Box<ControllerRevision> },
    /// Creates or replaces the revision's URLs and secrets.
    StoreDownloads { release: PluginName, secret: Box<Secret> },
    /// Deletes a revision that no node has or may return to.
    DeleteRevision(RevisionName),
    /// Deletes the URLs and secrets of such a revision.
    DeleteDownloads(RevisionName),
    /// The executor seals the secrets into the task, since that takes randomness.
    CreateTask { task: Box<SyncTask>, secrets: Option<(Secrets, NodePublicKey)> },
    /// Queues, wakes or ends a task.
    WriteTaskStatus { task: TaskName, status: Box<SyncTaskStatus> },
    /// Deletes a task that has been audited, and kept for long enough.
    DeleteTask(TaskName),
    /// The executor adds the system UUID, since that takes randomness.
    CreateNodeCapability { node: NodeName, spec: Box<NodeCapabilitySpec> },
    /// `urgent` when it dispatches, or carries a request or a revocation.
    WriteNodeCapability { node: NodeName, spec: Box<NodeCapabilitySpec>, urgent: bool },
    /// The one field of a NodeCapability's status that is the operator's.
    WriteLiveness { node: NodeName, liveness: Liveness },
    /// Deletes a NodeCapability, some time after its Node has gone.
    DeleteNodeCapability(NodeName),
    /// A merge patch.
    PatchNode { node: NodeName, patch: serde_json::Value },
}

impl Action {
    /// The object that it writes.
    pub fn target(&self) -> Key {
        let key = |kind, name: &str| Key(kind, name.into());
        match self {
            Self::AddFinalizer { release }
            | Self::RemoveFinalizer { release, .. }
            | Self::WriteStatus { release, .. } => key(Kind::Release, release),
            Self::StoreRevision { revision, .. } => key(Kind::Revision, &revision.name_any()),
            Self::DeleteRevision(name) => key(Kind::Revision, name),
            Self::StoreDownloads { secret, .. } => key(Kind::Secret, &secret.name_any()),
            Self::DeleteDownloads(name) => key(Kind::Secret, name),
            Self::CreateTask { task, .. } => key(Kind::Task, &task.name_any()),
            Self::PatchNode { node, .. } => key(Kind::Node, node),
            Self::WriteTaskStatus { task, .. } | Self::DeleteTask(task) => key(Kind::Task, task),
            Self::CreateNodeCapability { node, .. }
            | Self::WriteNodeCapability { node, .. }
            | Self::WriteLiveness { node, .. }
            | Self::DeleteNodeCapability(node) => key(Kind::NodeCapability, node),
        }
    }

    /// The release that cannot go on while the API server refuses it.
    pub fn needed_by(&self) -> Option<&PluginName> {
        match self {
            Self::StoreRevision { release, .. } | Self::StoreDownloads { release, .. } => {
                Some(release)
            }
            Self::CreateTask { task, .. } => task.changes(),
            _ => None,
        }
    }

    pub(crate) fn urgency(&self) -> u8 {
        match self {
            Self::AddFinalizer { .. }
            | Self::RemoveFinalizer { .. }
            | Self::WriteStatus { .. }
            | Self::StoreRevision { .. }
            | Self::StoreDownloads { .. } => 0,
            Self::WriteTaskStatus { .. } => 1,
            Self::WriteNodeCapability { urgent: true, .. }
            | Self::WriteLiveness { .. }
            | Self::PatchNode { .. } => 2,
            Self::CreateTask { .. } | Self::CreateNodeCapability { .. } => 3,
            Self::WriteNodeCapability { urgent: false, .. } => 4,
            Self::DeleteTask(_)
            | Self::DeleteRevision(_)
            | Self::DeleteDownloads(_)
            | Self::DeleteNodeCapability(_) => 5,
        }
    }
}

/// An Event on a release. It is recorded once the action that carries it has succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: Message,
}

impl Event {
    pub(crate) fn normal(reason: impl ToString, note: impl Into<Message>) -> Self {
        Self { warning: false, reason: reason.to_string(), note: note.into() }
    }

    pub(crate) fn warning(reason: impl ToString, note: impl Into<Message>) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}
