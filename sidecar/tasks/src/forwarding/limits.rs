//! How much an offer holds, and how long it lasts.

use std::time::Duration;

/// The most statements in one offer.
pub const MAX_OFFERED: usize = 4;
pub(super) const RENEW_AFTER: Duration = Duration::from_mins(1);
pub(super) const LEASE: Duration = Duration::from_mins(3);
