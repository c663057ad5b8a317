//! What the agent asks for.

use std::time::Duration;

use refit_api::{
    Content, Digest, Disruption, Flaw, Forwarded, Labels, Mirrors, NodeCapabilityStatus, NodeClass,
    Peer, PluginName, RevisionName, RevisionRef, Secrets, Supply, SyncTask, TaskName,
};

use crate::{Answer, Record, Refusal};

/// Requests may run side by side. Each that an [`Event`](crate::Event) answers must get its
/// answer, once.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Store this durably before starting any later request.
    Save(Box<Record>),

    ReadTask(TaskName),
    /// Store the task's status, provided that its resource version is still the latest.
    WriteTask(Box<SyncTask>),
    ReadRevision(RevisionRef),
    /// Store all of this status but `liveness`.
    WriteStatus(Box<NodeCapabilityStatus>),

    /// Ask a peer to publish these statements, in place of any that it has from this node.
    Offer {
        peer: Peer,
        statements: Vec<Forwarded>,
    },
    /// Tell a peer that it need carry nothing for this node. There is no answer.
    Release(Peer),
    /// Turn down the offer that is being handled. Without this, it has been taken.
    Refuse(Refusal),

    /// Download, verify and unpack, without touching the host.
    Prepare(Box<Order>),
    /// Find out what removing the plugin would need from the node.
    PrepareRemoval(PluginName),
    /// Collect the inventory, and compare it with the one of this hash.
    PrepareInventory {
        base: Option<Digest>,
    },
    /// Cancel a `Prepare`, `PrepareRemoval` or `PrepareInventory`, or drop its result. A cancelled
    /// one gets no answer.
    Discard,
    /// Install what `Prepare` made.
    Install {
        keep: Option<RevisionName>,
    },
    /// Make the running `Install` or `Resume` undo itself, if it still can.
    CancelInstall,
    Remove(PluginName),
    /// Wait for a change that went on without a sidecar: through a restart, a reboot or a rescue.
    Resume {
        plugin: PluginName,
        revision: Option<RevisionName>,
    },
    /// Repair each plugin's drift, and then run its health checks.
    Verify(Vec<PluginName>),
    /// Return to the revision that the host has kept, with no network.
    Revert(PluginName),
    /// Run the plugin's health checks now.
    Check(PluginName),
    /// Collect the inventory, for its hash.
    Collect,
    /// Drop the running `Collect`. It then gets no answer.
    StopCollecting,

    Announce(Milestone),
}

/// All that the host needs in order to install a revision.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub plugin: PluginName,
    pub revision: RevisionRef,
    pub content: Content,
    pub variant: Option<u32>,
    pub labels: Labels,
    pub disruption: Disruption,
    pub mirrors: Vec<Mirrors>,
    pub supply: Option<Supply>,
    pub secrets: Secrets,
    /// The node's class, which decides its bandwidth limit.
    pub class: NodeClass,
}

/// A step in a task's life, for logs, metrics and peers.
#[derive(Clone, Debug, PartialEq)]
pub enum Milestone {
    /// The task is this node's to finish.
    Claimed(TaskName),
    /// The task's end is stored. It has no answer if someone else ended or deleted it.
    Ended { task: TaskName, answer: Option<Box<Answer>>, took: Duration },
    /// The dispatch is forged or replayed.
    Rejected { task: TaskName, flaw: Flaw },
    /// The task was left alone.
    Dropped { task: TaskName, why: &'static str },
}
