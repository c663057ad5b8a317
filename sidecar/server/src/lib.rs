//! The sidecar: wires the task machine, the host and the heartbeats to the API server.

mod api;
mod driver;
mod forwarding;
mod host;
mod membership;
mod mesh;
mod metrics;
mod options;
mod reconnection;
mod sharing;
mod start;
mod store;

pub use host::Host;
pub use options::Options;
pub use start::{serve, serve_alone};
