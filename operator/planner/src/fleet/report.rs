//! What the operator learns from its own slow jobs, and not from a watch.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{Digest, Message, NodeName, PluginName, SyncTask};
use refit_workloads::Observation;

/// What a job has found. Tasks are named by their nonce.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// Answers a [`Drain`](crate::Drain).
    Drain { task: String, state: DrainState },
    /// Answers a [`Query`](crate::Query).
    Reading { key: u64, reading: Reading },
    /// Answers a [`Probe`](crate::Probe).
    Observation { key: u64, seen: Seen },
    /// The nodes on which the operator's replicas run.
    OperatorNodes(BTreeSet<NodeName>),
    /// The hash of a node's stored snapshot; `None` if it has none, or needs a full sync. With a
    /// task, that task's answer has been dealt with.
    Inventory { node: NodeName, hash: Option<Digest>, task: Option<String> },
    /// Every stored snapshot has been reported, so a node that was not has none.
    InventoriesListed,
    /// Some of the tasks that had succeeded before the watch began.
    EarlierTasks(Vec<SyncTask>),
    /// These tasks' records have reached the audit trail.
    Audited(Vec<String>),
    /// The API server refused a write that the release needs. A `cause` of `None` clears the
    /// refusal.
    Refusal { release: PluginName, cause: Option<Message> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainState {
    /// Which pods are left, and why.
    Waiting(Message),
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The query's `tick`.
    pub tick: Timestamp,
    /// Every sample's value, or why there are none.
    pub samples: Result<Vec<f64>, Message>,
}

impl Reading {
    /// Keeps only the samples that can decide a verdict: the least, the greatest and a NaN. A query
    /// can have a sample for each node, and its readings are kept for as long as the step lasts.
    pub(super) fn extremes(self) -> Self {
        let extremes = |samples: Vec<f64>| {
            let all = || samples.iter().copied();
            let found =
                [all().reduce(f64::min), all().reduce(f64::max), all().find(|it| it.is_nan())];
            found.into_iter().flatten().collect()
        };
        Self { samples: self.samples.map(extremes), ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub node: NodeName,
    /// The probe's `round`.
    pub round: u32,
    pub observation: Observation,
}

#[derive(Clone, Default)]
pub(crate) struct Reports {
    /// The latest for each probe.
    pub(crate) observations: BTreeMap<u64, Seen>,
    pub(crate) operator_nodes: Option<BTreeSet<NodeName>>,
    pub(crate) drains: BTreeMap<String, DrainState>,
    /// Oldest first.
    pub(crate) readings: BTreeMap<u64, Vec<Reading>>,
    pub(crate) inventories: BTreeMap<NodeName, Digest>,
    pub(crate) are_inventories_listed: bool,
    /// The Inventory tasks whose answers have been dealt with.
    pub(crate) stored_inventories: BTreeSet<String>,
    pub(crate) audited: BTreeSet<String>,
    pub(crate) deleted: Vec<String>,
    pub(crate) refusals: BTreeMap<PluginName, Message>,
}

impl Reports {
    pub(crate) fn forget_task(&mut self, nonce: &str) {
        self.drains.remove(nonce);
        self.stored_inventories.remove(nonce);
        self.audited.remove(nonce);
    }
}
