//! What a boot does with a change that is not committed. A change that asked for a reboot gets one
//! trial boot, and is undone at the next. Any other change is undone at once.

use std::io::{self, Write};

use refit_api::Reason;

use super::{
    Activation,
    mark::{Before, Mark},
};
use crate::{Failure, resource::BootStage, site::blocking, transaction};

const PANIC_DELAY: &str = "/proc/sys/kernel/panic";
/// The value that the kubelet sets later, and that it requires with `protectKernelDefaults`.
const SECONDS_AFTER_PANIC: &[u8] = b"10";

impl Activation {
    /// Runs at each stage of a boot before the services. It must start none, since they all wait
    /// for it, so [`Self::settle_undo`] is left to the sidecar or the timer.
    pub(crate) async fn on_boot(&self, stage: BootStage) -> io::Result<()> {
        let now = Before { boot: self.site.boot_id()?, ..Before::default() };
        let mut tried = self.read(Mark::Tried)?.map(|it| it.boot);
        let message = match self.read(Mark::Started)? {
            Some(started) if started.boot == now.boot => return Ok(()),
            Some(started) if tried.is_none() && self.journal.has_missed_its_trial(&self.site) => {
                tried = Some(started.boot.clone());
                self.mark(Mark::Tried, started)?;
                "the node went down in its trial boot, or GRUB skipped that entry, and it is back on \
                 the old kernel arguments"
            }
            Some(_) if self.reboots() && tried.is_none() => return self.begin_trial(now),
            Some(_) if tried.as_ref() == Some(&now.boot) => return Ok(()),
            None if self.read(Mark::Undone)?.is_some() => return Ok(()),
            _ if tried.is_some() => {
                "the node went down in its trial boot, and undid the change at the next"
            }
            _ => "the node went down in the change, and undid it at its next boot",
        };
        eprintln!("{}: {message}", self.plugin);
        self.save_outcome(Err(Failure::new(Reason::Unhealthy, message)));
        self.condemn()?;
        if stage == BootStage::Mounted {
            self.warn(self.retire(self.record(), self.old.as_deref()).await);
        }
        let this = self.clone();
        blocking(move || this.journal.undo_at(stage, &this.site, &this.plugin)).await?;

        // systemd planned this boot from the files of the change, so it takes one more boot to be
        // rid of them.
        let is_tainted = tried.is_some() && self.journal.has_step_undone_from(BootStage::Early);
        if is_tainted && self.read(Mark::Rebooted)?.is_none() {
            self.mark(Mark::Rebooted, now)?;
            return self.systemd().reboot(true).await.map_err(io::Error::other);
        }
        if stage == BootStage::Mounted {
            self.warn(self.reload().await);
            self.spare_another_reboot()?;
        }
        Ok(())
    }

    pub(crate) fn has_had_its_boot(&self) -> bool {
        matches!(self.read(Mark::Tried), Ok(Some(_)))
    }

    /// After the reboot: whether the host has kept every file and setting of the change.
    pub(crate) async fn check_effect(&self) -> Result<(), Failure> {
        if !self.reboots() {
            return Ok(());
        }
        self.on_disk(|Self { site, plugin, journal, .. }| {
            let Some(record) = &journal.record else { return Ok(()) };
            let revision = site.state.kept(plugin, &record.current.name, record.variant);
            let damaged = || {
                Failure::new(
                    Reason::WriteFailed,
                    "the revision's copy in the state folder is damaged",
                )
            };
            let found =
                transaction::differences(site, plugin, record, &revision.ok_or_else(damaged)?)?;
            let obstacle = found.obstacle.map(|it| it.to_string());
            let missing = found
                .not_in_effect
                .iter()
                .map(|it| it.trim_start_matches(['+', '-', '~', ' ']).to_owned())
                .chain(obstacle);
            match &*Vec::from_iter(missing).join(", ") {
                "" => Ok(()),
                missing => Err(Failure::new(
                    Reason::Unhealthy,
                    format!("not in effect after the boot: {missing}"),
                )),
            }
        })
        .await
    }

    /// Notes the trial boot, and makes a kernel panic reboot the node. By default it would hang.
    fn begin_trial(&self, now: Before) -> io::Result<()> {
        self.mark(Mark::Tried, now)?;
        if self.site.root.read_text(PANIC_DELAY)?.is_some_and(|it| it.trim() == "0") {
            self.site.root.overwrite(PANIC_DELAY)?.write_all(SECONDS_AFTER_PANIC)?;
        }
        Ok(())
    }

    /// Lets this boot count as the undo's reboot, unless a hook or a package manager has yet to run
    /// for the undo.
    fn spare_another_reboot(&self) -> io::Result<()> {
        let mut records = self.old.as_deref().into_iter().chain(self.record());
        let has_more = records.any(|it| it.content.hooks.after_apply.is_some())
            || self.journal.has_step_undone_from(BootStage::Running);
        match self.read(Mark::Condemned)? {
            Some(started) if self.reboots() && !has_more => self.mark(Mark::Undone, started),
            _ => Ok(()),
        }
    }
}
