//! What the parts of the planner read during one round.

use std::{sync::Arc, time::Duration};

use refit_api::{Guardrails, NodeCapability, NodeName};
use refit_protocol::OperatorKey;

use crate::observe::{Nodes, sorted_lookup};
use crate::{Fleet, timers::Timers};

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long nothing is overdue after a failover, an API outage, a sidecar's announced stop or
    /// another release's change to the node.
    pub grace: Duration,
    /// How long the NodeCapability of a deleted Node stays.
    pub node_retention: Duration,
    /// How long a new spec waits for the nodes to confirm the revision that it replaces.
    pub confirmation: Duration,
    /// Whether nodes get artifacts from each other, and ahead of their turn.
    pub sharing: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_mins(2),
            node_retention: Duration::from_hours(1),
            confirmation: Duration::from_secs(10),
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

pub(crate) struct Round<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) nodes: &'a Nodes<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) timers: &'a Timers,
    pub(crate) guardrails: Guardrails,
    pub(crate) stop_reason: Option<String>,
}

impl<'a> Round<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        nodes: &'a Nodes<'a>,
        settings: &'a Settings,
        timers: &'a Timers,
    ) -> Self {
        let guardrails = fleet.guardrails().unwrap_or_default();
        Self { fleet, nodes, settings, timers, guardrails, stop_reason: fleet.stop_reason() }
    }

    /// The NodeCapabilities whose Node has been deleted.
    pub(crate) fn departed(&self) -> impl Iterator<Item = (&'a NodeName, &'a NodeCapability)> {
        let mut node_of = sorted_lookup(self.nodes);
        self.fleet.node_capabilities.iter().filter(move |(name, _)| node_of(name).is_none())
    }
}
