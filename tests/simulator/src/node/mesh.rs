//! The real heartbeats, over a network that loses packets.

use std::time::Duration;

use refit_heartbeat::{Announcement, BootId, Change, Level, Participant, Settings, Transmit};
use refit_tasks::Event;

use crate::{
    tally::Situation,
    world::{Id, Mesh, Time, World, address, owner},
};

const FLIGHT: Duration = Duration::from_millis(1);

impl World {
    /// With UDP blocked a mesh still passes its own node's bulletin to the agent.
    pub(super) fn new_mesh(&mut self, id: Id) -> Mesh {
        let (machine, boot) = (&self.machines[id], BootId(self.rng.u64(..).to_le_bytes()));
        let key = machine.disk.key.clone();
        let participant = Participant::new(&machine.name, key, boot, Settings::default());
        Mesh { participant, alarm: None, suspicions: Vec::new(), bulletin: None }
    }

    pub(super) fn announce(&mut self, id: Id, announcement: Announcement) {
        self.with_mesh(id, |mesh, now| mesh.detector.announce(now, announcement));
    }

    pub(super) fn recall_membership(&mut self, id: Id) {
        let Some((incarnation, mut spec)) = self.machines[id].disk.membership.clone() else {
            return;
        };
        spec.peers.retain(|_| self.network.carries_udp);
        self.with_mesh(id, |mesh, now| {
            mesh.detector.announce(now, Announcement::Incarnation(incarnation));
            let unusable = mesh.observe(now, &spec);
            assert!(unusable.is_empty(), "{unusable:?}");
        });
    }

    pub(super) fn with_mesh(&mut self, id: Id, change: impl FnOnce(&mut Participant, Time)) {
        let (now, sidecar) = (self.now(), self.sidecar(id));
        let (uptime, participant) = (now - sidecar.started, &mut sidecar.mesh.participant);
        change(participant, uptime);
        participant.detector.handle_timeout(uptime);
        while let Some(transmit) = self.sidecar(id).mesh.participant.detector.poll_transmit() {
            self.transmit(id, transmit);
        }
        while let Some(event) = self.sidecar(id).mesh.participant.detector.poll_event() {
            self.tally.count_if(event.change == Change::Left(Level::Evicted), Situation::Eviction);
        }
        self.pass_on_news(id);
        if self.network.carries_udp {
            self.set_alarm(id);
        }
    }

    fn transmit(&mut self, from: Id, Transmit { to, packet }: Transmit) {
        let process = self.process(owner(to));
        self.tally.count(Situation::Heartbeat);
        if !self.is_on_network(from) || !self.is_on_network(process.id) || self.meets_trouble() {
            return;
        }
        self.agenda.routine(self.now() + FLIGHT, move |world| {
            world.in_process(process, move |world| {
                world.with_mesh(process.id, |mesh, now| {
                    _ = mesh.receive(now, address(from), &packet)
                });
            });
        });
    }

    fn pass_on_news(&mut self, id: Id) {
        let Mesh { participant, suspicions, bulletin, .. } = &mut self.sidecar(id).mesh;
        let mut news = Vec::new();
        if *suspicions != participant.suspicions() {
            *suspicions = participant.suspicions();
            news.push(Event::Suspicions(suspicions.clone()));
        }
        if bulletin.as_ref() != participant.gossip.bulletin() {
            *bulletin = participant.gossip.bulletin().cloned();
            news.push(Event::Bulletin(bulletin.clone()));
        }
        for event in news {
            self.later(id, Duration::ZERO, move |world| world.tell(id, event));
        }
    }

    fn set_alarm(&mut self, id: Id) {
        let (process, sidecar) = (self.process(id), self.sidecar(id));
        let due = sidecar.mesh.participant.detector.poll_timeout().map(|it| sidecar.started + it);
        let Some(due) = due.filter(|due| sidecar.mesh.alarm.is_none_or(|set| *due < set)) else {
            return;
        };
        sidecar.mesh.alarm = Some(due);
        self.agenda.routine(due, move |world| {
            world.in_process(process, move |world| {
                if world.sidecar(id).mesh.alarm.take_if(|set| *set == due).is_some() {
                    world.with_mesh(id, |_, _| {});
                }
            });
        });
    }
}
