//! What both servers need: the API client and its clock, admin endpoints, logs and shutdown.

mod admin;
mod backoff;
mod client;
mod clock;
mod logs;
mod port;
mod readiness;
mod shutdown;
mod traffic;
mod watchdog;

pub use admin::{Admin, prune_series, register};
pub use backoff::{backoff, watch_backoff};
pub use client::{Connection, is_gone};
pub use clock::ApiClock;
pub use logs::LogOptions;
pub use port::listen;
pub use readiness::{Gate, Readiness};
pub use shutdown::shutdown_token;
pub use watchdog::start_watchdog;
