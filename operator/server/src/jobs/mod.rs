//! Slow work that runs beside the loop of planning and writing, and reports back to the planner.
//! It all stops when the watch that it was planned on ends.

mod analysis;
mod audit;
mod drain;
mod inventory;
mod operators;
mod probe;

use kube::Api;
use refit_planner::{Fleet, Plan, Report};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::AbortOnDropHandle;

use self::{
    analysis::Analyst, audit::Auditor, drain::Drainer, inventory::Archivist, probe::Prober,
};
pub(crate) use self::{analysis::Prometheus, audit::Audit, inventory::InventoryMetrics};
use crate::{lease::Fence, term::Operator};

pub(crate) type Reporter = UnboundedSender<Report>;

pub(crate) struct Jobs {
    drainer: Drainer,
    analyst: Analyst,
    auditor: Auditor,
    archivist: Archivist,
    prober: Prober,
    _replicas: AbortOnDropHandle<()>,
}

impl Jobs {
    pub(crate) fn new(operator: &Operator, fence: &Fence, reporter: Reporter) -> Self {
        let pods = Api::namespaced(operator.connection.client.clone(), &operator.options.namespace);
        Self {
            _replicas: AbortOnDropHandle::new(tokio::spawn(operators::follow(
                pods,
                reporter.clone(),
            ))),
            prober: Prober::new(operator, fence, &reporter),
            drainer: Drainer::new(&operator.connection, fence, &reporter),
            analyst: Analyst::new(&operator.prometheus, &reporter),
            auditor: Auditor::new(operator, fence, &reporter),
            archivist: Archivist::new(operator, fence, &reporter),
        }
    }

    /// Called after every plan, so it must be quick and must not wait.
    pub(crate) fn follow(&mut self, fleet: &Fleet, plan: &Plan) {
        self.drainer.follow(&plan.drains);
        self.analyst.follow(&plan.queries);
        self.prober.follow(&plan.probes);
        self.auditor.follow(fleet, plan);
        self.archivist.follow(fleet, plan);
    }
}
