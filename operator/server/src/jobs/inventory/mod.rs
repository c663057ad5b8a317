//! Keeps each node's snapshot in step with its answers, and tells the planner what is stored.

mod metrics;
mod store;
mod worker;

use std::{collections::HashSet, sync::Arc};

use kube::Api;
use parking_lot::Mutex;
use refit_planner::{Fleet, Plan};
use refit_service::Connection;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::metrics::InventoryMetrics;
use self::{
    store::Store,
    worker::{AT_ONCE, Request, Worker},
};
use super::Reporter;
use crate::{lease::Fence, options::Options};

pub(super) struct InventorySync {
    worker: Arc<Worker>,
    requests: mpsc::Sender<Request>,
    /// The nonces of the planned tasks that the worker has been given.
    handed_over: HashSet<String>,
    _job: AbortOnDropHandle<()>,
}

impl InventorySync {
    pub(super) fn new(
        metrics: &InventoryMetrics,
        connection: &Connection,
        options: &Options,
        fence: &Fence,
        reporter: &Reporter,
    ) -> Self {
        let worker = Arc::new(Worker {
            store: Store {
                api: Api::namespaced(connection.client.clone(), &options.namespace),
                fence: fence.clone(),
                clock: connection.clock.clone(),
                conflicts: metrics.conflicts.clone(),
            },
            metrics: metrics.clone(),
            reporter: reporter.clone(),
            nodes: Mutex::default(),
        });
        let (requests, inbox) = mpsc::channel(AT_ONCE);
        let job = AbortOnDropHandle::new(tokio::spawn(worker.clone().run(inbox)));
        Self { worker, requests, handed_over: HashSet::new(), _job: job }
    }

    /// Hands the planned answers to the worker. Those that do not fit in its queue are handed over
    /// later, since each request ends in a report and so in a new plan.
    pub(super) fn follow(&mut self, fleet: &Fleet, plan: &Plan) {
        let tasks = plan.inventories.iter().filter_map(|name| fleet.tasks.get(name));
        let mut earlier = std::mem::take(&mut self.handed_over);
        for task in tasks {
            let hand_over = || {
                let capability = fleet.node_capabilities.get(&task.spec.node_name)?;
                let room = self.requests.try_reserve().ok()?;
                room.send(Request::Store(task.clone().into(), capability.clone().into()));
                Some(task.nonce().to_owned())
            };
            self.handed_over.extend(earlier.take(task.nonce()).or_else(hand_over));
        }
        // A busy planner lists none for a while, though the worker still has them.
        if plan.inventories.is_empty() {
            self.handed_over = earlier;
        }
        self.worker.nodes.lock().retain(|node, _| {
            fleet.node_capabilities.contains_key(node)
                || self.requests.try_send(Request::Delete(node.clone())).is_err()
        });
    }
}
