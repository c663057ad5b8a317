//! Reads a node's pods: which a drain may evict, and which a change has harmed. It has no client.

mod eviction;
mod pod;

pub use crate::{
    eviction::{Fate, fate},
    pod::full_name,
};
