//! The course of a run: a first rollout, a storm, rest, and a last rollout that must succeed.

use std::{iter::repeat_n, time::Duration};

use refit_api::{Controls, TaskPhase};

use crate::{
    faults::{DISTURBANCES, HARMLESS},
    tally::Situation,
    world::{Id, Time, Violation, World},
};

/// With nothing due for this long, a fleet is at rest. Old tasks are deleted only after a day.
const HORIZON: Duration = Duration::from_hours(12);
const PATIENCE: Duration = Duration::from_hours(2);
/// Long enough for heartbeats to evict a node.
const QUIET: Duration = Duration::from_secs(35);
/// Long enough for the last fault to end, and then for a task with no reboot to be overdue.
const TIME_TO_NOTICE: Duration = Duration::from_mins(10);

impl World {
    /// Runs until `end`, or the first violation.
    pub(crate) fn run_until(&mut self, end: Time) -> Result<(), Violation> {
        loop {
            for change in std::mem::take(&mut self.api.changes) {
                self.note("api", || &change);
                self.check_change(&change);
                self.show_sidecar(&change);
                self.show_operator(change);
            }
            self.violation.take().map_or(Ok(()), Err)?;
            let Some(job) = self.agenda.next_until(end) else { return Ok(()) };
            self.tally.count(Situation::Event);
            self.api.now = self.api_clock();
            job(self);
        }
    }

    pub(crate) fn play(&mut self) -> Result<(), Violation> {
        self.api.now = self.api_clock();
        (0..self.rng.usize(2..=4)).for_each(|_| self.add_machine());
        self.interrupt_operator(Duration::ZERO, true);
        if !self.one_in(4) {
            self.apply("tool", self.plain_spec("good-1"));
            self.run_until(Duration::from_secs(20))?;
            // A second good version, so that there may be a stable one to roll back from.
            if self.one_in(3) {
                self.apply_version("tool", "good-2");
                self.run_until(self.now() + self.user.window + Duration::from_secs(40))?;
                // These matter only once that is stable, which a storm seldom leaves time for.
                let kind = self.pick(&["rollback", "change of runtime", "verification"]);
                self.disturb(
                    DISTURBANCES.iter().position(|it| it.0 == kind).expect("it is listed"),
                    5000,
                );
                self.run_until(self.now() + Duration::from_secs(10))?;
            }
        }
        self.storm()?;

        self.is_calm = true;
        self.note("world", || "the storm is over");
        if self.members().into_iter().any(|id| self.is_blocked_at_once(id)) {
            self.run_until(self.now() + TIME_TO_NOTICE)?;
            self.check_blocked_nodes();
        }
        self.are_blocks_lifted = true;
        self.come_to_rest()?;
        for plugin in self.unconverged_releases() {
            self.control(&plugin, Controls::RETRY);
            self.apply(&plugin, self.plain_spec("good-9"));
        }
        self.come_to_rest()?;
        self.check_convergence();
        self.run_until(self.now())
    }

    /// A run leaves out half the kinds of disturbance, so that the rest meet each other often.
    fn storm(&mut self) -> Result<(), Violation> {
        // One run in four has only what Refit and its users do, which must harm no good revision.
        let among = if self.one_in(4) { HARMLESS } else { DISTURBANCES.len() };
        let kinds = (0..among).filter(|index| *index == 0 || self.rng.bool());
        let urn: Vec<_> = kinds.flat_map(|index| repeat_n(index, DISTURBANCES[index].1)).collect();
        let longest = if self.network.carries_udp { 50_000 } else { 400_000 };
        self.apply_new_version();
        for _ in 0..self.rng.usize(2..16) {
            let gap = self.pick(&[100, 1000, 3000, 3000, 10_000, longest / 4]);
            let end = self.now() + self.millis(0..gap);
            if self.rng.bool() {
                self.run_until(end)?
            } else {
                self.run_to_next_task(end)?
            }
            let index = self.pick(&urn);
            self.disturb(index, longest);
        }
        let end = self.now() + self.millis(0..longest);
        self.run_until(end)
    }

    fn disturb(&mut self, index: usize, longest: u64) {
        let (id, (name, _, disturb)) = (self.victim(), DISTURBANCES[index]);
        self.machines[id].was_disturbed |= index >= HARMLESS;
        let most = self.pick(&[5000, 50_000, longest]);
        let (span, node) = (self.millis(100..most), self.machines[id].name.clone());
        self.note("world", || format!("{name} ({node}, {span:?})"));
        disturb(self, id, span);
        // No fleet is at rest before its faults have ended.
        self.agenda.after(span, |_| {});
    }

    /// Stops while a task is on its way to its node, where the races are.
    fn run_to_next_task(&mut self, end: Time) -> Result<(), Violation> {
        while self.now() < end && self.api.tasks.values().all(|it| it.phase() != TaskPhase::Pending)
        {
            self.run_until(self.now() + Duration::from_millis(50))?;
        }
        Ok(())
    }

    /// Mostly a node that has a task, since that is where a fault matters.
    fn victim(&mut self) -> Id {
        let members = self.members();
        let open = self.api.tasks.values().filter(|task| !task.phase().is_final());
        let busy = open.map(|task| self.machine_named(&task.spec.node_name));
        let busy: Vec<_> = busy.filter(|id| members.contains(id)).collect();
        if busy.is_empty() || self.one_in(3) { self.pick(&members) } else { self.pick(&busy) }
    }

    fn come_to_rest(&mut self) -> Result<(), Violation> {
        let limit = self.now() + PATIENCE;
        loop {
            let writes = self.api.version;
            self.run_until(self.now() + QUIET)?;
            let is_idle = self.agenda.next_business().is_none_or(|at| at > self.now() + HORIZON);
            if is_idle && self.api.version == writes {
                self.check_rest();
                return self.run_until(self.now());
            }
            self.ensure(self.now() < limit, "G8", || "the fleet never comes to rest".into());
        }
    }
}
