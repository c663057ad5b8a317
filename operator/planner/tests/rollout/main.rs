//! The planner against a modelled fleet, in virtual time. Guarantees are checked after every write.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod breaker;
mod budget;
mod cache;
mod downloads;
mod explain;
mod gates;
mod going_back;
mod hosts;
mod liveness;
mod migration;
mod neighbours;
mod removal;
mod sharing;
mod standalone;
mod steps;
mod takeover;
mod workloads;
mod world;
