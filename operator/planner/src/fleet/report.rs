//! What the operator learns from its own slow jobs, and not from a watch.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{Digest, Message, NodeName, PluginName, SyncTask};

use super::Fleet;

/// Tasks are named by their nonce.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// Answers a [`Drain`](crate::Drain).
    Drain { task: String, state: DrainState },
    /// Answers a [`Query`](crate::Query).
    Reading { key: u64, reading: Reading },
    /// The hash of a node's stored snapshot; `None` if it has none, or needs a full sync. With a
    /// task, that task's answer has been dealt with.
    Inventory { node: NodeName, hash: Option<Digest>, task: Option<String> },
    /// Every stored snapshot has been reported, so a node that was not has none.
    InventoriesListed,
    /// Some of the tasks that had succeeded before the watch began.
    EarlierTasks(Vec<SyncTask>),
    /// These tasks' records have reached the audit trail.
    Audited(Vec<String>),
    /// The API server refused a write that the release needs; with no cause, it took one.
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

#[derive(Clone, Default)]
pub(crate) struct Reports {
    pub(crate) drains: BTreeMap<String, DrainState>,
    /// Oldest first.
    pub(crate) readings: BTreeMap<u64, Vec<Reading>>,
    pub(crate) inventories: BTreeMap<NodeName, Digest>,
    pub(crate) are_inventories_listed: bool,
    pub(crate) absorbed: BTreeSet<String>,
    pub(crate) audited: BTreeSet<String>,
    pub(super) deleted: Vec<String>,
    pub(crate) refusals: BTreeMap<PluginName, Message>,
}

impl Reports {
    pub(super) fn forget_task(&mut self, nonce: &str) {
        self.drains.remove(nonce);
        self.absorbed.remove(nonce);
        self.audited.remove(nonce);
    }
}

impl Fleet {
    pub fn report(&mut self, report: Report) {
        let reports = &mut self.reports;
        match report {
            Report::Drain { task, state } => drop(reports.drains.insert(task, state)),
            Report::Reading { key, reading } => {
                reports.readings.entry(key).or_default().push(reading)
            }
            Report::Inventory { node, hash, task } => {
                reports.inventories.remove(&node);
                reports.inventories.extend(hash.map(|hash| (node, hash)));
                reports.absorbed.extend(task);
            }
            Report::InventoriesListed => reports.are_inventories_listed = true,
            Report::EarlierTasks(tasks) => {
                for (name, task) in tasks.into_iter().map(|task| (task.id(), task)) {
                    // What the watch has shown is newer.
                    if self.history.nonce_of(&name).is_none() {
                        self.tasks.entry(name).or_insert(task);
                    }
                }
            }
            Report::Audited(tasks) => reports.audited.extend(tasks),
            Report::Refusal { release, cause } => {
                reports.refusals.remove(&release);
                reports.refusals.extend(cause.map(|cause| (release, cause)));
            }
        }
    }

    /// Call it after each plan. It moves settled tasks to the history, and drops the answers to
    /// jobs that are no longer asked for, which would be stale if they were again.
    pub fn follow(&mut self, plan: &crate::Plan) {
        for task in plan.settled.iter().filter_map(|name| self.tasks.remove(name)) {
            self.reports.forget_task(task.nonce());
            self.history.file(&task);
        }
        self.reports.deleted.clear();
        self.reports.drains.retain(|task, _| plan.drains.iter().any(|drain| drain.task == *task));
        self.reports.readings.retain(|key, _| plan.queries.iter().any(|query| query.key == *key));
    }
}
