//! One release's part of a round. [`flow`] runs the stages, and none of them imports a later one:
//! `intake`, `advance`, `schedule`, `report`. [`state`] has every transition of a revision.

mod advance;
mod context;
mod dependency;
mod explain;
mod flow;
mod intake;
mod member;
mod report;
mod schedule;
mod state;
mod support;
mod target;
mod workloads;

pub use self::explain::{Explanation, NodeAccount, Standing, explain, explain_apart};
pub(crate) use self::flow::plan;
