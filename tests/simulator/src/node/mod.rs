//! How machines join and lose the network, and what their kubelets report.

mod mesh;
mod requests;
mod sidecar;

use std::time::Duration;

use kube::core::DynamicObject;
use refit_api::{NodeName, PluginName};
use serde_json::{from_value, json};

use crate::{
    tally::Situation,
    world::{Disk, Host, Id, Link, Machine, Time, World},
};

/// How long Kubernetes takes to find a kubelet silent.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(40);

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
            runtime: self.rng.u8(1..=2),
            runtime_unknown_until: Time::ZERO,
            was_disturbed: false,
            died_at: Time::ZERO,
            isolated_at: Time::ZERO,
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
        if self.is_on_network(id) {
            self.machines[id].isolated_at = self.now();
        }
        self.machines[id].isolated_until = until;
        // A kubelet is ready some time after the sidecar is back.
        for at in [until.min(self.now() + NODE_MONITOR_GRACE), until + self.millis(0..10_000)] {
            self.agenda.at(at, move |world| world.report_readiness(id));
        }
        self.suspect_watch(id);
    }

    /// For the task that the machine has claimed. Its plugins may take a while to come up.
    fn reboot(&mut self, id: Id, plugin: PluginName) {
        let longest = if self.network.carries_udp { 60_000 } else { 240_000 };
        let span = self.millis(20_000..longest);
        self.note_on(id, || format!("reboots for {span:?}"));
        self.tally.count(Situation::Reboot);
        self.tally.count_if(self.machines[id].host.plugins.len() > 1, Situation::SharedReboot);
        let until = self.now() + span + self.millis(0..8000);
        self.machines[id].host.boot(&plugin, until);
        self.kill_sidecar(id, span);
        self.isolate(id, span);
    }

    /// Since when the machine has been unable to say anything to the API server.
    pub(crate) fn silent_since(&self, id: Id) -> Option<Time> {
        let machine = &self.machines[id];
        let causes = [
            machine.sidecar.is_none().then_some(machine.died_at),
            (!self.is_on_network(id)).then_some(machine.isolated_at),
            machine.host.blocked_since(self.now()).filter(|_| !self.are_blocks_lifted),
        ];
        causes.into_iter().flatten().min()
    }

    pub(crate) fn report_readiness(&mut self, id: Id) {
        let (machine, now) = (&self.machines[id], self.now());
        let status = if self.is_on_network(id) { "True" } else { "Unknown" };
        let runtime = match now < machine.runtime_unknown_until {
            true => "containerd://Unknown".into(),
            false => format!("containerd://{}.0.0", machine.runtime),
        };
        let report = |node: &mut DynamicObject| {
            node.data["status"] = json!({
                "conditions": [{"type": "Ready", "status": status}],
                "nodeInfo": {"containerRuntimeVersion": runtime},
            });
        };
        self.api.update(&machine.name, None, report).ok();
    }

    fn is_on_network(&self, id: Id) -> bool {
        self.now() >= self.machines[id].isolated_until
    }

    fn link(&self, id: Id) -> Link {
        let machine = &self.machines[id];
        let is_blocked =
            !self.are_blocks_lifted && machine.host.blocked_since(self.now()).is_some();
        if is_blocked || !self.is_on_network(id) || self.now() < machine.cut_off_until {
            Link::Down
        } else if self.now() < machine.congested_until {
            Link::Congested
        } else {
            Link::Up
        }
    }
}
