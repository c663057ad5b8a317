//! The host's systemd, spoken to through its own `systemctl`, which needs no D-Bus.

mod status;
pub(crate) mod unit;

use std::{
    io::{Read, Seek, SeekFrom},
    sync::Arc,
    time::Duration,
};

use refit_api::RESTART_ALLOWANCE;
pub(crate) use status::{PROPERTIES, Status};

use crate::{
    process::{Command, Tail},
    site::Site,
};

const ANSWER_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
/// How much of the end of a log file is read. It is more than a message can hold.
const LAST_BYTES: u64 = 4096;

#[derive(Clone)]
pub(crate) struct Systemd(pub(crate) Arc<Site>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boot {
    Finished,
    Unfinished,
    Emergency,
}

impl Systemd {
    pub(crate) async fn status(&self, unit: &str) -> Result<Status, String> {
        self.systemctl(&["show", PROPERTIES, "--", unit], TIMEOUT).await.map(Status::from)
    }

    /// Gives all the units their jobs at once, and waits for them.
    pub(crate) async fn order(&self, verb: &str, units: &[impl AsRef<str>]) -> Result<(), String> {
        if units.is_empty() {
            return Ok(());
        }
        let words: Vec<_> =
            [verb, "--"].into_iter().chain(units.iter().map(AsRef::as_ref)).collect();
        let answer = self.systemctl(&words, RESTART_ALLOWANCE * units.len() as u32).await;
        let mut jobs = self.0.jobs.lock();
        units
            .iter()
            .for_each(|unit| *jobs.entry(short_name(unit.as_ref()).into()).or_default() += 1);
        answer.map(drop)
    }

    /// How often this sidecar has started, stopped or restarted a unit.
    pub(crate) fn job_count(&self, unit: &str) -> u64 {
        self.0.jobs.lock().get(short_name(unit)).copied().unwrap_or(0)
    }

    /// Stops those of the units that are running, or about to.
    pub(crate) async fn stop(&self, units: &[impl AsRef<str>]) -> Result<(), String> {
        let mut running = Vec::new();
        for unit in units.iter().map(AsRef::as_ref) {
            if !self.status(unit).await?.is_stopped() {
                running.push(unit);
            }
        }
        self.order("stop", &running).await
    }

    pub(crate) async fn reload(&self) -> Result<(), String> {
        self.systemctl(&["daemon-reload"], RESTART_ALLOWANCE).await.map(drop)
    }

    /// `by_force` stops no unit. It kills their processes, and unmounts the filesystems.
    pub(crate) async fn reboot(&self, by_force: bool) -> Result<(), String> {
        let words: &[_] = if by_force { &["reboot", "--force"] } else { &["reboot"] };
        self.systemctl(words, TIMEOUT).await.map(drop)
    }

    pub(crate) async fn boot(&self) -> Boot {
        // Ask for the shells' units, since `SystemState` shows emergency mode only once every job
        // has ended.
        for shell in ["emergency.service", "rescue.service"] {
            if self.status(shell).await.is_ok_and(|it| it.is_running() == Some(true)) {
                return Boot::Emergency;
            }
        }
        let state = self.systemctl(&["show", "--property=SystemState"], TIMEOUT).await;
        match Status::from(state.unwrap_or_default()).get("SystemState") {
            "initializing" | "starting" => Boot::Unfinished,
            _ => Boot::Finished,
        }
    }

    /// The units that are starting, and systemd's last complaints in this boot.
    pub(crate) async fn boot_problems(&self) -> (Vec<String>, String) {
        let jobs = self.systemctl(&["list-jobs", "--no-legend", "--full"], TIMEOUT).await;
        let running =
            jobs.iter().flat_map(|it| it.lines()).filter(|it| it.trim_end().ends_with("running"));
        let units =
            running.filter_map(|line| line.split_whitespace().nth(1)).map(Into::into).collect();
        let argv = [
            "journalctl",
            "--quiet",
            "--boot",
            "--output=cat",
            "--priority=warning",
            "--lines=6",
            "_PID=1",
        ];
        let complaints = Command::system(&self.0, &argv).capture(ANSWER_BYTES, TIMEOUT).await;
        // systemd quotes the lines of an environment file that it cannot read.
        let complaints = self.0.redactor.redact(&complaints.unwrap_or_default());
        (units, String::from_utf8_lossy(&complaints).trim().into())
    }

    /// `message`, followed by the end of the unit's output, from its log file or the journal.
    pub(crate) async fn with_output(&self, unit: &str, message: &str) -> String {
        let text = self.systemctl(&["cat", "--", unit], TIMEOUT).await.unwrap_or_default();
        let output = match log_file(&text) {
            Some(path) => self.end_of(path),
            None => {
                let unit = format!("--unit={unit}");
                let argv = ["journalctl", "--quiet", "--boot", "--output=cat", "--lines=10", &unit];
                Command::system(&self.0, &argv).capture(ANSWER_BYTES, TIMEOUT).await.ok()
            }
        };
        Tail::of(&self.0.redactor.redact(&output.unwrap_or_default())).after(message)
    }

    fn end_of(&self, path: &str) -> Option<Vec<u8>> {
        let mut file = self.0.root.open_file(&self.0.root.resolve(path).ok()?).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LAST_BYTES))).ok()?;
        let mut end = Vec::new();
        file.take(LAST_BYTES).read_to_end(&mut end).ok().map(|_| end)
    }

    async fn systemctl(&self, words: &[&str], time_limit: Duration) -> Result<String, String> {
        let command = Command::system(&self.0, &[&["systemctl"], words].concat());
        match command.capture(ANSWER_BYTES, time_limit).await {
            Ok(answer) => Ok(String::from_utf8_lossy(&answer).into()),
            Err(cause) => Err(format!("systemctl {} {cause}", words[0])),
        }
    }
}

fn short_name(unit: &str) -> &str {
    unit.strip_suffix(".service").unwrap_or(unit)
}

/// The file that a unit's text sends its output to.
fn log_file(text: &str) -> Option<&str> {
    let setting = text.lines().rev().find_map(|line| line.strip_prefix("StandardOutput="))?;
    ["append:", "file:", "truncate:"].iter().find_map(|kind| setting.trim().strip_prefix(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_says_where_the_output_is() {
        assert_eq!(log_file("StandardOutput=null\nStandardOutput=append:/a\n"), Some("/a"));
        assert_eq!(log_file("StandardOutput=file:/a\nStandardOutput=journal\n"), None);
    }
}
