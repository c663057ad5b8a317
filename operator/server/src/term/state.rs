//! What a leader holds during its term.

use refit_planner::{Cache, Leader};
use tokio::time::Instant;

use crate::{operator::Operator, writer::Writer};

pub(super) struct Term<'a> {
    pub(super) operator: &'a Operator,
    pub(super) writer: Writer,
    pub(super) leader: Option<Leader>,
    pub(super) cache: Cache,
    pub(super) news: News,
}

/// What has arrived since the last plan.
#[derive(Default)]
pub(super) struct News {
    /// How many inputs a plan could depend on.
    pub(super) count: usize,
    /// When the first input that could stop a rollout was seen.
    pub(super) alarmed_at: Option<Instant>,
}
