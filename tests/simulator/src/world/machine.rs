//! A machine of the cluster: what outlives its sidecar, and what that sidecar holds in memory.

use std::{net::SocketAddr, sync::Arc};

use fastrand::Rng;
use jiff::SignedDuration;
use refit_api::{NodeCapabilitySpec, NodeName, Suspicion, TaskName};
use refit_heartbeat::Participant;
use refit_protocol::{NodeKey, Notice, Verified};
use refit_tasks::{Agent, OnHost, Order, Record};

use super::{
    agenda::{Ticket, Time},
    host::Host,
};

/// An index into the world's machines.
pub(crate) type Id = usize;

pub(crate) struct Machine {
    pub(crate) name: NodeName,
    pub(crate) host: Host,
    pub(crate) sidecar: Option<Sidecar>,
    /// Until then it is off, or has no network at all.
    pub(crate) isolated_until: Time,
    /// Until then it reaches its peers only.
    pub(crate) cut_off_until: Time,
    pub(crate) congested_until: Time,
    /// The major version of its containerd.
    pub(crate) runtime: u8,
    /// Until then its kubelet cannot tell which that is.
    pub(crate) runtime_unknown_until: Time,
    /// Whether anything but Refit's own tasks has ever got in its way.
    pub(crate) was_disturbed: bool,

    /// When its last sidecar died, and when it last lost its network.
    pub(crate) died_at: Time,
    pub(crate) isolated_at: Time,
    pub(crate) disk: Disk,
    /// How many sidecars have started.
    pub(crate) starts: u64,
}

pub(crate) struct Disk {
    pub(crate) key: Arc<NodeKey>,
    pub(crate) record: Record,
    /// The incarnation and the peers of the last start.
    pub(crate) membership: Option<(u64, NodeCapabilitySpec)>,
}

impl Disk {
    pub(crate) fn blank(rng: &mut Rng) -> Self {
        let seed = [(); 32].map(|()| rng.u8(..));
        let key = NodeKey::from_bytes(&seed).expect("a key is any 32 bytes").into();
        Self { key, record: Record::default(), membership: None }
    }
}

pub(crate) struct Sidecar {
    pub(crate) claimed: Option<TaskName>,
    /// Whether the host is in the middle of a change.
    pub(crate) is_changing: bool,
    pub(crate) agent: Agent,
    pub(crate) started: Time,
    /// The step of the API server's clock, as of its last answer.
    pub(crate) clock_step: SignedDuration,
    pub(crate) mesh: Mesh,
    pub(crate) prepared: Option<Box<Order>>,
    /// How many preparations were dropped. Those get no answer.
    pub(crate) discarded: u64,
    pub(crate) is_install_cancelled: bool,
    pub(crate) told: OnHost,
    /// Counts the series of health checks. Each ends the one before.
    pub(crate) health_checks: u64,
    pub(crate) deadline: Option<Ticket>,
    pub(crate) is_watching: bool,
    pub(crate) is_rewatch_due: bool,
    pub(crate) watch_frontier: Time,
}

/// One start of one machine's sidecar.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process {
    pub(crate) id: Id,
    pub(crate) start: u64,
}

pub(crate) struct Mesh {
    pub(crate) participant: Participant,
    /// The earliest wake-up in the agenda. One that proves too early does no harm.
    pub(crate) alarm: Option<Time>,
    /// What the agent has been told.
    pub(crate) suspicions: Vec<Suspicion>,
    pub(crate) bulletin: Option<Verified<Notice>>,
}

pub(crate) fn address(id: Id) -> SocketAddr {
    ([127, 0, 0, 1], id as u16 + 1).into()
}

pub(crate) fn owner(address: SocketAddr) -> Id {
    usize::from(address.port() - 1)
}
