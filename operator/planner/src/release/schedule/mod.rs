//! Turns what each node needs into tasks, as far as the gates and the budget allow.

mod budget;
mod dispatch;
mod drain;
mod gates;
mod probes;
mod supply;
mod task;
mod wait;

pub(super) use self::{
    budget::is_unavailable,
    dispatch::{Schedule, run},
    wait::Wait,
};
