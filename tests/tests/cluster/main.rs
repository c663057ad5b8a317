//! Refit on a real API server, with the real chart, operator and sidecars. None of it needs root.
//!
//! Most tests take a fleet of their own nodes on one shared cluster. Those that disturb the
//! operator or the API server take a private one.

mod access;
mod artifacts;
mod audit;
mod breaker;
mod budget;
mod chart;
mod cli;
mod controls;
mod crashes;
mod docs;
mod drains;
mod edits;
mod forwarding;
mod gates;
mod gitops;
mod going_back;
mod heartbeats;
mod images;
mod imports;
mod inventory;
mod leadership;
mod limits;
mod manifests;
mod nodes;
mod outage;
mod private_artifacts;
mod removal;
mod requirements;
mod schema;
mod sharing;
mod standing;
mod steps;
mod story;
mod swarm;
mod sync;
mod trust;
mod upgrade;

/// Asserts that a request was refused, and with these words.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(answer: anyhow::Result<T>, words: &str) {
    let refusal = format!("{:#}", answer.expect_err(words));
    assert!(refusal.contains(words), "expected {words:?} in: {refusal}");
}
