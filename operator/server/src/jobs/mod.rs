//! Slow work that runs beside the loop of planning and writing, and reports back to the planner.
//! It all stops when the watch that it was planned on ends.

mod analysis;
mod audit;
mod drain;
mod inventory;
mod operators;
mod probe;
mod reporter;

use kube::Api;
use refit_planner::{Fleet, Plan};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::{
    analysis::Prometheus, audit::Audit, inventory::InventoryMetrics, reporter::Reporter,
};
use self::{
    analysis::QueryRunner, audit::Auditor, drain::Drainer, inventory::InventorySync, probe::Prober,
};
use crate::{lease::Fence, operator::Operator};

pub(crate) struct Jobs {
    drainer: Drainer,
    queries: QueryRunner,
    auditor: Auditor,
    inventories: InventorySync,
    prober: Prober,
    _replicas: AbortOnDropHandle<()>,
}

impl Jobs {
    pub(crate) fn new(operator: &Operator, fence: &Fence, reporter: Reporter) -> Self {
        let Operator { connection, options, prometheus, audit, inventory, .. } = operator;
        let pods = Api::namespaced(connection.client.clone(), &options.namespace);
        Self {
            _replicas: AbortOnDropHandle::new(tokio::spawn(operators::follow(
                pods,
                reporter.clone(),
            ))),
            prober: Prober::new(operator, fence, &reporter),
            drainer: Drainer::new(connection, fence, &reporter),
            queries: QueryRunner::new(prometheus, &reporter),
            auditor: Auditor::new(audit, connection, options, fence, &reporter),
            inventories: InventorySync::new(inventory, connection, options, fence, &reporter),
        }
    }

    /// Called after every plan, so it must be quick and must not wait.
    pub(crate) fn follow(&mut self, fleet: &Fleet, plan: &Plan) {
        self.drainer.follow(&plan.drains);
        self.queries.follow(&plan.queries);
        self.prober.follow(&plan.probes);
        self.auditor.follow(fleet, plan);
        self.inventories.follow(fleet, plan);
    }
}
