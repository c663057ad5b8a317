//! What lasts as long as the process, through all of its terms as the leader.

use refit_service::Connection;
use tokio_util::sync::CancellationToken;

use crate::{
    jobs::{Audit, InventoryMetrics, Prometheus},
    metrics::Metrics,
    options::Options,
};

pub(crate) struct Operator {
    pub(crate) options: Options,
    pub(crate) connection: Connection,
    pub(crate) metrics: Metrics,
    pub(crate) prometheus: Prometheus,
    pub(crate) audit: Audit,
    pub(crate) inventory: InventoryMetrics,
    pub(crate) shutdown: CancellationToken,
}
