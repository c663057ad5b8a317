//! Runs one revision's services and checks, and reports its health.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use refit_api::{Health, HealthRules, PluginName, Reason};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Installed, Lapse, MonitorSpec, Statuses,
    check::{Check, miss},
    service::ServiceEvent,
    unit::Unit,
    verdict::{HealthTracker, Observation},
};
use crate::{Failure, process::Tail, site::joined};

/// How long one check may take.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Gets a verdict on fresh evidence, or is dropped if the monitor stops first.
type Asker = oneshot::Sender<Result<(), Failure>>;
pub(crate) type Verdict = oneshot::Receiver<Result<(), Failure>>;

/// Dropping it stops the children, without waiting for them.
pub(crate) struct Monitor {
    status: Arc<Mutex<MonitorStatus>>,
    askers: mpsc::UnboundedSender<Asker>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

struct MonitorStatus {
    plugin: PluginName,
    installed: Installed,
    /// `None` while the revision is on trial, which nobody else is to see.
    shown_in: Option<Arc<Statuses>>,
}

impl MonitorStatus {
    fn announce(&self) {
        if let Some(shown_in) = &self.shown_in {
            shown_in.show(&self.plugin, Some(self.installed.clone()));
        }
    }
}

impl Monitor {
    /// Also gives the first verdict.
    pub(crate) fn start(spec: MonitorSpec, installed: Installed) -> (Self, Verdict) {
        let MonitorSpec { plugin, services, checks, rules } = spec;
        let (first_asker, first_verdict) = oneshot::channel();
        let tracker = HealthTracker::new(&rules, installed.health);
        let status = Arc::new(Mutex::new(MonitorStatus { plugin, installed, shown_in: None }));
        let observer = Observer {
            outputs: services.iter().map(|service| (service.name.clone(), None)).collect(),
            units: services.iter().filter_map(|service| service.unit.clone()).collect(),
            checks,
            rules,
            tracker,
            status: status.clone(),
            askers: vec![first_asker],
            last_failure: None,
        };
        let stop = CancellationToken::new();
        let (askers, questions) = mpsc::unbounded_channel();
        let (tell, events) = mpsc::unbounded_channel();
        let services =
            join_all(services.into_iter().map(|s| s.supervise(tell.clone(), stop.clone())));
        let observing = stop.clone().run_until_cancelled_owned(observer.run(events, questions));
        let task = tokio::spawn(async { drop(tokio::join!(observing, services)) });
        (Self { status, askers, stop: stop.drop_guard(), task }, first_verdict)
    }

    /// Shows the plugin in `statuses` from now on.
    pub(crate) fn publish(&self, statuses: &Arc<Statuses>) {
        let mut status = self.status.lock();
        status.shown_in = Some(statuses.clone());
        status.announce();
    }

    /// Forgets the last loss of health, if the plugin is healthy again.
    pub(crate) fn forget_lapse(&self) {
        let mut status = self.status.lock();
        if status.installed.health == Health::Healthy {
            status.installed.lapse = None;
            status.announce();
        }
    }

    pub(crate) fn ask(&self) -> Verdict {
        let (asker, verdict) = oneshot::channel();
        // If the monitor has stopped, the verdict says so.
        let _ = self.askers.send(asker);
        verdict
    }

    /// The plugin's health stays as it was last shown.
    pub(crate) async fn stop(self) {
        self.status.lock().shown_in = None;
        drop(self.stop);
        joined(self.task).await;
    }
}

struct Observer {
    /// Each service, with its output while it runs.
    outputs: BTreeMap<String, Option<Tail>>,
    /// The services that systemd runs. Their output has to be fetched from it.
    units: Vec<Unit>,
    checks: Vec<Check>,
    rules: HealthRules,
    tracker: HealthTracker,
    status: Arc<Mutex<MonitorStatus>>,
    askers: Vec<Asker>,
    last_failure: Option<Failure>,
}

impl Observer {
    async fn run(
        mut self,
        mut events: mpsc::UnboundedReceiver<ServiceEvent>,
        mut questions: mpsc::UnboundedReceiver<Asker>,
    ) {
        let start = Instant::now();
        let mut due = Duration::ZERO;
        loop {
            // An event or a question restarts the round of checks, so that the verdict is newer
            // than it.
            let (observation, mut failure) = tokio::select! {
                biased;
                Some((service, state)) = events.recv() => {
                    self.outputs.insert(service, state.as_ref().ok().cloned());
                    let Err(failure) = state else {
                        due = Duration::ZERO;
                        continue;
                    };
                    (Observation::ServiceEnded, Some(failure))
                }
                Some(asker) = questions.recv() => {
                    self.askers.push(asker);
                    due = Duration::ZERO;
                    continue;
                }
                result = self.round(start + due) => match result {
                    Ok(()) => (Observation::Passed, None),
                    // A denial is permanent, so fail at once.
                    Err(denial) if denial.reason == Reason::Denied => (Observation::ServiceEnded, Some(denial)),
                    Err(cause) => (Observation::Missed, Some(self.explain(cause))),
                },
            };
            let was_unhealthy = self.tracker.health() == Health::Unhealthy;
            self.tracker.observe(start.elapsed(), observation);
            // Fetching a unit's output takes processes, so only the miss that counts gets it.
            let counts = !was_unhealthy && self.tracker.health() == Health::Unhealthy;
            if let Some(failure) =
                failure.as_mut().filter(|_| counts && observation == Observation::Missed)
            {
                for unit in &self.units {
                    let message = format!("{failure}; see unit {}", unit.name);
                    failure.message = unit.with_output(&message).await.into();
                }
            }
            self.last_failure = failure.or(self.last_failure.take());
            self.report();
            due = self.tracker.next_check(start.elapsed(), !self.askers.is_empty());
        }
    }

    async fn round(&self, due: Instant) -> Result<(), Failure> {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        if let Some((name, _)) = self.outputs.iter().find(|(_, output)| output.is_none()) {
            return Err(miss(format!("service {name} is not running")));
        }
        let time_limit = TIMEOUT.min(self.rules.timeout.duration());
        try_join_all(self.checks.iter().map(|check| check.run(time_limit))).await.map(drop)
    }

    /// Adds the services' output, which often says why a check failed.
    fn explain(&self, cause: Failure) -> Failure {
        let mut message = match self.tracker.health() {
            Health::Unknown => format!("not healthy within {}: {cause}", self.rules.timeout),
            _ => cause.to_string(),
        };
        for (name, output) in &self.outputs {
            if let Some(output) = output.as_ref().filter(|_| self.units.is_empty()) {
                message = output.after(&format!("{message}; service {name} is running"));
            }
        }
        Failure::new(Reason::Unhealthy, message)
    }

    fn report(&mut self) {
        let health = self.tracker.health();
        let failure = self.last_failure.clone().unwrap_or_else(|| {
            Failure::new(Reason::Unhealthy, "it has not stayed healthy for long enough yet")
        });
        let mut status = self.status.lock();
        if status.installed.health != health {
            tracing::info!(plugin = %status.plugin, %health, "health changed");
            status.installed.health = health;
            if health == Health::Unhealthy {
                status.installed.lapse = Some(Lapse::new(failure.message.clone()));
            }
            status.announce();
        }
        if self.tracker.is_sure() {
            let verdict = if health == Health::Healthy { Ok(()) } else { Err(failure) };
            self.askers.drain(..).for_each(|asker| drop(asker.send(verdict.clone())));
        }
    }
}
