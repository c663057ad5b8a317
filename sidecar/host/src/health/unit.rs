//! Health as systemd sees it: of the plugin's own units, and of other people's.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use refit_api::Reason;
use rustix::process::{Pid, test_kill_process};
use tokio::time::sleep;

use crate::{
    Failure,
    process::{Command, Tail},
    site::Site,
    systemd::{Status, Systemd, unit},
};

/// Well within a unit's `RestartSec`, so that its exit status can still be read.
const POLL: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A log file is emptied when it passes this size.
const LOG_BYTES: i64 = 8 << 20;

#[derive(Clone)]
pub(super) struct Unit {
    systemd: Systemd,
    pub(super) name: String,
}

impl Unit {
    pub(super) fn new(site: &Arc<Site>, name: &str) -> Self {
        Self { systemd: Systemd(site.clone()), name: name.into() }
    }

    /// Tells when the service is up and when it is down. Keeping it running is systemd's job.
    pub(super) async fn watch(
        &self,
        service: &str,
        command: &Command,
        tell: impl Fn(Result<Tail, Failure>),
    ) {
        let (mut was_up, mut pause) = (false, Duration::ZERO);
        loop {
            let status = self.systemd.status(&self.name).await;
            if let Ok(status) = &status {
                if std::mem::take(&mut was_up) || status.has_failed() {
                    tell(Err(self.diagnose(service, command, status).await));
                }
                if let Some(pid) = status.main_process().filter(|_| status.is_active()) {
                    tell(Ok(Tail::default()));
                    self.wait_for_exit(pid).await;
                    (was_up, pause) = (true, Duration::ZERO);
                }
            }
            pause = (pause * 2).clamp(POLL / 5, LONGEST_PAUSE);
            sleep(pause).await;
        }
    }

    /// Polls with signal 0, which is cheap, whereas asking systemd starts two processes. Also keeps
    /// the log file within its limit.
    async fn wait_for_exit(&self, pid: i32) {
        let root = &self.systemd.0.root;
        let log = root.resolve(&unit::log_path(&self.name)).unwrap_or_default();
        while Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid).is_ok()) {
            if matches!(root.stat(&log), Ok(Some(stat)) if stat.st_size > LOG_BYTES) {
                let _tried_again_soon = root.overwrite(&log);
            }
            sleep(POLL).await;
        }
    }

    async fn diagnose(&self, service: &str, command: &Command, status: &Status) -> Failure {
        if status.could_not_execute() {
            return command.explain_refusal().about(&format!("service {service}"));
        }
        let description =
            if status.is_active() { "was restarted".into() } else { status.describe() };
        let message = format!("service {service} {description}");
        Failure::new(Reason::Unhealthy, self.with_output(&message).await)
    }

    pub(super) async fn with_output(&self, message: &str) -> String {
        self.systemd.with_output(&self.name, message).await
    }
}

/// Passes while a unit is active and has not restarted since the last check, because a unit that
/// keeps crashing is active much of the time. A restart by this sidecar, for another plugin, is no
/// crash.
pub(super) struct UnitCheck {
    pub(super) unit: Unit,
    expectation: Expectation,
    /// The invocation in which it was last seen active, and how many jobs the sidecar had given it
    /// by then.
    invocation: Mutex<Option<(String, u64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expectation {
    Active,
    /// A restart skips a stopped unit, so it may be stopped until it has been seen active once.
    StaysActive,
    /// The same after a removal, which may have taken the unit's file along.
    StaysActiveOrGoes,
    /// It may do its job and end. If someone stops it, that is drift.
    DoesNotFail,
}

impl UnitCheck {
    pub(super) fn new(unit: Unit, expectation: Expectation) -> Self {
        Self { unit, expectation, invocation: Mutex::default() }
    }

    pub(super) async fn run(&self) -> Result<(), String> {
        let status = self.unit.systemd.status(&self.unit.name).await?;
        let jobs = self.unit.systemd.job_count(&self.unit.name);
        let last = self.invocation.lock().clone();
        if status.is_active() {
            *self.invocation.lock() = Some((status.invocation().into(), jobs));
        }
        let cause = match last {
            None if self.expectation != Expectation::Active && status.is_idle() => return Ok(()),
            _ if self.expectation == Expectation::DoesNotFail && status.is_idle() => return Ok(()),
            _ if self.expectation == Expectation::StaysActiveOrGoes && !status.exists() => {
                return Ok(());
            }
            _ if !status.is_active() => format!("it {}", status.describe()),
            Some(last) if last.0 != status.invocation() && last.1 == jobs => {
                "it has started anew".into()
            }
            _ => return Ok(()),
        };
        Err(self.unit.with_output(&cause).await)
    }
}
