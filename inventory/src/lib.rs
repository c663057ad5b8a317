//! What a node has, and how the operator's snapshot of it is kept in sync. It does no I/O.
//!
//! A node gives its [`answer`], and the operator [`judge`]s it against the stored [`Snapshot`].

mod diff;
mod error;
mod model;
mod packing;
mod snapshot;
mod sync;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use model::{Disk, Installed, Interface, Inventory, Module, Package, parse_collector_output};
pub use snapshot::{Header, Snapshot};
pub use sync::{Verdict, answer, judge};
