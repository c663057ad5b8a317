//! What becomes of a call to the API server, and how far watches lag.

use std::time::Duration;

use refit_tasks::ApiError;

use crate::{
    tally::Situation,
    world::{Link, Time, World},
};

const CALL_DEADLINE: Duration = Duration::from_secs(10);

impl World {
    pub(crate) fn is_api_up(&self) -> bool {
        self.now() >= self.network.api_down_until
    }

    pub(crate) fn meets_trouble(&mut self) -> bool {
        !self.is_calm && self.rng.f32() < self.network.trouble
    }

    pub(crate) fn latency(&mut self) -> Duration {
        self.millis(1..20)
    }

    /// When a watch that has delivered up to `frontier` delivers its next event.
    pub(crate) fn watch_delivery(&mut self, frontier: Time) -> Time {
        let lag = if self.meets_trouble() { self.millis(20..8000) } else { self.latency() };
        frontier.max(self.now() + lag)
    }

    /// `serve` runs at most once, even if the caller has died or given up. `answer` runs once.
    pub(crate) fn call<T: 'static>(
        &mut self,
        link: Link,
        serve: impl FnOnce(&mut World) -> Result<T, ApiError> + 'static,
        answer: impl FnOnce(&mut World, Result<T, ApiError>) + 'static,
    ) {
        let serve = |world: &mut World| {
            let result = if world.is_api_up() { serve(world) } else { Err(ApiError::Unavailable) };
            world.tally.count_if(matches!(result, Err(ApiError::Conflict)), Situation::Conflict);
            result
        };
        if link == Link::Up && !self.meets_trouble() {
            let (there, back) = (self.latency(), self.latency());
            return self.agenda.after(there, move |world| {
                let result = serve(world);
                world.agenda.after(back, |world| answer(world, result));
            });
        }
        // A connection is reset, or the deadline passes.
        let given_up = if self.rng.bool() { self.latency() } else { CALL_DEADLINE };
        self.agenda.after(given_up, |world| answer(world, Err(ApiError::Unavailable)));
        let (arrival, situation) = match (link, self.rng.u8(..3)) {
            (Link::Down, _) | (Link::Up, 0) => return,
            (Link::Up, 1) => (self.latency(), Situation::LostReply),
            _ => (given_up + self.millis(0..20_000), Situation::LateWrite),
        };
        self.agenda.after(arrival, move |world| {
            let is_served = serve(world).is_ok();
            world.tally.count_if(is_served, situation);
        });
    }
}
