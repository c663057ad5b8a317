//! Receipts and lapses that reach the API server through a peer, while this node cannot reach it.
//!
//! An offer is all that a node wants carried, and replaces its last one. It is a lease: the node
//! renews it while it is cut off, and ends it with an empty offer once it is back.

mod carrier;
mod limits;
mod sender;
mod unsent;

pub(crate) use self::{carrier::Carrier, sender::Sender, unsent::Unsent};
pub use self::{carrier::Refusal, limits::MAX_OFFERED};
