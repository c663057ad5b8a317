//! Pure: when to stop fighting something that keeps rewriting the host.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// This many repairs in a row are made without a pause.
const PROMPT: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// After this long with no drift, the count starts over. It outlasts any configuration manager's
/// period.
const QUIET: Duration = Duration::from_hours(25);

/// Its times are on the node's clock, since it outlives the sidecar.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Backoff {
    repairs: u32,
    repaired: Duration,
    drifted: Duration,
    boot: Option<String>,
}

impl Backoff {
    /// Counts a repair, or says how long to wait. A repair that `disturbs` the node, as a restart
    /// does, is outside every rollout's budget, so it is made only `PROMPT` times in a row.
    pub(super) fn admit(
        &mut self,
        now: Duration,
        boot: &str,
        disturbs: bool,
    ) -> Result<(), Duration> {
        // Some hosts lose files at every boot, so the first repair after a boot is not counted.
        if self.boot.replace(boot.into()).is_some_and(|last| last != boot) {
            return Ok(());
        }
        if std::mem::replace(&mut self.drifted, now).abs_diff(now) >= QUIET {
            self.repairs = 0;
        }
        if let Some(doublings) = self.repairs.checked_sub(PROMPT) {
            let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings));
            match pause.min(LONGEST_PAUSE).saturating_sub(now.abs_diff(self.repaired)) {
                _ if disturbs => return Err(LONGEST_PAUSE),
                Duration::ZERO => {}
                wait => return Err(wait),
            }
        }
        (self.repairs, self.repaired) = (self.repairs + 1, now);
        Ok(())
    }

    /// Whether the last repair came after a pause, and so is not to be trusted until it has lasted.
    pub(super) fn is_contested(&self) -> bool {
        self.repairs > PROMPT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_slow_down_to_a_limit_and_a_quiet_day_is_forgiven() {
        let (mut backoff, mut now) = (Backoff::default(), Duration::ZERO);
        let mut minutes = Vec::new();
        while minutes.len() < 40 {
            let wait = backoff.clone().admit(now, "a", false).err().unwrap_or_default();
            minutes.push(wait.as_secs() / 60);
            now += wait;
            assert_eq!(backoff.admit(now, "a", false), Ok(()));
        }
        assert_eq!(minutes[..11], [0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]);
        assert!(backoff.is_contested() && minutes[39] == 60);

        assert_eq!(backoff.admit(now + QUIET, "a", false), Ok(()));
        assert!(!backoff.is_contested());
    }

    #[test]
    fn a_rewrite_every_half_hour_costs_three_restarts_and_a_boot_is_still_repaired() {
        let mut backoff = Backoff::default();
        let mut admit = |run: u64, boot| backoff.admit(Duration::from_mins(30 * run), boot, true);
        assert_eq!((0..1000).filter(|run| admit(*run, "a").is_ok()).count(), 3);
        assert!(admit(1000, "b").is_ok() && admit(1001, "b").is_err());
    }
}
