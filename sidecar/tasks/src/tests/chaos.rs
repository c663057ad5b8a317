//! Seeded histories in which everything goes wrong, in any order.
//!
//! The world itself asserts that the host is touched only under a stored claim, and that only a
//! task which has not ended is written. Added here: no task takes effect twice, its receipt is
//! true, nothing forged runs, no genuine dispatch is rejected, what peers
//! were told of a task is what is stored, and once the trouble stops its slot is freed, the status
//! shows the host, and nothing is carried.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use refit_api::{Disruption, Health, Operation, Reason, Statement, SyncTaskSpec, TaskPhase};

use super::{
    NOTHING,
    peers::lapse_of,
    server::{change, task_spec},
    world::*,
};
use crate::{Event, Request};

const PLUGINS: [&str; 2] = ["motd", "exporter"];

struct Chaos {
    world: World,
    rng: Rng,
    /// Each task installs the version of its own name, so the trace says who did what.
    tasks: Vec<String>,
    /// Writes that have timed out, and may yet be stored.
    delayed: Vec<Request>,
    revoked: Vec<String>,
    forged: Vec<String>,
    recreated: Vec<String>,
}

impl Chaos {
    fn step(&mut self) {
        let world = &mut self.world;
        match self.rng.u8(..100) {
            0..45 => self.answer_a_request(),
            45..65 => {
                if let Some(event) = world.api.watch.pop_front() {
                    world.tell(event);
                }
            }
            65..78 => self.operate(),
            78..90 => world.tick(world.now.uptime + Duration::from_secs(40)),
            90..92 => world.restart(),
            92 => world.saves_until_death = Some(self.rng.u32(..3)),
            93 => {
                world.tell(Event::Stop);
                world.restart();
            }
            94..96 if !self.delayed.is_empty() => {
                world.perform(self.delayed.swap_remove(self.rng.usize(..self.delayed.len())));
            }
            96 => {
                let health = [Health::Healthy, Health::Unhealthy][self.rng.usize(..2)];
                world.set_health(PLUGINS[self.rng.usize(..2)], health);
            }
            97 => {
                self.revoked.extend(self.tasks.last().cloned());
                world.revoke(1, &self.revoked.iter().map(String::as_str).collect::<Vec<_>>());
            }
            98 => {
                world.peers.down = world.peers.names().filter(|_| self.rng.bool()).collect();
            }
            99 => {
                let peer = self.rng.u8(..8);
                let count = self.rng.usize(..6);
                let offer = (0..count).map(|_| lapse_of(peer, self.rng.u8(..)));
                let _ = world.offer_from(peer, offer.collect());
            }
            _ => {}
        }
    }

    /// Says how many of the forwarded receipts were stored.
    fn check_forwarded_receipts(&self) -> usize {
        let World { api, peers, .. } = &self.world;
        let mut results = BTreeMap::new();
        let mut stored = BTreeSet::new();
        for statement in &peers.heard {
            let Statement::Receipt { task, status } = statement else { continue };
            let nonce = &status.receipt.as_ref().unwrap().nonce;
            assert_eq!(*results.entry(nonce).or_insert(status), status);
            let task = api.tasks.get(task).filter(|it| it.nonce() == nonce);
            if let Some(task) = task.filter(|it| it.receipt().is_some()) {
                assert_eq!(task.status.as_ref(), Some(&**status));
                stored.insert(nonce);
            }
        }
        stored.len()
    }

    fn answer_a_request(&mut self) {
        let world = &mut self.world;
        let index = self.rng.usize(..world.pending.len().max(1));
        let Some(request) = world.pending.remove(index) else { return };
        world.prepare_fails = (self.rng.u8(..8) == 0).then_some(Reason::FetchFailed);
        world.install_fails = (self.rng.u8(..8) == 0).then_some(Reason::Unhealthy);
        let answer = match (self.rng.u8(..20), unavailable(&request)) {
            (0, _) => {
                world.perform(request);
                return world.restart();
            }
            (1..3, Some(silence)) => {
                world.perform(request);
                silence
            }
            (3..5, Some(silence)) => {
                self.delayed.push(request);
                silence
            }
            _ => world.perform(request),
        };
        world.tell(answer);
    }

    fn holds_slot(&self, name: &str) -> bool {
        let api = &self.world.api;
        api.tasks.contains_key(name) && {
            let task = api.task(name);
            let was_touched = task.claimed_at.is_some() || task.receipt.is_some();
            let is_named = api.status().last_nonce == api.tasks[name].metadata.uid;
            task.phase == TaskPhase::Pending || (was_touched && !is_named)
        }
    }

