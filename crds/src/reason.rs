//! Why a task waits or did not succeed, and who is at fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::display_as_variant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    /// No mirror delivered the artifact, or the revision could not be read.
    FetchFailed,
    /// A download, or the stored revision, is not what its digest says.
    DigestMismatch,
    /// The artifact's cosign signature does not verify.
    BadSignature,
    /// The artifact is unsafe, too large or corrupt, or lacks a member.
    BadArtifact,
    /// The node lacks a requirement, such as a writable destination. The task is Skipped.
    Unsupported,
    /// The sidecar's guardrails refuse it. The task is Skipped.
    Forbidden,
    /// The host would not execute a command. The change is undone, and the task is Skipped.
    Denied,
    /// A file to edit is missing, cannot be parsed or does not fit the edit, or the kernel refuses a setting.
    EditFailed,
    /// The package manager could not install or remove a package.
    PackageFailed,
    /// A hook failed.
    HookFailed,
    /// The node's pods did not leave it in time.
    DrainTimeout,
    /// Something else keeps undoing the repair of drift.
    Drifted,
    /// The inventory could not be collected, or is too large.
    InventoryFailed,
    /// Another plugin owns one of the paths or keys.
    Conflict,
    /// The node's own disk refused a write.
    WriteFailed,
    /// A service could not be started.
    StartFailed,
    /// The plugin did not become healthy in time.
    Unhealthy,
    /// The sidecar kept dying while it applied the change.
    Interrupted,
    /// The node undid the change because a bulletin revoked the task.
    Revoked,
    /// The plugin was healthy, and then was not.
    HealthLost,
    /// The node fell silent after it was touched.
    NodeSilent,
    /// Pods worked on the node before the change, and do not after it.
    WorkloadsBroken,
    /// Someone on the node has taken the plugin off it, and keeps it off.
    KeptOff,
    NodeOffline,
    NodeDeleted,
    /// The download made no progress.
    Stalled,
    /// The rollout is held, or its budget is full.
    Held,
    /// The task waited past its TTL.
    Expired,
    /// The node needs something else now, or nothing.
    Superseded,
    BreakerOpen,
}

/// Who is at fault for a [`Reason`]. It decides whether the breaker counts a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// What the release puts on the host does not work there.
    Revision,
    /// The node's own disk, memory, policy or other plugins are in the way.
    Node,
    /// The download is missing, or is not what the release says.
    Origin,
    /// Refit or Kubernetes held the task back or ended it.
    Platform,
}

impl Reason {
    pub fn fault(self) -> Fault {
        match self {
            Self::EditFailed
            | Self::PackageFailed
            | Self::HookFailed
            | Self::StartFailed
            | Self::Unhealthy
            | Self::HealthLost
            | Self::NodeSilent
            | Self::WorkloadsBroken => Fault::Revision,
            Self::Unsupported
            | Self::Forbidden
            | Self::Denied
            | Self::Drifted
            | Self::InventoryFailed
            | Self::Conflict
            | Self::WriteFailed
            | Self::KeptOff
            | Self::Interrupted => Fault::Node,
            Self::FetchFailed | Self::DigestMismatch | Self::BadSignature | Self::BadArtifact => {
                Fault::Origin
            }
            Self::DrainTimeout
            | Self::Revoked
            | Self::NodeOffline
            | Self::NodeDeleted
            | Self::Stalled
            | Self::Held
            | Self::Expired
            | Self::Superseded
            | Self::BreakerOpen => Fault::Platform,
        }
    }

    /// Whether the task is Skipped: the node cannot take the revision, and that counts as no
    /// failure.
    pub fn skips(self) -> bool {
        matches!(self, Self::Unsupported | Self::Forbidden | Self::Denied)
    }

    /// Whether it may mean that someone has tampered with a download.
    pub fn is_security_event(self) -> bool {
        matches!(self, Self::DigestMismatch | Self::BadSignature)
    }
}

display_as_variant!(Reason);
