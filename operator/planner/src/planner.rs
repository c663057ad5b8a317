//! One round: observe the nodes, plan each release, and then plan what they share.

use jiff::Timestamp;

use crate::{
    Action, Fleet, Leader, Plan, Settings, bulletin::Publisher, node_capability, node_patch,
    observe, output::Output, peers::Topology, release, retention, round::Round, standalone,
    timers::Timers,
};

/// Plans for as long as the watches run without a break. Its timers are only in memory, so a new
/// planner starts every deadline again.
pub struct Planner {
    settings: Settings,
    leader: Leader,
    timers: Timers,
    topology: Topology,
    publisher: Publisher,
}

impl Planner {
    pub fn new(settings: Settings, leader: Leader, now: Timestamp) -> Self {
        let (topology, publisher) = Default::default();
        Self { settings, leader, timers: Timers::new(now), topology, publisher }
    }

    /// `now` is on the API server's clock, and never goes back.
    pub fn plan(&mut self, fleet: &Fleet, now: Timestamp) -> Plan {
        self.timers.now = now;
        let nodes = observe::nodes(fleet);
        let round = Round::new(fleet, &nodes, &self.settings, &self.timers);
        let mut output = Output::default();
        for release in fleet.releases.values() {
            release::plan(&round, release, &mut output);
        }
        standalone::plan(&round, &mut output);
        node_patch::plan(&round, &mut output);
        self.topology.update(&nodes);
        let delivery = self.publisher.plan(&round, &self.leader, &output);
        node_capability::plan(&round, &self.leader, &self.topology, delivery, &mut output);
        retention::plan(&round, &mut output);

        let mut plan = output.plan;
        plan.actions.sort_by_key(Action::urgency);
        Plan { wake_at: self.timers.finish(), ..plan }
    }
}
