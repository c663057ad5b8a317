//! The part of an activation that can end the sidecar: restarts and the reboot. Each happens once,
//! however often this is run.

use std::time::Duration;

use refit_api::Reason;
use tokio::time::sleep;

use super::{Activation, mark::Before};
use crate::{
    Failure,
    record::Record,
    systemd::{Boot, unit},
};

/// Time for the sidecar to tell its peers.
const REBOOT_NOTICE: Duration = Duration::from_secs(2);
const REBOOT_TIMEOUT: Duration = Duration::from_mins(10);

fn start_failed(cause: String) -> Failure {
    Failure::new(Reason::StartFailed, cause)
}

impl Activation {
    /// Stops the units that `from` has and `to` has not.
    pub(super) async fn retire(
        &self,
        from: Option<&Record>,
        to: Option<&Record>,
    ) -> Result<(), Failure> {
        let (mut units, kept) = (self.units(from), self.units(to));
        units.retain(|unit| !kept.contains(unit));
        self.systemd().stop(&units).await.map_err(start_failed)?;
        self.forget_output(&units);
        Ok(())
    }

    /// Has systemd read the units that changed, if any is about to be started or was stopped.
    pub(super) async fn reload(&self) -> Result<(), Failure> {
        if !(self.involves_systemd()
            && self.journal.footprints().any(|it| it.path.contains("/systemd/")))
        {
            return Ok(());
        }
        self.systemd().reload().await.map_err(start_failed)
    }

    /// A unit that is stopped stays so, unless the revision needs it.
    pub(super) async fn others_to_restart(&self) -> Result<Vec<String>, Failure> {
        let (new, mut due) = (self.record(), Vec::new());
        for unit in &self.journal.effects.restart {
            let status = self.systemd().status(unit).await.map_err(start_failed)?;
            if !status.exists() && new.is_some_and(|new| new.content.restart.contains(unit)) {
                return Err(start_failed(format!(
                    "the host has no unit {unit}; correct its name in restart"
                )));
            }
            if !status.is_idle() || new.is_some_and(|new| self.needs(new, unit, status.file())) {
                due.push(unit.clone());
            }
        }
        Ok(due)
    }

    /// Whether the revision brings the unit's file, or checks that the unit is active.
    fn needs(&self, record: &Record, unit: &str, file: &str) -> bool {
        let mut checked = record.content.health.checks.iter().filter_map(|it| it.unit.as_ref());
        checked.any(|checked| checked.name == unit)
            || self.site.root.resolve(file).is_ok_and(|file| record.holdings.files.holds(&file))
    }

    /// Notes what runs now.
    pub(super) async fn observe(&self, units: Vec<String>) -> Result<Before, Failure> {
        let mut before = Before { boot: self.site.boot_id()?, ..Before::default() };
        for unit in units {
            let status = self.systemd().status(&unit).await.map_err(start_failed)?;
            before.units.insert(unit, status.invocation().into());
        }
        Ok(before)
    }

    /// Starts and restarts the units for `record`, whose files are in place. If a reboot is still
    /// due, it returns only if that fails.
    pub(super) async fn bring_up(
        &self,
        record: Option<&Record>,
        before: &Before,
        reboots: bool,
    ) -> Result<(), Failure> {
        if reboots && before.boot == self.site.boot_id()? {
            return Err(self.reboot().await);
        }
        let (systemd, own) = (self.systemd(), self.units(record));
        let (mut own_due, mut others_due, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for (unit, invocation) in &before.units {
            let status = systemd.status(unit).await.map_err(start_failed)?;
            let list = match unit {
                _ if status.invocation() != invocation && !status.has_failed() => continue,
                _ if own.contains(unit) => &mut own_due,
                _ if status.exists() => &mut others_due,
                // Its file has left with the revision that brought it.
                _ => &mut gone,
            };
            list.push(unit.clone());
        }
        systemd.stop(&gone).await.map_err(start_failed)?;
        self.forget_output(&own_due);
        for unit in own_due.iter().filter(|_| !self.site.has_journal()) {
            // Create the log file here, since systemd would make it readable by all.
            let root = &self.site.root;
            let _left_to_systemd =
                root.resolve(&unit::log_path(unit)).and_then(|it| root.create(&it));
        }
        let own_rest: Vec<_> = own.iter().filter(|unit| !own_due.contains(unit)).cloned().collect();
        for (verb, units) in [("restart", &own_due), ("start", &own_rest)] {
            // The health monitor reports this failure, with more detail.
            if let Err(cause) = systemd.order(verb, units).await {
                tracing::warn!(plugin = %self.plugin, cause, "a service did not start");
            }
        }
        // Go on after a failure, since an undo must restart every unit.
        let mut result = Ok(());
        for unit in self.journal.effects.restart.iter().filter(|unit| others_due.contains(unit)) {
            result = result.and(self.restart_other(unit).await);
        }
        result
    }

    async fn restart_other(&self, unit: &str) -> Result<(), Failure> {
        let systemd = self.systemd();
        // A unit that kept crashing under a bad revision has hit its start limit.
        let _nothing_to_reset = systemd.order("reset-failed", &[unit]).await;
        let Err(mut cause) = systemd.order("restart", &[unit]).await else { return Ok(()) };
        if let Some(status) = systemd.status(unit).await.ok().filter(|it| !it.is_active()) {
            let message = format!("unit {unit} did not restart: it {}", status.describe());
            cause = systemd.with_output(unit, &message).await;
        }
        Err(start_failed(cause))
    }

    /// Returns only if the host stays up.
    async fn reboot(&self) -> Failure {
        tracing::info!(plugin = %self.plugin, "rebooting the host");
        let _announced = Announcement::make(self);
        sleep(REBOOT_NOTICE).await;
        // An undo forces the reboot if this boot is stuck, since a clean shutdown may get stuck
        // too.
        let by_force = !self.can_resume() && self.systemd().boot().await != Boot::Finished;
        // The shutdown may kill systemctl itself, so an error does not prove that the reboot
        // failed.
        let refusal = self.systemd().reboot(by_force).await.err();
        sleep(if refusal.is_some() { REBOOT_TIMEOUT / 10 } else { REBOOT_TIMEOUT }).await;
        start_failed(refusal.unwrap_or_else(|| "the host was told to reboot, and did not".into()))
    }

    /// Deletes the units' log files, so that no message quotes an earlier run and a removal leaves
    /// nothing.
    fn forget_output(&self, units: &[String]) {
        let root = &self.site.root;
        for unit in units {
            let _harmless =
                root.resolve(&unit::log_path(unit)).and_then(|it| root.remove_file(&it));
        }
    }
}

/// Keeps `Site::rebooting` true until it is dropped.
struct Announcement<'a>(&'a Activation);

impl<'a> Announcement<'a> {
    fn make(activation: &'a Activation) -> Self {
        activation.site.rebooting.send_replace(true);
        Self(activation)
    }
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.0.site.rebooting.send_replace(false);
    }
}
