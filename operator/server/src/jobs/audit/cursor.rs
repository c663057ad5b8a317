//! Which facts have reached a destination, in a bounded number of bytes.
//!
//! A time alone would not do, since a fact can show up late and a node's clock can be wrong. So the
//! facts are sorted by time and cut into runs, and the cursor has each run's end and checksum. A run
//! whose facts no longer add up is sent again: an error repeats records, and never skips one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Up to this many facts, each is a run of its own.
pub(super) const MAX_RUNS: usize = 256;

/// A fact's time in milliseconds, and a hash of its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Mark(pub(super) i64, pub(super) u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor(Vec<(Mark, u64)>);

/// A cursor for each destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) log: Cursor,
    pub(super) webhook: Cursor,
    /// The records that the webhook has yet to take, and that a later leader may not find again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) undelivered: Vec<Value>,
}

impl Cursor {
    pub(super) fn new(mut sent: Vec<Mark>) -> Self {
        sent.sort_unstable();
        let runs = sent.chunks(sent.len().div_ceil(MAX_RUNS).max(1));
        Self(runs.filter_map(|run| Some((*run.last()?, checksum(run)))).collect())
    }

    /// Those of `sorted` that are known to have been sent.
    pub(super) fn covered<'a>(&'a self, mut sorted: &'a [Mark]) -> impl Iterator<Item = &'a Mark> {
        self.0.iter().flat_map(move |(end, sum)| {
            let run;
            (run, sorted) = sorted.split_at(sorted.partition_point(|mark| mark <= end));
            if checksum(run) == *sum { run } else { &[] }
        })
    }
}

fn checksum(run: &[Mark]) -> u64 {
    run.iter().fold(0, |sum, mark| sum.wrapping_add(mark.1))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn marks(random: &mut fastrand::Rng, count: usize) -> Vec<Mark> {
        let mut marks: Vec<_> =
            (0..count).map(|_| Mark(random.i64(0..1000), random.u64(..))).collect();
        marks.sort_unstable();
        marks
    }

    #[test]
    fn a_cursor_never_covers_what_was_not_sent() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut facts = marks(&mut random, seed as usize * 20);
            let sent: BTreeSet<_> = facts.iter().copied().filter(|_| random.u8(..20) > 0).collect();
            let cursor = Cursor::new(sent.iter().copied().collect());
            facts.retain(|_| random.u8(..20) > 0);
            assert!(cursor.covered(&facts).all(|mark| sent.contains(mark)), "seed {seed}");
        }
    }

    #[test]
    fn a_late_fact_among_many_repeats_one_run() {
        let mut facts = marks(&mut fastrand::Rng::with_seed(1), 50_000);
        let late = facts.remove(123);
        let cursor = Cursor::new(facts.clone());
        assert!(serde_json::to_vec(&cursor).unwrap().len() < 16 * 1024);
        assert_eq!(cursor.covered(&facts).count(), facts.len());
        facts.insert(123, late);
        assert_eq!(
            facts.len() - cursor.covered(&facts).count(),
            50_000_usize.div_ceil(MAX_RUNS) + 1
        );
    }
}
