//! What the parts of the planner read during one round.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use refit_api::{Amount, Guardrails, NodeCapability, NodeName, STARTUP_TAINT};
use refit_protocol::OperatorKey;

use crate::observe::{Nodes, sorted_lookup};
use crate::{Fleet, disruption, timers::Timers};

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
    /// Whether probes can be run.
    pub workload_check: bool,
    /// How many nodes may be drained or rebooting at once.
    pub max_disrupted: Amount,
    /// The key of the taint that a new node keeps until its required plugins are healthy.
    pub startup_taint: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_mins(2),
            node_retention: Duration::from_hours(1),
            confirmation: Duration::from_secs(10),
            sharing: true,
            workload_check: false,
            max_disrupted: Amount::A_TENTH,
            startup_taint: STARTUP_TAINT.into(),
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
    /// The nodes that may be cordoned.
    pub(crate) disrupted: BTreeSet<&'a NodeName>,
}

impl<'a> Round<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        nodes: &'a Nodes<'a>,
        settings: &'a Settings,
        timers: &'a Timers,
    ) -> Self {
        let guardrails = fleet.guardrails().unwrap_or_default();
        let (stop_reason, disrupted) =
            (fleet.stop_reason(), disruption::admit(fleet, nodes, settings.max_disrupted));
        Self { fleet, nodes, settings, timers, guardrails, stop_reason, disrupted }
    }

    /// The NodeCapabilities whose Node has been deleted.
    pub(crate) fn departed(&self) -> impl Iterator<Item = (&'a NodeName, &'a NodeCapability)> {
        let mut node_of = sorted_lookup(self.nodes);
        self.fleet.node_capabilities.iter().filter(move |(name, _)| node_of(name).is_none())
    }
}
