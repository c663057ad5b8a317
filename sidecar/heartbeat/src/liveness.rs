//! Judges one peer by its silence and by what its beats say.

use std::time::Duration;

use crate::settings::QUIET_AFTER;
use crate::{Report, Settings, Time};

/// How strongly an observer suspects a peer, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Silent for two seconds under close watch.
    Quiet,
    /// Under close watch and unable to reach the API server, which the observer can.
    Isolated,
    /// Silent for the timeout.
    Suspected,
    /// Silent or isolated for the timeout and the suspicion window.
    Evicted,
    /// Said goodbye.
    Left,
}

/// A level, and the incarnation of the peer that it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspicion {
    pub incarnation: u64,
    pub level: Level,
}

/// One peer's timers and levels. The levels are stored and not derived from the timers, so that
/// restarting the timers after a stall clears no suspicion.
pub(crate) struct Liveness {
    settings: Settings,
    report: Option<Report>,
    /// In the future while the peer is away by announcement.
    silent_since: Time,
    silence: Option<Level>,
    isolation: Option<(Level, Time)>,
    last_probe: Option<Time>,
}

impl Liveness {
    pub(crate) fn new(now: Time, settings: Settings) -> Self {
        let (report, silence, isolation, last_probe) = (None, None, None, None);
        Self { settings, report, silent_since: now, silence, isolation, last_probe }
    }

    pub(crate) fn hear(&mut self, now: Time, report: Report, goodbye: bool) {
        self.report = Some(report);
        self.silent_since = now + Duration::from_secs(report.away_seconds.into());
        self.silence = goodbye.then_some(Level::Left);
    }

    pub(crate) fn restart_timers(&mut self, now: Time) {
        self.silent_since = self.silent_since.max(now);
        self.isolation = self.isolation.map(|(level, _)| (level, now));
    }

    /// An observer that is itself cut off cannot tell an isolated peer from an API outage.
    pub(crate) fn judge_isolation(&mut self, now: Time, observer_reaches_api: bool) {
        let cut_off = self
            .report
            .is_some_and(|it| it.close_watch && !it.api_reachable && it.away_seconds == 0);
        self.isolation = match self.isolation {
            _ if !(cut_off && observer_reaches_api) => None,
            None => Some((Level::Isolated, now)),
            Some((_, since)) if now >= since + self.settings.evict_after() => {
                Some((Level::Evicted, since))
            }
            ongoing => ongoing,
        };
    }

    pub(crate) fn judge_silence(&mut self, now: Time) {
        let reached = self.silence_ahead().filter(|&(_, at)| now >= at).map(|(level, _)| level);
        self.silence = reached.max().or(self.silence);
    }

    /// Whether a probe is due; if so, it counts as sent.
    pub(crate) fn take_probe(&mut self, now: Time) -> bool {
        let due = self.next_probe().is_some_and(|at| now >= at);
        if due {
            self.last_probe = Some(now);
        }
        due
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let isolated = self.isolation.filter(|&(level, _)| level < Level::Evicted);
        let eviction = isolated.map(|(_, since)| since + self.settings.evict_after());
        self.silence_ahead().map(|(_, at)| at).chain(eviction).chain(self.next_probe()).min()
    }

    /// A peer that was never heard is no evidence: UDP may simply be blocked.
    pub(crate) fn suspicion(&self) -> Option<Suspicion> {
        let level = self.silence.max(self.isolation.map(|(level, _)| level))?;
        Some(Suspicion { incarnation: self.report?.incarnation, level })
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.report.is_some() && self.silence < Some(Level::Suspected)
    }

    pub(crate) fn report(&self) -> Option<Report> {
        self.report
    }

    fn closely_watched(&self) -> bool {
        self.report.is_some_and(|report| report.close_watch)
    }

    /// The levels that more silence would bring, and when.
    fn silence_ahead(&self) -> impl Iterator<Item = (Level, Time)> {
        let quiet = self.closely_watched().then_some((Level::Quiet, QUIET_AFTER));
        let (timeout, eviction) = (self.settings.timeout, self.settings.evict_after());
        (quiet.into_iter().chain([(Level::Suspected, timeout), (Level::Evicted, eviction)]))
            .filter(|&(level, _)| Some(level) > self.silence)
            .map(|(level, after)| (level, self.silent_since + after))
    }

    /// Probes run from a late beat, or from the start for a new peer, until eviction. After that,
    /// ordinary beats are enough to find a peer that comes back.
    fn next_probe(&self) -> Option<Time> {
        let urgent = self.closely_watched() && self.silence.is_none();
        let gap = self.settings.probe_interval(urgent);
        let patience = match self.report {
            Some(report) => self.settings.beat_interval(report.close_watch) + gap,
            None => Duration::ZERO,
        };
        let earliest = self.last_probe.map_or(Time::ZERO, |last| last + gap);
        (self.silence < Some(Level::Evicted)).then(|| earliest.max(self.silent_since + patience))
    }
}
