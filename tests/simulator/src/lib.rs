//! The real planner, task logic and heartbeats among seeded faults, in virtual time.
//!
//! Everything follows from the seed: the fleet, its keys, what users do and what goes wrong. The
//! API server, the network, the hosts and the two servers' loops are models.
//!
//! `world` holds all of a run's state. The modules that import it say what happens to that state.

mod api;
mod faults;
mod guarantees;
mod network;
mod node;
mod operator;
mod scenario;
mod story;
mod tally;
#[cfg(test)]
mod tests;
mod user;
mod world;

use crate::world::World;
pub use crate::{
    scenario::{Sabotage, Scenario},
    tally::Tally,
    world::Violation,
};

pub struct Outcome {
    /// The first one, at which the run stopped.
    pub violation: Option<Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

impl Scenario {
    pub fn run(self) -> Outcome {
        let mut world = World::new(self);
        let violation = world.play().err();
        Outcome { violation, tally: world.tally, trace: world.trace }
    }
}
