//! What the agent is told.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use refit_api::{
    Content, Digest, Disruption, Forwarded, Health, InventoryAnswer, Labels, Message,
    NodeCapability, NodeName, Peer, PluginName, Reason, RevisionRef, Suspicion, SyncTask,
};
use refit_protocol::{Notice, Verified, VerifyingKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Monotonic, from any origin. Deadlines are on this clock.
    pub uptime: Duration,
    /// The API server's clock. It may jump, so it is used for stored times and never for decisions.
    pub api: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The node's own object, or its absence, in the order that the watch gives them.
    Node(Option<Box<NodeCapability>>),
    /// The plugins on the host. When a request changes them, this must come before its answer.
    Host(OnHost),
    /// The plugins that someone on the node keeps off it.
    KeptOff(Vec<PluginName>),
    Suspicions(Vec<Suspicion>),
    Bulletin(Option<Verified<Notice>>),
    /// The time of [`Agent::deadline`](crate::Agent::deadline) has come. `fetched_bytes` is how
    /// much the current `Prepare` has downloaded.
    Deadline {
        fetched_bytes: u64,
    },
    /// The host is about to reboot for a task, or has failed to.
    Rebooting(bool),
    /// A holder has served other bytes than the digest's.
    BadHolder {
        node: NodeName,
        digest: Digest,
    },
    /// The peers of the last start, which serve until the node's object has been seen.
    Peers(Vec<Peer>),
    /// A caller that has proved to have this key asks this node to store its statements. See
    /// [`Request::Refuse`](crate::Request::Refuse).
    Offer {
        caller: VerifyingKey,
        statements: Vec<Forwarded>,
    },
    /// The sidecar is about to exit.
    Stop,

    /// Answers `ReadTask` and `WriteTask`.
    Task(Result<Box<SyncTask>, ApiError>),
    /// Answers `ReadRevision`.
    Revision(Result<Box<Content>, ApiError>),
    /// Answers `WriteStatus`.
    StatusWritten(Result<Box<NodeCapability>, ApiError>),
    /// Answers `Offer`.
    Offered {
        is_stored: bool,
    },
    /// Answers `Prepare`, `PrepareRemoval` and `PrepareInventory`.
    Prepared(Result<Ready, Failure>),
    /// Answers `Install` and `Remove`.
    Applied(Applied),
    /// Answers `Resume`, with nothing if the host was not in the middle of the change.
    Resumed(Option<Applied>),
    /// Answers `Verify`, with what was repaired for each plugin.
    Verified(Vec<(PluginName, Applied)>),
    /// Answers `Collect`.
    Collected(Digest),
    /// Answers `Revert`.
    Reverted(Result<(), Failure>),
    /// Answers `Check`. There is no verdict while the host has stopped the plugin to change it.
    Checked {
        plugin: PluginName,
        has_verdict: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Ready {
    /// What the change would need from the node.
    Change(Disruption),
    Inventory(InventoryAnswer),
}

/// What was changed, as a receipt lists it.
pub type Applied = Result<Vec<String>, Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiError {
    /// The server says that this very object does not exist.
    NotFound,
    Conflict,
    /// The server understood, and said no.
    Refused(Message),
    /// The object is not of the shape that this version knows.
    Malformed(Message),
    /// No answer, or one that says to try later. A write may have been stored all the same.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub message: Message,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<Message>) -> Self {
        Self { reason, message: message.into() }
    }
}

pub type OnHost = BTreeMap<PluginName, Installed>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub revision: RevisionRef,
    pub variant: Option<u32>,
    pub labels: Labels,
    pub health: Health,
    /// The latest loss of health since the install: a serial that never repeats, and the cause.
    pub lapse: Option<(u64, Message)>,
    /// The latest drift, in the same form.
    pub drift: Option<(u64, Message)>,
}
