//! How much trouble the network makes.

use fastrand::Rng;

use super::agenda::Time;

pub(crate) struct Network {
    /// Heartbeats cost more than all the rest, so most runs have UDP blocked.
    pub(crate) carries_udp: bool,
    pub(crate) api_down_until: Time,
    /// The share of calls, watch events and packets that meet trouble.
    pub(crate) trouble: f32,
}

/// The state of a caller's path to the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Up,
    /// Calls time out, and arrive all the same.
    Congested,
    Down,
}

impl Network {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let trouble = [0.0, 0.02, 0.05, 0.15][rng.usize(..4)];
        Self { carries_udp: rng.u8(..4) == 0, api_down_until: Time::ZERO, trouble }
    }
}
