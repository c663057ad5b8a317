//! The state of one run.

mod agenda;
mod history;
pub(crate) mod host;
mod machine;
mod network;
mod operator;
mod user;

use std::{collections::BTreeMap, fmt::Display, ops::Range, time::Duration};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

pub use self::history::Violation;
pub(crate) use self::{
    agenda::Time,
    history::{History, Past, is_written_off},
    host::Host,
    machine::{Disk, Id, Machine, Mesh, Process, Sidecar, address, owner},
    network::Link,
    operator::{Input, Operator, Stretch},
};
use self::{
    agenda::{Agenda, Job},
    network::Network,
    user::User,
};
use crate::{api::Api, scenario::Scenario, tally::Tally};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(crate) struct World {
    pub(crate) scenario: Scenario,
    pub(crate) rng: Rng,
    pub(crate) agenda: Agenda<Self>,
    pub(crate) api: Api,
    pub(crate) network: Network,
    pub(crate) operator: Operator,
    pub(crate) machines: Vec<Machine>,
    /// The frozen sidecars, each with what it will find when it thaws.
    pub(crate) backlogs: BTreeMap<Process, Vec<Job<Self>>>,
    pub(crate) user: User,
    pub(crate) history: History,
    /// How far the API server's clock has been stepped.
    pub(crate) clock_step: SignedDuration,
    /// From then on nothing new goes wrong.
    pub(crate) is_calm: bool,
    /// In the end someone logs in to each node that a plugin has cut off, and opens the way.
    pub(crate) are_blocks_lifted: bool,
    pub(crate) violation: Option<Violation>,
    pub(crate) tally: Tally,
    pub(crate) trace: Vec<String>,
}

impl World {
    pub(crate) fn new(scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        Self {
            scenario,
            agenda: Agenda::new(),
            api: Api::new(scenario.sabotage),
            network: Network::new(&mut rng),
            operator: Operator::new(&mut rng),
            machines: Vec::new(),
            backlogs: BTreeMap::new(),
            user: User::new(&mut rng),
            history: History::default(),
            clock_step: SignedDuration::ZERO,
            is_calm: false,
            are_blocks_lifted: false,
            violation: None,
            tally: Tally::default(),
            trace: Vec::new(),
            rng,
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.agenda.now
    }

    pub(crate) fn api_clock(&self) -> Timestamp {
        START + self.now() + self.clock_step
    }

    pub(crate) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(crate) fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub(crate) fn note<T: Display>(&mut self, who: impl Display, what: impl FnOnce() -> T) {
        if self.scenario.is_traced {
            self.trace.push(format!("{:>9.3} {who:<8} {}", self.now().as_secs_f64(), what()));
        }
    }
}
