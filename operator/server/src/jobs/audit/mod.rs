//! Sends the audit trail to the log and the webhook, and tells the planner which tasks are in it.

mod cursor;
mod cursor_store;
mod earlier;
mod fact;
mod record;
#[cfg(test)]
mod tests;
mod trail;
mod webhook;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use kube::{Api, api::ObjectMeta};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};
use refit_api::SyncTask;
use refit_planner::{Event, Fleet, Plan, Report};
use refit_service::{ApiClock, Connection, backoff, register};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use self::{
    cursor::Progress,
    cursor_store::CursorStore,
    earlier::EarlierTasks,
    record::{Body, Record},
    trail::Trail,
    webhook::Webhook,
};
use super::Reporter;
use crate::{events::Recorder, lease::Fence, options::Options};

/// How long progress waits before the cursor is written. A crash repeats the records of about that
/// long.
const CURSOR_DELAY: Duration = Duration::from_secs(10);
const SECURITY_REASONS: [&str; 4] = ["BadHash", "BadNonce", "BadSignature", "DigestMismatch"];

/// The part of auditing that lasts as long as the process.
#[derive(Clone)]
pub(crate) struct Audit {
    webhook: Option<Webhook>,
    /// Where the last [`Auditor`] stopped, so that a broken watch repeats nothing.
    handover: Arc<Mutex<Option<Progress>>>,
    records: IntCounterVec,
    security_events: IntCounterVec,
    backlog: IntGauge,
    failures: IntCounter,
}

impl Audit {
    pub(crate) fn new(webhook: Option<&str>, registry: &Registry) -> anyhow::Result<Self> {
        let counter = |name, help, label| {
            register(registry, IntCounterVec::new(Opts::new(name, help), &[label]))
        };
        let security_events =
            counter("refit_security_events_total", "Signs of tampering.", "reason")?;
        // Present from the start, so that the first one shows as an increase.
        for reason in SECURITY_REASONS {
            security_events.with_label_values(&[reason]);
        }
        let backlog =
            IntGauge::new("refit_audit_backlog", "Records that the webhook has yet to take.");
        let failures =
            IntCounter::new("refit_audit_webhook_failures_total", "Posts that were not taken.");
        Ok(Self {
            webhook: webhook.filter(|url| !url.is_empty()).map(Webhook::new).transpose()?,
            handover: Arc::default(),
            records: counter("refit_audit_records_total", "Audit records logged.", "kind")?,
            security_events,
            backlog: register(registry, backlog)?,
            failures: register(registry, failures)?,
        })
    }
}

pub(super) struct Auditor {
    shared: Arc<Shared>,
    recorder: Recorder,
    clock: ApiClock,
    _job: AbortOnDropHandle<()>,
}

struct Shared {
    audit: Audit,
    fence: Fence,
    reporter: Reporter,
    /// Set once the cursor and the earlier tasks have been read.
    trail: OnceLock<Mutex<Trail>>,
    earlier: Mutex<EarlierTasks>,
    queued: Notify,
    moved: Notify,
    urgent: Notify,
}

impl Auditor {
    pub(super) fn new(
        audit: &Audit,
        connection: &Connection,
        options: &Options,
        fence: &Fence,
        reporter: &Reporter,
    ) -> Self {
        let shared = Arc::new(Shared {
            audit: audit.clone(),
            fence: fence.clone(),
            reporter: reporter.clone(),
            trail: OnceLock::new(),
            earlier: Mutex::default(),
            queued: Notify::new(),
            moved: Notify::new(),
            urgent: Notify::new(),
        });
        let cursor_store =
            CursorStore(Api::namespaced(connection.client.clone(), &options.namespace));
        let job = shared.clone().run(cursor_store, Api::all(connection.client.clone()));
        Self {
            _job: AbortOnDropHandle::new(tokio::spawn(job)),
            shared,
            recorder: Recorder::new(connection, &options.identity),
            clock: connection.clock.clone(),
        }
    }

