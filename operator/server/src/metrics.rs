//! The operator's metrics. None has a label for each node.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    exponential_buckets,
    proto::MetricFamily,
};
use refit_api::Liveness;
use refit_planner::{Action, Change, Content, Fleet, Object};
use refit_service::{prune_series, register};

pub(crate) struct Metrics {
    leader: IntGauge,
    epoch: IntGauge,
    tasks: IntCounterVec,
    task_duration: HistogramVec,
    breaker_stop: GaugeVec,
    state: FleetState,
}

/// Gauges that are redrawn whole, so that a deleted release leaves no series behind.
#[derive(Clone)]
struct FleetState {
    release_nodes: IntGaugeVec,
    phase: IntGaugeVec,
    step: IntGaugeVec,
    breaker: IntGaugeVec,
    nodes: IntGaugeVec,
    /// Keeps a scrape from seeing them half drawn.
    drawing: Arc<Mutex<()>>,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, help| register(registry, IntGauge::new(name, help));
        let counter = |name, help, labels| {
            register(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let duration = HistogramOpts::new(
            "refit_task_duration_seconds",
            "Time from a task's claim to its receipt.",
        )
        .buckets(exponential_buckets(0.025, 3.0, 10)?);
        let breaker_stop = Opts::new(
            "refit_breaker_stop_seconds",
            "How long dispatches went on after the news that last opened the release's breaker.",
        );
        Ok(Self {
            breaker_stop: register(registry, GaugeVec::new(breaker_stop, &["release"]))?,
            leader: gauge("refit_leader", "Whether this replica leads.")?,
            epoch: gauge("refit_leader_epoch", "The epoch of this replica's last term.")?,
            tasks: counter(
                "refit_tasks_total",
                "Tasks that have ended.",
                &["release", "operation", "result"],
            )?,
            task_duration: register(registry, HistogramVec::new(duration, &["operation"]))?,
            state: register(registry, FleetState::new())?,
        })
    }

    pub(crate) fn step_up(&self, epoch: u64) {
        self.leader.set(1);
        self.epoch.set(epoch.cast_signed());
    }

    pub(crate) fn step_down(&self) {
        self.leader.set(0);
        self.tasks.reset();
        self.breaker_stop.reset();
        self.state.draw(None);
    }

    pub(crate) fn show(&self, fleet: &Fleet) {
        self.state.draw(Some(fleet));
        let exists = |release: &str| fleet.releases.contains_key(release);
        prune_series(&self.tasks, "release", exists);
        prune_series(&self.breaker_stop, "release", exists);
    }

    /// For each breaker that `actions` open, records `overrun`: how long dispatches went on after
    /// the bad news.
    pub(crate) fn time_breakers(&self, fleet: &Fleet, actions: &[Action], overrun: Duration) {
        for action in actions {
            if let Action::WriteStatus { release, status, .. } = action
                && status.breaker.is_open()
                && !fleet.releases[release].status.breaker.is_open()
            {
                self.breaker_stop.with_label_values(&[&**release]).set(overrun.as_secs_f64());
            }
        }
    }

    /// Counts a task at the moment when it is seen to end.
    pub(crate) fn count(&self, before: &Fleet, change: &Change) {
        let Content::Object(Object::Task(task)) = &change.content else { return };
        let was_open = before.tasks.get(&task.id()).is_some_and(|old| !old.phase().is_final());
        if !was_open || !task.phase().is_final() {
            return;
        }
        let (operation, result) = (task.spec.operation.to_string(), task.phase().to_string());
        self.tasks
            .with_label_values(&[
                task.spec.plugin.as_deref().unwrap_or_default(),
                &operation,
                &result,
            ])
            .inc();
        let finished_at = task.finished_at();
        if let Some((claimed, finished)) = task.claimed_at().zip(finished_at) {
            let seconds = finished.duration_since(claimed).as_secs_f64().max(0.0);
            self.task_duration.with_label_values(&[operation]).observe(seconds);
        }
    }
}

impl FleetState {
    fn new() -> prometheus::Result<Self> {
        let gauge = |name, help, labels| IntGaugeVec::new(Opts::new(name, help), labels);
        Ok(Self {
            release_nodes: gauge(
                "refit_release_nodes",
                "A release's nodes.",
                &["release", "state"],
            )?,
            phase: gauge(
                "refit_release_phase",
                "1 for the release's phase.",
                &["release", "phase"],
            )?,
            step: gauge("refit_release_step", "The release's current step, from 1.", &["release"])?,
            breaker: gauge(
                "refit_breaker_open",
                "Whether the release's breaker is open.",
                &["release"],
            )?,
            nodes: gauge("refit_nodes", "Registered nodes.", &["liveness"])?,
            drawing: Arc::default(),
        })
    }

    fn all(&self) -> [&IntGaugeVec; 5] {
        [&self.release_nodes, &self.phase, &self.step, &self.breaker, &self.nodes]
    }

    fn draw(&self, fleet: Option<&Fleet>) {
        let _drawing = self.drawing.lock();
        self.all().into_iter().for_each(IntGaugeVec::reset);
        let Some(fleet) = fleet else { return };

        for (name, release) in &fleet.releases {
            let (name, status, nodes) = (&**name, &release.status, release.status.nodes);
            for (state, count) in [
                ("targeted", nodes.targeted),
                ("updated", nodes.updated),
                ("in_flight", nodes.in_flight),
                ("queued", nodes.queued),
                ("failed", nodes.failed),
                ("unsupported", nodes.unsupported),
            ] {
                self.release_nodes.with_label_values(&[name, state]).set(count.into());
            }
            if let Some(phase) = status.phase {
                self.phase.with_label_values(&[name, &phase.to_string()]).set(1);
            }
            self.step.with_label_values(&[name]).set(status.step.unwrap_or(0).into());
            self.breaker.with_label_values(&[name]).set(status.breaker.is_open().into());
        }
        for liveness in [Liveness::Online, Liveness::Suspect, Liveness::Offline, Liveness::Left] {
            let statuses = fleet
                .node_capabilities
                .values()
                .filter_map(|capability| capability.status.as_ref());
            let count = statuses.filter(|status| status.liveness == Some(liveness)).count();
            self.nodes.with_label_values(&[liveness.to_string()]).set(count as i64);
        }
    }
}

impl Collector for FleetState {
    fn desc(&self) -> Vec<&Desc> {
        self.all().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _drawing = self.drawing.lock();
        self.all().into_iter().flat_map(Collector::collect).collect()
    }
}
