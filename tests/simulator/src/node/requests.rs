//! What becomes of each of the agent's requests.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use refit_api::{
    Disruption, Forwarded, PluginName, Reason, RevisionName, StoredRevision, SyncTask, TaskPhase,
};
use refit_heartbeat::Announcement;
use refit_tasks::{ApiError, Event, Failure, Milestone, Order, Ready, Request};

use crate::{
    tally::Situation,
    world::{Id, World, host},
};

/// How long a carrier has to store an offer.
const STORING: Duration = Duration::from_secs(1);

impl World {
    pub(super) fn carry_out(&mut self, id: Id, request: Request) {
        match request {
            Request::Save(record) => self.machines[id].disk.record = *record,
            Request::ReadTask(name) => self.ask(id, Event::Task, move |world| {
                Ok(SyncTask::clone(&*world.api.get(&name, None)?))
            }),
            Request::WriteTask(task) => self.ask(id, Event::Task, |world| {
                let is_claim = task.phase() == TaskPhase::Running;
                let answer = world.api.write_task(*task);
                world.tally.count_if(is_claim && answer.is_err(), Situation::LostClaim);
                Ok(SyncTask::clone(&*answer?))
            }),
            Request::ReadRevision(it) => self.ask(id, Event::Revision, move |world| {
                let stored = ControllerRevision::clone(&*world.api.get(&it.name, None)?);
                Ok(StoredRevision::decode(stored).expect("the operator stored it").content)
            }),
            Request::WriteStatus(status) => {
                let name = self.machines[id].name.clone();
                self.ask(id, Event::StatusWritten, move |world| {
                    Ok((*world.api.write_status(&name, *status)?).clone())
                });
            }
            Request::Offer { peer, statements } => {
                self.offer(id, &peer.name, statements.clone());
                self.later(id, STORING, move |world| {
                    let status =
                        world.api.records.get(&*peer.name).and_then(|it| it.status.as_ref());
                    let is_stored = status.is_some_and(|it| {
                        statements.iter().all(|word| it.forwarded.contains(word))
                    });
                    world.tally.count_if(is_stored, Situation::ForwardedWord);
                    world.tell(id, Event::Offered { is_stored });
                });
            }
            Request::Release(peer) => self.offer(id, &peer.name, Vec::new()),
            Request::Refuse(_) => {}
            Request::Prepare(order) => self.prepare(id, order),
            Request::PrepareRemoval(_) => {
                self.finish_preparing(id, Duration::ZERO, Ok(Disruption::Drain))
            }
            Request::Discard => {
                self.sidecar(id).prepared = None;
                self.sidecar(id).discarded += 1;
            }
            Request::Install { keep } => self.install(id, keep),
            Request::CancelInstall => self.sidecar(id).is_install_cancelled = true,
            Request::Remove(plugin) => self.change_host(id, move |world| {
                let task = world.sidecar(id).claimed.clone().expect("a removal follows a claim");
                world.tally.count(Situation::Removal);
                world.note_on(id, || format!("removes {plugin}"));
                Event::Applied(world.machines[id].host.remove(task, &plugin))
            }),
            Request::Revert(plugin) => self.revert(id, plugin),
            Request::Resume { .. } => self.answer(id, Event::Resumed(None)),
            Request::Verify(plugins) => {
                self.answer(
                    id,
                    Event::Verified(plugins.into_iter().map(|it| (it, Ok(vec![]))).collect()),
                );
            }
            Request::Check(plugin) => self.answer(id, Event::Checked { plugin, has_verdict: true }),
            Request::Announce(milestone) => {
                self.note_on(id, || describe(&milestone));
                match milestone {
                    Milestone::Claimed(task) => {
                        self.sidecar(id).claimed = Some(task);
                        self.announce(id, Announcement::TaskClaimed);
                    }
                    Milestone::Ended { .. } => self.announce(id, Announcement::TaskFinished),
                    Milestone::Rejected { .. } | Milestone::Dropped { .. } => {}
                }
            }
            Request::PrepareInventory { .. } | Request::Collect | Request::StopCollecting => {
                unreachable!("inventories are turned off")
            }
        }
    }

