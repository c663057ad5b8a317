//! How a job tells the planner what it has found.

use refit_planner::Report;
use tokio::sync::mpsc::UnboundedSender;

pub(crate) type Reporter = UnboundedSender<Report>;