    /// One move that an operator, or a user who deletes a task, might make.
    fn operate(&mut self) {
        let name = self.tasks.last().cloned().unwrap_or_default();
        let holds_slot = self.holds_slot(&name);
        let api = &mut self.world.api;
        match (api.tasks.get(&*name).map(|task| task.phase()), self.rng.u8(..24)) {
            (Some(TaskPhase::Queued), _) => api.wake(&name),
            (Some(TaskPhase::Pending), 0) => api.set_phase(&name, TaskPhase::Queued),
            (Some(TaskPhase::Pending), 1) => api.set_phase(&name, TaskPhase::Cancelled),
            (Some(TaskPhase::Running), 0) => api.set_phase(&name, TaskPhase::Failed),
            (Some(_), 2) => drop(api.tasks.remove(&*name)),
            (Some(phase), 3) => {
                api.fail_over();
                if phase == TaskPhase::Pending {
                    api.put_in_inbox(&name);
                }
            }
            (Some(_), 4) => {
                api.recreate(&name);
                api.put_in_inbox(&name);
                self.recreated.push(name);
            }
            (Some(TaskPhase::Pending), _) if api.task(&name).awaits_drain => {
                api.put_in_inbox_with(&name, |dispatch| dispatch.drained = true);
            }
            (_, 5) if !holds_slot => {
                let name = format!("forged{}", self.forged.len());
                api.create(&name, change(PLUGINS[0], Some(&name)));
                api.set_phase(&name, [TaskPhase::Pending, TaskPhase::Running][self.rng.usize(..2)]);
                api.forge(&name);
                self.forged.push(name);
            }
            (_, roll) if !holds_slot => {
                let name = format!("t{}", self.tasks.len());
                let plugin = PLUGINS[self.rng.usize(..2)];
                let spec = match roll % 8 {
                    0 => change(plugin, None),
                    1 => task_spec(Operation::Verify, None),
                    2 => task_spec(Operation::Inventory, None),
                    3 => SyncTaskSpec {
                        disruption: Disruption::Drain,
                        ..change(plugin, Some(&name))
                    },
                    _ => change(plugin, Some(&name)),
                };
                api.submit(&name, spec);
                self.tasks.push(name);
            }
            _ => {}
        }
    }

    /// Gives the counts of successes, and of receipts that were both forwarded and stored.
    fn check_after_calm(mut self) -> (usize, usize) {
        (self.world.prepare_fails, self.world.install_fails) = (None, None);
        let mut trace = self.world.wait(600);
        if let Some(name) = self.tasks.last().filter(|name| self.holds_slot(name)) {
            assert!(self.world.api.task(name).awaits_drain, "{trace:#?}");
            self.world.api.put_in_inbox_with(name, |dispatch| dispatch.drained = true);
            trace.extend(self.world.wait(600));
        }
        assert!(!trace.iter().any(|line| line.contains("forged")), "{trace:#?}");
        for rejection in self.world.api.status().rejections {
            assert!(rejection.task.starts_with("forged"), "{rejection:?}");
        }
        let World { api, host, .. } = &self.world;
        for name in &self.tasks {
            let is_install = |line: &&String| line.ends_with(&format!("={name}"));
            let installs = trace.iter().filter(is_install).count();
            assert!(installs <= 1, "{name} was installed twice: {trace:#?}");
            let Some(task) = api.tasks.get(&**name) else { continue };
            let status = api.task(name);
            assert!(status.phase.is_final() || status.phase == TaskPhase::Queued, "{task:?}");
            if task.spec.revision.is_some() && status.receipt.is_some() {
                let succeeded = status.phase == TaskPhase::Succeeded;
                let was_revoked = status.reason == Some(Reason::Revoked);
                assert!(was_revoked || succeeded == (installs == 1), "{task:?} {trace:#?}");
            }
            let may_have_run = status.claimed_at.is_some() || self.recreated.contains(name);
            assert!(may_have_run || installs == 0, "{task:?}");
        }
        assert!(!self.tasks.last().is_some_and(|name| self.holds_slot(name)), "{trace:#?}");
        let shown = api.status().plugins.into_iter().map(|it| (it.name, it.revision, it.health));
        let real =
            host.iter().map(|(name, it)| (name.clone(), it.revision.name.clone(), it.health));
        assert_eq!(shown.collect::<Vec<_>>(), real.collect::<Vec<_>>());
        assert_eq!(api.status().forwarded, []);
        let offers = self.world.peers.offers;
        assert_eq!(self.world.wait(3600), NOTHING);
        assert_eq!(self.world.peers.offers, offers);
        let successes = trace.iter().filter(|line| line.ends_with("Succeeded")).count();
        (successes, self.check_forwarded_receipts())
    }
}

#[test]
fn every_task_is_claimed_first_completes_once_and_frees_its_slot() {
    let (mut successes, mut forwarded) = (0, 0);
    for seed in 0..1000 {
        let history = || {
            let (mut world, rng) = (World::registered(), Rng::with_seed(seed));
            world.disruption = Disruption::Drain;
            world.add_peers(6);
            let mut chaos = Chaos {
                world,
                rng,
                tasks: vec![],
                delayed: vec![],
                revoked: vec![],
                forged: vec![],
                recreated: vec![],
            };
            (0..chaos.rng.u32(..600)).for_each(|_| chaos.step());
            chaos.check_after_calm()
        };
        let counts = std::panic::catch_unwind(history).unwrap_or_else(|_| panic!("seed {seed}"));
        (successes, forwarded) = (successes + counts.0, forwarded + counts.1);
    }
    assert!(successes > 2000, "only {successes} tasks got through, so little was tried");
    assert!(forwarded > 200, "only {forwarded} receipts were forwarded");
}
