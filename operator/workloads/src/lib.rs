//! Reads a node's pods: which a drain may evict, and which a change has harmed. It has no client.

mod eviction;
mod health;
mod observation;
mod pod;
mod probe;

pub use crate::{
    eviction::{Fate, fate},
    health::{conditions, pod_capacity, sibling_selector, unwell},
    observation::{Answer, Observation, Regression, UnwellPod, Witness},
    pod::full_name,
    probe::{DIALLER, Dialled, ProbeState, probe_state},
};
