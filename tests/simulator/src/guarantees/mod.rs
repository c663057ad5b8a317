//! The guarantees, judged from the objects and the hosts, and never by the planner's own sums.
//!
//! What the operator cannot know yet is not held against it. So a decision is judged by the cache
//! that it was made on, and a write by what is really stored.

mod decisions;
mod going_back;
mod hosts;
mod rest;
mod writes;

use crate::world::{Violation, World};

impl World {
    pub(crate) fn ensure(
        &mut self,
        holds: bool,
        guarantee: &'static str,
        what: impl FnOnce() -> String,
    ) {
        self.report(guarantee, (!holds).then(what));
    }

    fn report(&mut self, guarantee: &'static str, what: Option<String>) {
        if let Some(what) = what {
            self.violation.get_or_insert(Violation { guarantee, at: self.agenda.now, what });
        }
    }
}
