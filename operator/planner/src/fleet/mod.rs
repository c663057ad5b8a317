//! What the planner is given: the cluster, as far as Refit cares.

mod archive;
mod forwarded;
mod hidden;
mod news;
mod node;
mod object;
mod release;
mod report;
mod store;
mod update;

pub(crate) use self::{
    archive::{ArchivedTask, is_for_archive},
    node::{CORDONED, OWNED_LABELS, OWNED_PROTECTIONS},
    release::Desired,
};
pub use self::{
    forwarded::VerifiedStatement,
    node::{Node, NodeSummary},
    object::{Key, Kind, Object},
    release::Release,
    report::{DrainState, Reading, Report, Seen},
    store::Fleet,
};
