//! Changes of membership, as one observer sees them.

use crate::Level;

/// Something that happened to a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub peer: String,
    pub change: Change,
}

/// How a peer's standing changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Heard for the first time, or again after it had left.
    Joined,
    /// Now `Quiet`, `Isolated` or `Suspected`.
    Suspected(Level),
    /// No longer suspected.
    Recovered,
    /// Now `Evicted`, or `Left` because it said goodbye.
    Left(Level),
}

/// A peer's place in the membership.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    NeverHeard,
    Member,
    Doubted(Level),
}

impl Standing {
    pub(crate) fn change_to(self, next: Self) -> Option<Change> {
        match (self, next) {
            _ if self == next => None,
            (_, Self::NeverHeard) => None,
            (_, Self::Doubted(level)) if level >= Level::Evicted => Some(Change::Left(level)),
            (_, Self::Doubted(level)) => Some(Change::Suspected(level)),
            (Self::Doubted(level), Self::Member) if level < Level::Evicted => {
                Some(Change::Recovered)
            }
            (_, Self::Member) => Some(Change::Joined),
        }
    }
}
