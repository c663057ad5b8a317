//! Pure: from what was observed, and when, to a plugin's health and the time of its next check.

use std::time::Duration;

use refit_api::{Health, HealthRules};

const MISSES: u32 = 3;
/// The bounds of the pause between checks while an answer is awaited.
const EAGER: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// Whatever `stableFor` says, a service that has just been restarted proves nothing yet.
const LEAST_RECOVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Observation {
    /// Every service runs and every check passed.
    Passed,
    Missed,
    ServiceEnded,
}

/// Its times count from the start of the plugin's services.
#[derive(Debug)]
pub(super) struct HealthTracker {
    timeout: Duration,
    stable_for: Duration,
    interval: Duration,
    health: Health,
    passing_since: Option<Duration>,
    misses: u32,
}

impl HealthTracker {
    pub(super) fn new(rules: &HealthRules, health: Health) -> Self {
        Self {
            timeout: rules.timeout.duration(),
            stable_for: rules.stable_for.duration(),
            interval: rules.interval.duration(),
            health,
            passing_since: None,
            misses: 0,
        }
    }

    pub(super) fn health(&self) -> Health {
        self.health
    }

    /// Whether the health is certain enough to answer someone who asked just before the last
    /// observation.
    pub(super) fn is_sure(&self) -> bool {
        self.health == Health::Unhealthy || (self.health == Health::Healthy && self.misses == 0)
    }

    pub(super) fn observe(&mut self, now: Duration, observation: Observation) {
        if observation == Observation::Passed {
            self.misses = 0;
            self.passing_since.get_or_insert(now);
            if self.stable_at().is_some_and(|stable_at| now >= stable_at) {
                self.health = Health::Healthy;
            }
            return;
        }
        self.passing_since = None;
        self.misses = self.misses.saturating_add(1);
        let is_final = match self.health {
            Health::Unknown => now >= self.timeout,
            _ => self.misses >= MISSES,
        };
        if is_final || observation == Observation::ServiceEnded {
            self.health = Health::Unhealthy;
        }
    }

    /// `awaited`: someone has asked for a verdict.
    pub(super) fn next_check(&self, now: Duration, awaited: bool) -> Duration {
        // Quick at first, since most plugins are ready within moments.
        let soon = now + (now / 4).clamp(EAGER.0, EAGER.1).min(self.interval);
        match (self.health, self.stable_at()) {
            (Health::Healthy, _) if awaited => soon,
            (Health::Healthy, _) => now + self.interval,
            (_, Some(stable_at)) => soon.min(stable_at),
            _ if now < self.timeout => soon.min(self.timeout),
            _ => now + self.interval,
        }
    }

    fn stable_at(&self) -> Option<Duration> {
        let least = if self.health == Health::Unhealthy { LEAST_RECOVERY } else { Duration::ZERO };
        Some(self.passing_since? + self.stable_for.max(least))
    }
}

#[cfg(test)]
mod tests {
    use refit_api::Span;

    use super::{Health::*, Observation::*, *};

    fn tracker_at(health: Health) -> HealthTracker {
        let [timeout, stable_for, interval] = [60, 5, 10].map(Span::seconds);
        HealthTracker::new(&HealthRules { checks: vec![], timeout, stable_for, interval }, health)
    }

    fn assert_verdicts(mut tracker: HealthTracker, story: &[(u64, Observation, Health)]) {
        for &(second, observation, health) in story {
            tracker.observe(Duration::from_secs(second), observation);
            assert_eq!(tracker.health(), health, "at {second} s");
        }
    }

    #[test]
    fn a_miss_starts_the_wait_for_stability_again() {
        let story = [
            (0, Passed, Unknown),
            (4, Missed, Unknown),
            (5, Passed, Unknown),
            (9, Passed, Unknown),
            (10, Passed, Healthy),
        ];
        assert_verdicts(tracker_at(Unknown), &story);
    }

    #[test]
    fn the_timeout_bounds_the_first_pass_and_not_the_stable_time() {
        assert_verdicts(tracker_at(Unknown), &[(59, Missed, Unknown), (60, Missed, Unhealthy)]);
        assert_verdicts(tracker_at(Unknown), &[(59, Passed, Unknown), (64, Passed, Healthy)]);
    }

    #[test]
    fn only_three_misses_in_a_row_cost_the_health() {
        let misses = [(10, Missed, Healthy), (20, Missed, Healthy)];
        let then = [
            (30, Passed, Healthy),
            (40, Missed, Healthy),
            (50, Missed, Healthy),
            (60, Missed, Unhealthy),
        ];
        assert_verdicts(tracker_at(Healthy), &[&misses[..], &then].concat());
    }

    #[test]
    fn a_service_that_ends_costs_it_at_once_until_it_has_stayed_up() {
        for health in [Unknown, Healthy] {
            let story =
                [(1, ServiceEnded, Unhealthy), (2, Passed, Unhealthy), (7, Passed, Healthy)];
            assert_verdicts(tracker_at(health), &story);
        }
    }

    #[test]
    fn a_verdict_comes_the_moment_that_it_is_due() {
        for (observation, due) in [(Passed, 5), (Missed, 60)] {
            let (mut tracker, mut now) = (tracker_at(Unknown), Duration::ZERO);
            tracker.observe(now, observation);
            while !tracker.is_sure() {
                now = tracker.next_check(now, true);
                tracker.observe(now, observation);
            }
            assert_eq!(now, Duration::from_secs(due));
            assert_eq!(tracker.next_check(now, false), now + Duration::from_secs(10));
        }
    }
}
