//! Self-rescue: a systemd timer that runs a copy of the sidecar, which undoes an uncommitted change.
//! A boot runs the copy too: first of all, and again before the services.
//!
//! The state folder's lock keeps the rescue and the sidecar apart. While a sidecar runs, only the
//! sidecar ends a change.

pub(crate) mod cli;
mod location;
pub(crate) mod program;
pub(crate) mod timer;
mod units;
