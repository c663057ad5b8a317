//! Decides what happens next to every release, node and task. It has no clock and no client.
//!
//! The actions of one [`Plan`] are independent: any of them, in any order, leaves every guarantee
//! intact. Whatever must come second is planned only once the first shows in the [`Fleet`]. So an
//! executor may stop, fail or crash anywhere, provided that it plans on its own writes.

mod action;
mod bulletin;
mod cache;
mod disruption;
mod fleet;
mod hash;
mod holders;
mod node_capability;
mod node_patch;
mod observe;
mod output;
mod peers;
mod planner;
mod queue;
mod release;
mod retention;
mod round;
mod standalone;
mod timers;

pub use crate::{
    action::{Action, Drain, Event, Plan, Probe, Query, Unsupported},
    cache::{Cache, Change, Content},
    fleet::{
        DrainState, Fleet, Key, Kind, Node, NodeSummary, Object, Reading, Release, Report, Seen,
        VerifiedStatement,
    },
    planner::Planner,
    release::{Explanation, NodeAccount, Standing, explain, explain_apart},
    round::{Leader, Settings},
};
