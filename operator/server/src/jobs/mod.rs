//! Slow work that runs beside the loop of planning and writing, and reports back to the planner.
//! It all stops when the watch that it was planned on ends.

mod analysis;
mod audit;
mod drain;
mod inventory;

use refit_planner::{Fleet, Plan, Report};
use tokio::sync::mpsc::UnboundedSender;

use self::{analysis::Analyst, audit::Auditor, drain::Drainer, inventory::Archivist};
pub(crate) use self::{analysis::Prometheus, audit::Audit, inventory::InventoryMetrics};
use crate::{lease::Fence, term::Operator};

pub(crate) type Reporter = UnboundedSender<Report>;

pub(crate) struct Jobs {
    drainer: Drainer,
    analyst: Analyst,
    auditor: Auditor,
    archivist: Archivist,
}

impl Jobs {
    pub(crate) fn new(operator: &Operator, fence: &Fence, reporter: Reporter) -> Self {
        Self {
            drainer: Drainer::new(&operator.connection.client, fence, &reporter),
            analyst: Analyst::new(&operator.prometheus, &reporter),
            auditor: Auditor::new(operator, fence, &reporter),
            archivist: Archivist::new(operator, fence, &reporter),
        }
    }

    /// Called after every plan, so it must be quick and must not wait.
    pub(crate) fn follow(&mut self, fleet: &Fleet, plan: &Plan) {
        self.drainer.follow(&plan.drains);
        self.analyst.follow(&plan.queries);
        self.auditor.follow(fleet, plan);
        self.archivist.follow(fleet, plan);
    }
}
