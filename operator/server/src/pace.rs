//! When to plan again. A plan reads the whole fleet, so in a busy one it must not follow each change.

use std::time::Duration;

/// A busy operator spends about one part in this many on planning.
const DUTY: u32 = 20;
/// The rest grows by one plan's duration for each this many changes and open tasks.
const WORK_PER_PART: usize = 4;
/// The rest is capped, since a plan that was held up, as by a blocked log, says nothing about the
/// cost of the next.
const LONGEST_REST: Duration = Duration::from_secs(5);
const SHORTEST_SENDING: Duration = Duration::from_secs(1);

/// How long to rest after a plan that took `cost`. The more nodes are at work, the more changes a
/// rest gathers into one plan. One node alone never waits. Bad news waits for at most one plan's
/// duration, so that a storm of it still leaves time to write.
pub(crate) fn rest(cost: Duration, work: usize, is_alarmed: bool) -> Duration {
    let most = if is_alarmed { 1 } else { DUTY - 1 };
    let parts = u32::try_from(work / WORK_PER_PART).map_or(most, |parts| parts.min(most));
    (cost * parts).min(LONGEST_REST)
}

/// For how long the writes of a plan that took `cost` are sent, unless bad news comes first. It is
/// at least as long as [`rest`], so that planned writes are not dropped while the operator is
/// resting.
pub(crate) fn send_for(cost: Duration) -> Duration {
    (cost * 2 * DUTY).clamp(SHORTEST_SENDING, LONGEST_REST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_fleet_with_no_bad_news_waits_long() {
        let cost = Duration::from_millis(10);
        let rests = [(3, false), (5000, true), (5000, false)];
        assert_eq!(rests.map(|(work, alarm)| rest(cost, work, alarm).as_millis()), [0, 10, 190]);
    }

    #[test]
    fn writes_go_on_for_as_long_as_the_operator_rests() {
        for cost in [1, 60, 130, 8000].map(Duration::from_millis) {
            assert!(send_for(cost) >= rest(cost, 5000, false), "{cost:?}");
        }
    }

    #[test]
    fn a_stall_is_not_multiplied() {
        assert_eq!(rest(Duration::from_secs(8), 5000, false), LONGEST_REST);
    }
}
