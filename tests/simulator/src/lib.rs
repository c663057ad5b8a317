//! The real planner, task logic and heartbeats among seeded faults, in virtual time.
//!
//! Everything follows from the seed: the fleet, its keys, what users do and what goes wrong. The
//! API server, the network, the hosts and the two servers' loops are models.

mod agenda;
mod api;
mod faults;
mod guarantees;
mod network;
mod node;
mod operator;
mod story;
mod tally;
#[cfg(test)]
mod tests;
mod user;
mod world;

use crate::world::World;
pub use crate::{guarantees::Violation, tally::Tally};

/// One run.
#[derive(Clone, Copy, Default)]
pub struct Scenario {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    /// Whether to keep a line for everything that happens. It changes nothing else.
    pub is_traced: bool,
}

/// A safeguard to take away, which shows that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The API server stores a claim even if the operator withdrew the task first.
    UnconditionalClaims,
    /// The API server takes orders from a leader of any epoch.
    IgnoredEpochs,
    /// The planner is shown a larger budget than the user wrote.
    InflatedBudget,
}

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
