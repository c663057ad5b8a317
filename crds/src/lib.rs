//! Refit's API: the three custom resources, their validation, and the revision hash.
//!
//! Doc comments on fields become the descriptions that `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes two columns of one type for a repeat")]

mod bulletin;
mod guardrails;
mod manifests;
mod names;
mod node;
mod reason;
mod receipt;
mod release;
mod revision;
mod task;
mod value;
mod whole;
mod wire;

pub use bulletin::*;
pub use guardrails::*;
pub use manifests::crds;
pub use names::*;
pub use node::*;
pub use reason::*;
pub use receipt::*;
pub use release::*;
pub use revision::*;
pub use task::*;
pub use value::*;
pub use whole::*;
use wire::{display_as_variant, is_default};