    pub(super) fn follow(&self, fleet: &Fleet, plan: &Plan) {
        let Shared { audit, fence, reporter, trail, earlier, queued, moved, urgent } =
            &*self.shared;
        let Some(trail) = trail.get().filter(|_| fence.is_open()) else { return };
        // Held until the records are logged, so that no cursor covers one that is not.
        let mut trail = trail.lock();
        let now = self.clock.now();
        let review = trail.review(|| fact::all(fleet, plan), fleet.deleted_tasks(), now);
        review.to_log.iter().for_each(|record| self.publish(record, fleet, now));
        audit.backlog.set(review.backlog as i64);
        if review.backlog > 0 {
            queued.notify_one();
        }
        if review.has_moved {
            moved.notify_one();
        }
        if review.is_urgent {
            urgent.notify_one();
        }
        if review.has_more || !review.audited.is_empty() {
            reporter.send(Report::Audited(review.audited)).ok();
        }
        if !review.has_more
            && let Some(portion) = earlier.lock().next_portion()
        {
            reporter.send(Report::EarlierTasks(portion)).ok();
        }
    }

    fn publish(&self, record: &Record, fleet: &Fleet, now: Timestamp) {
        // This bypasses `tracing`, which cannot nest JSON, and whose level must not silence the
        // trail.
        println!(
            "{}",
            json!({"timestamp": now, "level": "INFO", "message": "audit", "audit": record})
        );
        self.shared.audit.records.with_label_values(&[&record.kind]).inc();
        if let Body::Security { node, reason, message, .. } = &record.body {
            self.shared.audit.security_events.with_label_values(&[reason]).inc();
            let uid = fleet.node_capabilities.get(node).and_then(|it| it.metadata.uid.clone());
            let node = ObjectMeta { name: Some(node.to_string()), uid, ..ObjectMeta::default() };
            let event = Event { warning: true, reason: reason.clone(), note: message.clone() };
            self.recorder.record_on_node(&node, event);
        }
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        let Shared { audit, trail, .. } = &*self.shared;
        audit.backlog.set(0);
        if let Some(progress) = trail.get().and_then(|trail| trail.lock().progress()) {
            *audit.handover.lock() = Some(progress);
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, cursor_store: CursorStore, tasks: Api<SyncTask>) {
        let (stored, (earlier, marks)) =
            tokio::join!(cursor_store.load(), EarlierTasks::list(&tasks));
        *self.earlier.lock() = earlier;
        let handed_over = self.audit.handover.lock().clone();
        if handed_over.is_some() {
            self.moved.notify_one();
        }
        let inherited = stored.iter().cloned().chain(handed_over).collect();
        let trail = Trail::new(self.audit.webhook.is_some(), inherited, marks);
        let trail = self.trail.get_or_init(|| Mutex::new(trail));
        self.ask_for_review();
        tokio::join!(self.deliver(trail), self.keep_cursor(trail, &cursor_store, stored));
    }

    /// Any report is followed by a plan, and any plan by a review.
    fn ask_for_review(&self) {
        self.reporter.send(Report::Audited(Vec::new())).ok();
    }

    async fn deliver(&self, trail: &Mutex<Trail>) {
        let Some(webhook) = &self.audit.webhook else { return };
        let mut delays = backoff();
        loop {
            let (records, facts) = trail.lock().batch();
            if records.is_empty() || !self.fence.is_open() {
                self.queued.notified().await;
            } else if let Err(error) = webhook.post(&records).await {
                self.audit.failures.inc();
                warn!(error = format!("{error:#}"), "the audit webhook took no records");
                sleep(delays.next().unwrap_or_default()).await;
            } else {
                delays = backoff();
                trail.lock().delivered(facts);
                self.moved.notify_one();
                self.ask_for_review();
            }
        }
    }

    async fn keep_cursor(
        &self,
        trail: &Mutex<Trail>,
        cursor_store: &CursorStore,
        mut stored: Option<Progress>,
    ) {
        loop {
            self.moved.notified().await;
            let _urgent_or_due = timeout(CURSOR_DELAY, self.urgent.notified()).await;
            let news = trail.lock().progress().filter(|it| Some(it) != stored.as_ref());
            let Some(progress) = news.filter(|_| self.fence.is_open()) else { continue };
            match cursor_store.store(&progress).await {
                Ok(()) => stored = Some(progress),
                Err(error) => {
                    warn!(%error, "cannot store the audit cursor");
                    self.moved.notify_one();
                }
            }
        }
    }
}
