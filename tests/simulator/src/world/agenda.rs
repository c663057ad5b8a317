//! Virtual time: what happens next, in an order that depends on nothing but the seed.

use std::{collections::BTreeMap, time::Duration};

/// Since the start of the run.
pub(crate) type Time = Duration;

pub(crate) type Job<World> = Box<dyn FnOnce(&mut World)>;

/// A place in the agenda. Jobs for the same moment run in the order that they were added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(crate) at: Time,
    serial: u64,
    /// Heartbeats go on for ever, so they do not keep a fleet from being at rest.
    is_routine: bool,
}

pub(crate) struct Agenda<World> {
    pub(crate) now: Time,
    jobs: BTreeMap<Ticket, Job<World>>,
    added: u64,
}

impl<World> Agenda<World> {
    pub(crate) fn new() -> Self {
        Self { now: Time::ZERO, jobs: BTreeMap::new(), added: 0 }
    }

    pub(crate) fn at(&mut self, at: Time, job: impl FnOnce(&mut World) + 'static) -> Ticket {
        self.add(at, false, Box::new(job))
    }

    pub(crate) fn after(&mut self, delay: Duration, job: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + delay, job);
    }

    pub(crate) fn routine(&mut self, at: Time, job: impl FnOnce(&mut World) + 'static) -> Ticket {
        self.add(at, true, Box::new(job))
    }

    fn add(&mut self, at: Time, is_routine: bool, job: Job<World>) -> Ticket {
        self.added += 1;
        let ticket = Ticket { at: at.max(self.now), serial: self.added, is_routine };
        self.jobs.insert(ticket, job);
        ticket
    }

    pub(crate) fn cancel(&mut self, ticket: Option<Ticket>) {
        ticket.and_then(|ticket| self.jobs.remove(&ticket));
    }

    /// Moves on to the next job, or to `end` if there is none until then.
    pub(crate) fn next_until(&mut self, end: Time) -> Option<Job<World>> {
        let next = self.jobs.first_entry().filter(|entry| entry.key().at <= end);
        self.now = next.as_ref().map_or(end, |entry| entry.key().at);
        Some(next?.remove())
    }

    /// When something other than a heartbeat is next due.
    pub(crate) fn next_business(&self) -> Option<Time> {
        self.jobs.keys().find(|ticket| !ticket.is_routine).map(|ticket| ticket.at)
    }
}
