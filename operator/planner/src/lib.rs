//! Decides what happens next to every release, node and task. It has no clock and no client.
//!
//! The actions of one [`Plan`] are independent: any of them, in any order, leaves every guarantee
//! intact. Whatever must come second is planned only once the first shows in the [`Fleet`]. So an
//! executor may stop, fail or crash anywhere, provided that it plans on its own writes.

mod action;
mod bulletin;
mod cache;
mod chores;
mod fleet;
mod forwarded;
mod holders;
mod liveness;
mod marks;
mod node;
mod peers;
mod queue;
mod records;
mod release;
mod retention;
mod round;
mod timers;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use refit_protocol::OperatorKey;

pub use crate::{
    action::{Action, Drain, Event, Plan, Query, Unsupported},
    cache::{Cache, Change, Content, Key},
    fleet::{
        Downloads, DrainState, Fleet, Kind, Node, NodeSummary, Object, Reading, Release, Report,
        StoredRevision,
    },
    forwarded::Word,
    release::explain::{Explanation, NodeAccount, Standing, explain},
};
use crate::{
    bulletin::Publisher,
    peers::Topology,
    round::{Orders, Round},
    timers::Timers,
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long nothing is overdue after a failover, an API outage or a sidecar's announced stop.
    pub grace: Duration,
    /// How long the record of a deleted Node stays.
    pub node_retention: Duration,
    /// Whether nodes get artifacts from each other, and ahead of their turn.
    pub sharing: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_mins(2),
            node_retention: Duration::from_hours(1),
            sharing: true,
        }
    }
}

/// Who is planning.
#[derive(Clone)]
pub struct Leader {
    pub name: String,
    pub epoch: u64,
    pub key: Arc<OperatorKey>,
}

/// Plans for one unbroken stretch of watching. All that it remembers is when it first saw things,
/// so a new one starts every bake and deadline again.
pub struct Planner {
    settings: Settings,
    leader: Leader,
    timers: Timers,
    topology: Topology,
    publisher: Publisher,
}

impl Planner {
    pub fn new(settings: Settings, leader: Leader, now: Timestamp) -> Self {
        Self {
            settings,
            leader,
            timers: Timers::new(now),
            topology: Topology::default(),
            publisher: Publisher::default(),
        }
    }

    /// `now` is on the API server's clock, and never goes back.
    pub fn plan(&mut self, fleet: &Fleet, now: Timestamp) -> Plan {
        self.timers.begin(now);
        let nodes = node::survey(fleet);
        let round = Round::new(fleet, &nodes, &self.settings, &self.timers);
        let mut orders = Orders::default();
        for release in fleet.releases.values() {
            release::plan(&round, release, &mut orders);
        }
        chores::plan(&round, &mut orders);
        marks::plan(&round, &mut orders);
        self.topology.update(&nodes);
        let delivery = self.publisher.plan(&round, &self.leader, &orders);
        records::plan(&round, &self.leader, &self.topology, delivery, &mut orders);
        retention::plan(&round, &mut orders);

        let mut plan = orders.plan;
        plan.actions.sort_by_key(Action::urgency);
        Plan { wake_at: self.timers.finish(), ..plan }
    }
}