    fn ask<T: 'static>(
        &mut self,
        id: Id,
        event: fn(Result<Box<T>, ApiError>) -> Event,
        serve: impl FnOnce(&mut World) -> Result<T, ApiError> + 'static,
    ) {
        let process = self.process(id);
        self.call(self.link(id), serve, move |world, answer| {
            world.in_process(process, move |world| {
                let is_answered = !matches!(answer, Err(ApiError::Unavailable));
                world.announce(id, Announcement::ApiReachable(is_answered));
                if is_answered {
                    world.sidecar(id).clock_step = world.clock_step;
                } else {
                    world.suspect_watch(id);
                }
                world.tell(id, event(answer.map(Box::new)));
            });
        });
    }

    fn answer(&mut self, id: Id, event: Event) {
        let delay = self.millis(1..200);
        self.later(id, delay, move |world| world.tell(id, event));
    }

    fn offer(&mut self, id: Id, peer: &str, statements: Vec<Forwarded>) {
        let (to, caller) =
            (self.machine_named(peer), self.machines[id].disk.key.public().verifying_key());
        if self.is_on_network(id) && self.is_on_network(to) {
            self.answer(to, Event::Offer { caller, statements });
        }
    }

    fn prepare(&mut self, id: Id, order: Box<Order>) {
        let result = host::download(&order.revision, self.is_calm).map(|()| order.disruption);
        let is_stalled = self.meets_trouble() && !self.network.carries_udp && self.one_in(4);
        let took = if is_stalled { self.millis(100_000..200_000) } else { self.millis(1..1500) };
        self.sidecar(id).prepared = Some(order);
        self.finish_preparing(id, took, result);
    }

    fn finish_preparing(&mut self, id: Id, took: Duration, result: Result<Disruption, Failure>) {
        let discarded = self.sidecar(id).discarded;
        self.later(id, took, move |world| {
            if world.sidecar(id).discarded == discarded {
                world.tell(id, Event::Prepared(result.map(Ready::Change)));
            }
        });
    }

    fn install(&mut self, id: Id, keep: Option<RevisionName>) {
        let sidecar = self.sidecar(id);
        sidecar.is_install_cancelled = false;
        let order = sidecar.prepared.take().expect("an install follows its preparation");
        let task = sidecar.claimed.clone().expect("an install follows a claim");
        self.change_host(id, move |world| {
            let (Order { plugin, revision, variant, content, .. }, now) = (*order, world.now());
            let (times, machine) =
                ((now, now + world.millis(100..25_000)), &mut world.machines[id]);
            let fits = content.variants.is_empty() || variant.is_some() == (machine.runtime == 2);
            let was = machine.host.plugins.get(&plugin).filter(|it| it.revision == revision);
            world
                .tally
                .count_if(was.is_some_and(|it| it.variant != variant), Situation::ChangeOfVariant);
            machine.was_disturbed |= host::cuts_off(&revision.version);
            let subject = format!("{plugin} {}", revision.version);
            let result = match world.sidecar(id).is_install_cancelled {
                true => Err(Failure::new(Reason::Revoked, "the install was revoked")),
                false => world.machines[id].host.install(
                    (task, plugin),
                    (revision, variant, fits),
                    keep,
                    times,
                ),
            };
            world.tally.count_if(result.is_ok(), Situation::Install);
            world.note_on(id, || match &result {
                Ok(_) => format!("installs {subject}"),
                Err(failure) => format!("undoes {subject}: {}", failure.message),
            });
            Event::Applied(result)
        });
    }

    fn revert(&mut self, id: Id, plugin: PluginName) {
        self.change_host(id, move |world| {
            world.tally.count(Situation::RevertByBulletin);
            world.note_on(id, || format!("reverts {plugin}"));
            let now = world.now();
            world.machines[id].host.revert(&plugin, now);
            Event::Reverted(Ok(()))
        });
    }

    /// The sidecar may die before the commit, or between it and the answer.
    fn change_host(&mut self, id: Id, commit: impl FnOnce(&mut World) -> Event + 'static) {
        self.sidecar(id).is_changing = true;
        let took = self.millis(200..4000);
        self.later(id, took, move |world| {
            let done = world.machines[id].host.done.len();
            let event = commit(world);
            let claimed = world.sidecar(id).claimed.clone();
            if let Some(plugin) = claimed.and_then(|it| world.history.reboots_for(&it))
                && world.machines[id].host.done.len() > done
            {
                return world.reboot(id, plugin);
            }
            if world.meets_trouble() {
                world.note_on(id, || "dies at the commit");
                return world.kill_sidecar(id, Duration::from_secs(1));
            }
            world.sidecar(id).is_changing = false;
            world.tell(id, event);
            world.check_health_within(id, 1000);
        });
    }
}

fn describe(milestone: &Milestone) -> String {
    match milestone {
        Milestone::Claimed(task) => format!("has claimed {task}"),
        Milestone::Ended { task, .. } => format!("is done with {task}"),
        Milestone::Rejected { task, flaw } => format!("rejects {task}: {flaw}"),
        Milestone::Dropped { task, why } => format!("leaves {task}: {why}"),
    }
}
