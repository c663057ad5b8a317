//! A model of the sidecar's loop around the real agent: its life, its watch and its deadline.

use std::{rc::Rc, time::Duration};

use refit_api::{Arch, Capability, NodeCapability, NodeClass, System};
use refit_heartbeat::Announcement;
use refit_planner::{Key, Kind};
use refit_tasks::{Agent, Event, Identity, Now, Settings};

use crate::{
    api::{Change, Row},
    tally::Situation,
    world::{Id, Link, Process, Sidecar, Time, World, address},
};

const STOP_DEADLINE: Duration = Duration::from_secs(2);

impl World {
    pub(crate) fn start_sidecar(&mut self, id: Id) {
        if self.machines[id].sidecar.is_some() || !self.is_member(id) {
            return;
        }
        let (started, now) = (self.now(), Now { uptime: Duration::ZERO, api: self.api_clock() });
        let (seed, mesh) = (self.rng.u64(..), self.new_mesh(id));
        let machine = &mut self.machines[id];
        let (os, kernel) = ("debian".into(), "6.1.0".into());
        let identity = Identity {
            node: machine.name.clone(),
            system: System {
                arch: Arch::AMD64,
                os,
                os_like: vec![],
                os_version: "12".into(),
                kernel,
            },
            class: NodeClass::Server,
            capabilities: vec![Capability::Root, Capability::Exec, Capability::Systemd],
            key: machine.disk.key.clone(),
            address: address(id).to_string(),
        };
        machine.host.forget_health();
        machine.starts += 1;
        let (record, told) = (machine.disk.record.clone(), machine.host.plugins.clone());
        machine.sidecar = Some(Sidecar {
            claimed: None,
            is_changing: false,
            agent: Agent::new(identity, Settings::default(), record, told.clone(), seed, now),
            started,
            clock_step: self.clock_step,
            mesh,
            prepared: None,
            discarded: 0,
            is_install_cancelled: false,
            told,
            health_checks: 0,
            deadline: None,
            is_watching: false,
            is_rewatch_due: false,
            watch_frontier: Time::ZERO,
        });
        let peers = machine.disk.membership.as_ref().map(|(_, spec)| spec.peers.clone());
        self.note_on(id, || "starts");
        self.tell(id, Event::Peers(peers.unwrap_or_default()));
        self.rewatch(id);
        self.check_health_within(id, 2000);
    }

    /// Kills the sidecar, and starts the next after `gap`.
    pub(crate) fn kill_sidecar(&mut self, id: Id, gap: Duration) {
        let Some(sidecar) = self.machines[id].sidecar.take() else { return };
        self.tally.count_if(sidecar.is_changing, Situation::CrashMidTask);
        self.agenda.cancel(sidecar.deadline);
        self.machines[id].died_at = self.now();
        self.agenda.after(gap, move |world| world.start_sidecar(id));
    }

    pub(crate) fn stop_sidecar(&mut self, id: Id, gap: Duration) {
        self.later(id, Duration::ZERO, move |world| {
            world.with_mesh(id, |mesh, now| mesh.detector.leave(now));
            world.tell(id, Event::Stop);
            world.later(id, STOP_DEADLINE, move |world| world.kill_sidecar(id, gap));
        });
    }

    pub(super) fn sidecar(&mut self, id: Id) -> &mut Sidecar {
        self.machines[id].sidecar.as_mut().expect("only a running sidecar has jobs")
    }

    pub(super) fn process(&self, id: Id) -> Process {
        Process { id, start: self.machines[id].starts }
    }

    /// Runs `job` now, or when the process thaws, unless it has died.
    pub(super) fn in_process(&mut self, process: Process, job: impl FnOnce(&mut World) + 'static) {
        let machine = &self.machines[process.id];
        if machine.sidecar.is_none() || machine.starts != process.start {
            return;
        }
        match self.backlogs.get_mut(&process) {
            Some(backlog) => backlog.push(Box::new(job)),
            None => job(self),
        }
    }

    pub(crate) fn freeze_sidecar(&mut self, id: Id, span: Duration) {
        let process = self.process(id);
        self.in_process(process, move |world| {
            world.backlogs.insert(process, Vec::new());
            world.agenda.after(span, move |world| {
                for job in world.backlogs.remove(&process).unwrap_or_default() {
                    world.in_process(process, job);
                }
            });
        });
    }

    pub(super) fn later(
        &mut self,
        id: Id,
        delay: Duration,
        job: impl FnOnce(&mut World) + 'static,
    ) {
        let process = self.process(id);
        self.agenda.after(delay, move |world| world.in_process(process, job));
    }

