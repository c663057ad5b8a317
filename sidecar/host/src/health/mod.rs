//! Services, checks, and what they say about a plugin's health.

mod check;
mod monitor;
mod runtime;
mod service;
mod spec;
mod status;
mod unit;
mod verdict;

pub(crate) use monitor::{Monitor, Verdict};
pub(crate) use spec::MonitorSpec;
pub(crate) use status::Statuses;
pub use status::{Installed, Lapse, Plugins};
