//! The metrics of plugins and tasks.

use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec, Registry, histogram_opts, opts};
use refit_api::Health;
use refit_service::{prune_series, register};
use refit_tasks::{Answer, OnHost};

pub(crate) struct Metrics {
    healthy: IntGaugeVec,
    tasks: IntCounterVec,
    durations: HistogramVec,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let healthy = opts!(
            "refit_plugin_healthy",
            "Whether the plugin is healthy on this node. Absent until its checks have answered."
        );
        let tasks = opts!("refit_sidecar_tasks_total", "Tasks that this node has answered.");
        let durations = histogram_opts!(
            "refit_sidecar_task_duration_seconds",
            "Time from seeing a dispatch until the receipt is stored.",
            vec![0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0]
        );
        let task_labels = ["plugin", "operation", "result"];
        Ok(Self {
            healthy: register(registry, IntGaugeVec::new(healthy, &["plugin", "version"]))?,
            tasks: register(registry, IntCounterVec::new(tasks, &task_labels))?,
            durations: register(registry, HistogramVec::new(durations, &["operation"]))?,
        })
    }

    pub(crate) fn show_plugins(&self, host: &OnHost) {
        self.healthy.reset();
        prune_series(&self.tasks, "plugin", |plugin| host.contains_key(plugin));
        for (name, installed) in host.iter().filter(|(_, it)| it.health != Health::Unknown) {
            let series = self.healthy.with_label_values(&[&**name, &installed.revision.version]);
            series.set((installed.health == Health::Healthy).into());
        }
    }

    /// Only a plugin that the host has gets series of its own, since nothing would remove others.
    pub(crate) fn count_task(&self, answer: &Answer, is_installed: bool, took: Duration) {
        let (operation, result) = (answer.operation.to_string(), answer.status.phase.to_string());
        let result = if answer.is_duplicate() { "Duplicate" } else { &result };
        let plugin = answer.plugin.as_deref().filter(|_| is_installed).unwrap_or_default();
        self.tasks.with_label_values(&[plugin, &operation, result]).inc();
        self.durations.with_label_values(&[operation]).observe(took.as_secs_f64());
    }
}
