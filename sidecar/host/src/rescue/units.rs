//! Pure: the units that run the rescue. None has default dependencies, so none waits for a boot to
//! go well, and emergency mode stops none.

use std::time::Duration;

use crate::systemd::unit::{FOLDER, command_line};

pub(super) const TIMER: &str = "refit-rescue.timer";
pub(super) const SERVICE: &str = "refit-rescue.service";
pub(super) const AT_BOOT: &str = "refit-boot.service";
const EARLY: &str = "refit-early.service";
/// The copy's last argument when one of those two runs it.
pub(super) const AT_BOOT_FLAG: &str = "--at-boot";
pub(super) const EARLY_FLAG: &str = "--early";

/// Each target that starts a unit. The last two mean that the boot has failed already.
const LINKS: [(&str, &str); 5] = [
    ("basic.target", TIMER),
    ("basic.target", AT_BOOT),
    ("basic.target", EARLY),
    ("emergency.target", SERVICE),
    ("rescue.target", SERVICE),
];
/// Its name sorts first, so that the host's own setting wins.
pub(super) const WATCHDOG: &str = "/etc/systemd/system.conf.d/00-refit-trial.conf";
const INDEPENDENT: &str = "DefaultDependencies=no\nIgnoreOnIsolate=yes\nStartLimitIntervalSec=0\n\
    Conflicts=shutdown.target\nBefore=shutdown.target\n";

pub(super) struct Rescue {
    pub(super) argv: Vec<String>,
    /// The timer fires this long after it is started, be that by the sidecar or by a boot.
    pub(super) time_limit: Duration,
    /// Whether the state folder is on the root filesystem. Only then can the rescue run before the
    /// others are mounted.
    pub(super) is_on_root: bool,
    pub(super) uses_watchdog: bool,
}

pub(super) enum Entry {
    File(String),
    Link(String),
}

impl Rescue {
    /// The files and links to write, by path. The timer comes first, since its presence means that
    /// the rescue is armed.
    pub(super) fn entries(&self) -> Vec<(String, Entry)> {
        let start = |flag: &[&str]| {
            command_line(
                &self
                    .argv
                    .iter()
                    .cloned()
                    .chain(flag.iter().map(|it| (*it).into()))
                    .collect::<Vec<_>>(),
            )
        };
        let unit = |name, purpose, order: &str, rest: String| {
            let text = format!("[Unit]\nDescription={purpose}\n{INDEPENDENT}{order}\n{rest}");
            (format!("{FOLDER}/{name}"), Entry::File(text))
        };
        let once = |flag| {
            format!("[Service]\nType=oneshot\nExecStart={}\nTimeoutStartSec=120\n", start(&[flag]))
        };
        let mut entries = vec![
            unit(
                TIMER,
                "Deadline for Refit's unconfirmed change",
                "",
                format!("[Timer]\nOnActiveSec={}\nAccuracySec=1\n", self.time_limit.as_secs()),
            ),
            unit(
                SERVICE,
                "Undo Refit's unconfirmed change",
                "",
                format!("[Service]\nExecStart={}\nRestart=on-failure\nRestartSec=10\n", start(&[])),
            ),
            unit(
                AT_BOOT,
                "Keep Refit's unconfirmed change from the services",
                "After=local-fs.target sysinit.target\nBefore=basic.target\n",
                once(AT_BOOT_FLAG),
            ),
        ];
        if self.is_on_root {
            let order = "After=systemd-remount-fs.service\nBefore=local-fs-pre.target sysinit.target \
                systemd-modules-load.service systemd-sysctl.service systemd-udev-trigger.service\n";
            entries.push(unit(
                EARLY,
                "Count the boots of Refit's unconfirmed change",
                order,
                once(EARLY_FLAG),
            ));
        }
        if self.uses_watchdog {
            entries
                .push((WATCHDOG.into(), Entry::File("[Manager]\nRuntimeWatchdogSec=60\n".into())));
        }
        for (target, name) in LINKS.into_iter().filter(|it| self.is_on_root || it.1 != EARLY) {
            entries.push((
                format!("{FOLDER}/{target}.wants/{name}"),
                Entry::Link(format!("../{name}")),
            ));
        }
        entries
    }

    /// The paths of all that any rescue can have.
    pub(super) fn paths() -> Vec<String> {
        let fullest = Self {
            argv: Vec::new(),
            time_limit: Duration::ZERO,
            is_on_root: true,
            uses_watchdog: true,
        };
        fullest.entries().into_iter().map(|(path, _)| path).collect()
    }
}
