//! A machine of the cluster: what outlives its sidecar, and what its kubelet reports.

mod host;
mod mesh;
mod requests;
mod sidecar;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use fastrand::Rng;
use kube::core::DynamicObject;
use refit_api::{NodeCapabilitySpec, NodeName};
use refit_protocol::NodeKey;
use refit_tasks::Record;
use serde_json::{from_value, json};

pub(crate) use self::host::{BAD_KINDS, Host};
use self::sidecar::Sidecar;
use crate::{agenda::Time, network::Link, world::World};

/// How long Kubernetes takes to find a kubelet silent.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(40);

/// An index into [`World::machines`].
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

    disk: Disk,
    /// How many sidecars have started.
    starts: u64,
}

struct Disk {
    key: Arc<NodeKey>,
    record: Record,
    /// The incarnation and the peers of the last start.
    membership: Option<(u64, NodeCapabilitySpec)>,
}

impl Disk {
    fn blank(rng: &mut Rng) -> Self {
        let seed = [(); 32].map(|()| rng.u8(..));
        let key = NodeKey::from_bytes(&seed).expect("a key is any 32 bytes").into();
        Self { key, record: Record::default(), membership: None }
    }
}

fn address(id: Id) -> SocketAddr {
    ([127, 0, 0, 1], id as u16 + 1).into()
}

fn owner(address: SocketAddr) -> Id {
    usize::from(address.port() - 1)
}

impl World {
    pub(crate) fn add_machine(&mut self) {
        let id = self.machines.len();
        let name = NodeName::from(format!("n{id}"));
        let node = json!({"metadata": {"labels": {"pool": self.pick(&["a", "a", "b"])}}});
        let node: DynamicObject = from_value(node).expect("it is an object");
        self.api.create(&name, node).expect("names are not used again");
        self.machines.push(Machine {
            name,
            host: Host::default(),
            sidecar: None,
            isolated_until: Time::ZERO,
            cut_off_until: Time::ZERO,
            congested_until: Time::ZERO,

            disk: Disk::blank(&mut self.rng),
            starts: 0,
        });
        self.report_readiness(id);
        self.start_sidecar(id);
    }

    /// The machines whose Node exists.
    pub(crate) fn members(&self) -> Vec<Id> {
        (0..self.machines.len()).filter(|id| self.is_member(*id)).collect()
    }

    fn is_member(&self, id: Id) -> bool {
        self.api.nodes.contains_key(&*self.machines[id].name)
    }

    pub(crate) fn machine_named(&self, name: &str) -> Id {
        self.machines.iter().position(|it| *it.name == *name).expect("machines are never forgotten")
    }

    pub(crate) fn reimage(&mut self, id: Id) {
        let machine = &mut self.machines[id];
        (machine.disk, machine.host) = (Disk::blank(&mut self.rng), Host::default());
    }

    pub(crate) fn isolate(&mut self, id: Id, span: Duration) {
        let until = self.machines[id].isolated_until.max(self.now() + span);
        self.machines[id].isolated_until = until;
        for at in [until.min(self.now() + NODE_MONITOR_GRACE), until] {
            self.agenda.at(at, move |world| world.report_readiness(id));
        }
        self.suspect_watch(id);
    }

    fn report_readiness(&mut self, id: Id) {
        let status = if self.is_on_network(id) { "True" } else { "Unknown" };
        let report = |node: &mut DynamicObject| {
            node.data["status"] = json!({"conditions": [{"type": "Ready", "status": status}]});
        };
        self.api.update(&self.machines[id].name, None, report).ok();
    }

    fn is_on_network(&self, id: Id) -> bool {
        self.now() >= self.machines[id].isolated_until
    }

    fn link(&self, id: Id) -> Link {
        let machine = &self.machines[id];
        // In the end someone logs in to a node that a plugin has cut off, and opens the way.
        let is_blocked = !self.is_calm && machine.host.blocks_api();
        if is_blocked || !self.is_on_network(id) || self.now() < machine.cut_off_until {
            Link::Down
        } else if self.now() < machine.congested_until {
            Link::Congested
        } else {
            Link::Up
        }
    }
}
