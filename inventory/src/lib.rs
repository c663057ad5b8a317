//! What a node has, and how the operator's snapshot of it is kept in sync. It does no I/O.
//!
//! A node gives its [`answer`], and the operator [`judge`]s it against the stored [`Snapshot`].

mod diff;
mod model;
mod packing;
mod snapshot;
mod sync;
#[cfg(test)]
mod tests;

pub use model::{Disk, Installed, Interface, Inventory, Module, Package, parse_collector_output};
pub use snapshot::{Header, Snapshot};
pub use sync::{Verdict, answer, judge};

/// Why an inventory cannot be sent, or an answer or a snapshot cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is too large (over {limit} bytes); have the plugins' collectors print less")]
    TooLarge { limit: usize },
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    #[error("its content does not have the hash that it claims")]
    WrongHash,
    #[error("it does not lead from the stored inventory to the hash that it claims")]
    BrokenChain,
}

impl Error {
    fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}
