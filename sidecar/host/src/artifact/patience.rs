//! Pure: how long a holder may keep a download waiting, and how much to ask of it at once.

use std::time::Duration;

use super::{chain::STRIDE, partial::PIECE};

/// A holder that sends this many bytes a second never runs out of patience.
const FLOOR: f64 = (1 << 20) as f64;

/// Waiting uses it up, and proven bytes earn it back, up to what it began with.
#[derive(Debug)]
pub(super) struct Patience {
    allowance: Duration,
    left: Duration,
}

impl Patience {
    pub(super) fn new(allowance: Duration) -> Self {
        Self { allowance, left: allowance }
    }

    pub(super) fn left(&self) -> Duration {
        self.left
    }

    pub(super) fn spend(&mut self, waited: Duration) {
        self.left = self.left.saturating_sub(waited);
    }

    pub(super) fn earn(&mut self, bytes: usize) {
        self.left = self.allowance.min(self.left + Duration::from_secs_f64(bytes as f64 / FLOOR));
    }
}

/// The size of the next piece, after one of `span` bytes that `took` so long, with the cap's pauses.
/// It keeps what a lie or a cut can waste to under a second of the link.
pub(super) fn next_span(span: u64, took: Duration) -> u64 {
    match took.as_millis() {
        ..250 => PIECE.min(span * 2),
        250..750 => span,
        _ => STRIDE.max(span / 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_at_the_floor_runs_out_below_it_and_cannot_be_saved_up() {
        let tenths_endured = |bytes_per_tenth| {
            let mut patience = Patience::new(Duration::from_secs(1));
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

    #[test]
    fn a_piece_settles_at_under_a_second_of_the_link_from_either_side() {
        for rate in [100e3, 1e6, 3e6, 1e9] {
            let took = |span| Duration::from_secs_f64(span as f64 / rate);
            for first in [STRIDE, PIECE] {
                let span = (0..5).fold(first, |span, _| next_span(span, took(span)));
                let millis = took(span).as_millis();
                assert!(millis < 750 && (millis >= 250 || span == PIECE), "{span} at {rate}");
            }
        }
    }
}
