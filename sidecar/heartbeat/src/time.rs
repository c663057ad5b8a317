//! Time, as the caller tells it.

/// A reading of a monotonic clock, from any origin. No node's time is compared with another's.
pub type Time = std::time::Duration;
