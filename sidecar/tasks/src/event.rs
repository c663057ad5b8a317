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
    /// The API server's clock, which may step. It is only ever written.
    pub api: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The node's own object, or its absence, in the order that the watch gives them.
    Node(Option<Box<NodeCapability>>),
    /// What the host has. The effect of a request must be told before its answer.
    Host(OnHost),
    /// The plugins that someone on the node keeps off it.
    KeptOff(Vec<PluginName>),
    Suspicions(Vec<Suspicion>),
    Bulletin(Option<Verified<Notice>>),
    /// The deadline has come. With it, how much the current `Prepare` has downloaded.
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
    /// What a caller, who has proved to have this key, wants carried. See [`Request::Refuse`](crate::Request::Refuse).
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
    /// Answers `Check`. There is no verdict if the plugin is stopped, as it is for any change.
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
    /// Likewise the latest drift.
    pub drift: Option<(u64, Message)>,
}
