//! Keeps one service running.

use std::time::Duration;

use refit_api::Reason;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::unit::Unit;
use crate::{
    Failure,
    process::{Command, Tail},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A service's name, and its output if it has started or the cause if it is down.
pub(super) type ServiceEvent = (String, Result<Tail, Failure>);

pub(super) struct Service {
    pub(super) name: String,
    /// What its lines are logged under.
    pub(super) source: String,
    pub(super) command: Command,
    /// With none, it is a child of the sidecar.
    pub(super) unit: Option<Unit>,
}

impl Service {
    /// Returns once `stop` has fired and a child is gone. A unit runs on.
    pub(super) async fn supervise(
        self,
        events: mpsc::UnboundedSender<ServiceEvent>,
        stop: CancellationToken,
    ) {
        let tell = |what| drop(events.send((self.name.clone(), what)));
        if let Some(unit) = &self.unit {
            stop.run_until_cancelled(unit.watch(&self.name, &self.command, tell)).await;
            return;
        }
        let mut pause = Duration::ZERO;
        while !stop.is_cancelled() {
            let started = Instant::now();
            let start = self.command.start(Some(self.source.clone()));
            let (reason, cause) = match stop.run_until_cancelled(start).await {
                None => return,
                Some(Err(failure)) => (failure.reason, failure.to_string()),
                Some(Ok(mut process)) => {
                    tell(Ok(process.tail.clone()));
                    match stop.run_until_cancelled(process.ended()).await {
                        Some(status) => (Reason::Unhealthy, process.how_it_ended(status).await),
                        None => return process.stop().await,
                    }
                }
            };
            pause = next_pause(pause, started.elapsed());
            tracing::warn!(source = self.source, cause, ?pause, "a service is down");
            tell(Err(Failure::new(reason, format!("service {} {cause}", self.name))));
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }
}

/// Doubles with each short life, and starts over after a long one.
fn next_pause(last: Duration, lived: Duration) -> Duration {
    if lived >= LONGEST_PAUSE { FIRST_PAUSE } else { (last * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_slow_down_to_a_limit_and_a_long_life_is_forgiven() {
        let after_short_life = |pause: &Duration| Some(next_pause(*pause, Duration::from_secs(20)));
        let pauses = std::iter::successors(Some(Duration::ZERO), after_short_life).skip(1);
        let seconds: Vec<_> = pauses.take(9).map(|pause| pause.as_secs_f32()).collect();
        assert_eq!(seconds, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
        assert_eq!(next_pause(LONGEST_PAUSE, Duration::from_secs(60)), FIRST_PAUSE);
    }
}