    pub(crate) fn note_on<T: std::fmt::Display>(&mut self, id: Id, what: impl FnOnce() -> T) {
        self.note(self.machines[id].name.clone(), what);
    }

    pub(super) fn tell(&mut self, id: Id, event: Event) {
        self.tell_host(id);
        let (time, clock) = (self.now(), self.api_clock() - self.clock_step);
        let sidecar = self.sidecar(id);
        let now = Now { uptime: time - sidecar.started, api: clock + sidecar.clock_step };
        for request in sidecar.agent.handle(event, now) {
            self.check_request(id, &request);
            self.carry_out(id, request);
        }
        let (process, sidecar) = (self.process(id), self.sidecar(id));
        let (old, due) =
            (sidecar.deadline, sidecar.agent.deadline().map(|it| sidecar.started + it));
        if old.map(|ticket| ticket.at) != due {
            self.agenda.cancel(old);
            let wake =
                move |world: &mut World| world.tell(id, Event::Deadline { fetched_bytes: 0 });
            let new =
                due.map(|at| self.agenda.at(at, move |world| world.in_process(process, wake)));
            self.sidecar(id).deadline = new;
        }
    }

    fn tell_host(&mut self, id: Id) {
        let machine = &mut self.machines[id];
        if let Some(sidecar) = machine.sidecar.as_mut().filter(|it| it.told != machine.host.plugins)
        {
            sidecar.told.clone_from(&machine.host.plugins);
            let event = Event::Host(sidecar.told.clone());
            self.tell(id, event);
        }
    }

    pub(super) fn check_health_within(&mut self, id: Id, millis: u64) {
        let delay = self.millis(100..millis);
        self.sidecar(id).health_checks += 1;
        self.check_health_after(id, delay);
    }

    fn check_health_after(&mut self, id: Id, delay: Duration) {
        let series = self.sidecar(id).health_checks;
        self.later(id, delay, move |world| {
            if world.sidecar(id).health_checks == series {
                let (now, is_calm) = (world.now(), world.is_calm);
                let next = world.machines[id].host.check_health(now, is_calm);
                world.tell_host(id);
                // A plugin may just have cut the sidecar off.
                if world.link(id) == Link::Down {
                    world.suspect_watch(id);
                }
                next.into_iter().for_each(|at| world.check_health_after(id, at - now));
            }
        });
    }

    pub(crate) fn show_sidecar(&mut self, change: &Change) {
        let Key(Kind::NodeCapability, name) = &change.key else { return };
        let id = self.machine_named(name);
        if self.machines[id].sidecar.as_ref().is_some_and(|sidecar| sidecar.is_watching) {
            let record = if let Some(Row::NodeCapability(it)) = &change.new {
                Some(it.clone())
            } else {
                None
            };
            self.deliver(id, record);
        }
    }

    fn deliver(&mut self, id: Id, record: Option<Rc<NodeCapability>>) {
        if self.link(id) == Link::Down {
            self.sidecar(id).is_watching = false;
            return self.suspect_watch(id);
        }
        let frontier = self.sidecar(id).watch_frontier;
        let at = self.watch_delivery(frontier);
        self.sidecar(id).watch_frontier = at;
        self.later(id, at - self.now(), move |world| {
            world.tell(id, Event::Node(record.as_deref().cloned().map(Box::new)));
            if let Some((incarnation, record)) = world.sidecar(id).agent.incarnation().zip(record) {
                world.machines[id].disk.membership = Some((incarnation, record.spec.clone()));
                world.recall_membership(id);
            }
        });
    }

    /// A watch on a dead link shows nothing until a keepalive fails, or a retry is due.
    pub(crate) fn suspect_watch(&mut self, id: Id) {
        let Some(sidecar) = &mut self.machines[id].sidecar else { return };
        if !std::mem::replace(&mut sidecar.is_rewatch_due, true) {
            let delay = self.millis(1000..20_000);
            self.later(id, delay, move |world| world.rewatch(id));
        }
    }

    fn rewatch(&mut self, id: Id) {
        let is_reachable = self.is_api_up() && self.link(id) != Link::Down;
        let sidecar = self.sidecar(id);
        let was_watching = std::mem::replace(&mut sidecar.is_watching, is_reachable);
        sidecar.is_rewatch_due = false;
        self.announce(id, Announcement::ApiReachable(is_reachable));
        if !is_reachable {
            self.recall_membership(id);
            self.suspect_watch(id);
        } else if !was_watching {
            self.sidecar(id).clock_step = self.clock_step;
            self.deliver(id, self.api.records.get(&*self.machines[id].name).cloned());
        }
    }
}
