//! Pure: how long a holder may keep a download waiting.

use std::time::Duration;

/// A holder that sends this many bytes a second never runs out of patience.
const FLOOR: u64 = 1 << 20;
/// A node with a bandwidth cap expects only this fraction of it from a holder, since the holder has
/// the same cap and serves four nodes at once.
const SHARES_OF_A_CAP: u64 = 5;

/// A budget of waiting time. Waiting spends it, and received bytes refill it up to the allowance.
#[derive(Debug)]
pub(super) struct Patience {
    allowance: Duration,
    left: Duration,
    floor: f64,
}

impl Patience {
    pub(super) fn new(allowance: Duration, cap: Option<u64>) -> Self {
        let floor = cap.map_or(FLOOR, |cap| (cap / SHARES_OF_A_CAP).clamp(1, FLOOR));
        Self { allowance, left: allowance, floor: floor as f64 }
    }

    pub(super) fn left(&self) -> Duration {
        self.left
    }

    pub(super) fn spend(&mut self, waited: Duration) {
        self.left = self.left.saturating_sub(waited);
    }

    pub(super) fn earn(&mut self, bytes: usize) {
        self.left =
            self.allowance.min(self.left + Duration::from_secs_f64(bytes as f64 / self.floor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_at_the_floor_runs_out_below_it_and_cannot_be_saved_up() {
        let tenths_endured = |bytes_per_tenth| {
            let mut patience = Patience::new(Duration::from_secs(1), None);
            patience.earn(1 << 30);
            let endures = |_: &u32| {
                patience.spend(Duration::from_millis(100));
                let has_any = !patience.left().is_zero();
                patience.earn(bytes_per_tenth);
                has_any
            };
            (0..1000).take_while(endures).count()
        };
        assert_eq!([0, 32 << 10, 103 << 10].map(tenths_endured), [9, 14, 1000]);
    }
}
