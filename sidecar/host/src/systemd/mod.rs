//! The host's systemd, spoken to through its own `systemctl`, which needs no D-Bus.

pub(crate) mod unit;

use std::{
    io::{Read, Seek, SeekFrom},
    sync::Arc,
    time::Duration,
};

use refit_api::RESTART_ALLOWANCE;

use crate::{
    process::{Command, Tail},
    site::Site,
};

pub(crate) const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,InvocationID,MainPID,\
                          FragmentPath,Result,ExecMainCode,ExecMainStatus,Job,Type,\
    RemainAfterExit,ConditionResult,ConditionTimestampMonotonic";
const ANSWER_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// More than a message has room for.
const LAST_BYTES: u64 = 4096;

#[derive(Clone)]
pub(crate) struct Systemd(pub(crate) Arc<Site>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boot {
    Finished,
    Unfinished,
    Emergency,
}

/// What `systemctl show` says of one unit.
#[derive(Debug)]
pub(crate) struct Status(String);

impl Systemd {
    pub(crate) async fn status(&self, unit: &str) -> Result<Status, String> {
        self.systemctl(&["show", PROPERTIES, "--", unit], PATIENCE).await.map(Status)
    }

    /// Gives all the units their jobs at once, and waits for them.
    pub(crate) async fn order(&self, verb: &str, units: &[impl AsRef<str>]) -> Result<(), String> {
        if units.is_empty() {
            return Ok(());
        }
        let words: Vec<_> =
            [verb, "--"].into_iter().chain(units.iter().map(AsRef::as_ref)).collect();
        let answer = self.systemctl(&words, RESTART_ALLOWANCE * units.len() as u32).await;
        let mut orders = self.0.orders.lock();
        units
            .iter()
            .for_each(|unit| *orders.entry(short_name(unit.as_ref()).into()).or_default() += 1);
        answer.map(drop)
    }

    /// How often this sidecar has started, stopped or restarted a unit.
    pub(crate) fn orders_to(&self, unit: &str) -> u64 {
        self.0.orders.lock().get(short_name(unit)).copied().unwrap_or(0)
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
        self.systemctl(words, PATIENCE).await.map(drop)
    }

    pub(crate) async fn boot(&self) -> Boot {
        // systemd's own state says so only once every job has ended.
        for shell in ["emergency.service", "rescue.service"] {
            if self.status(shell).await.is_ok_and(|it| it.is_running() == Some(true)) {
                return Boot::Emergency;
            }
        }
        let state = self.systemctl(&["show", "--property=SystemState"], PATIENCE).await;
        match Status(state.unwrap_or_default()).get("SystemState") {
            "initializing" | "starting" => Boot::Unfinished,
            _ => Boot::Finished,
        }
    }

    /// The units that are starting, and systemd's last complaints in this boot.
    pub(crate) async fn troubles(&self) -> (Vec<String>, String) {
        let jobs = self.systemctl(&["list-jobs", "--no-legend", "--full"], PATIENCE).await;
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
        let complaints = Command::system(&self.0, &argv).capture(ANSWER_BYTES, PATIENCE).await;
        (units, String::from_utf8_lossy(&complaints.unwrap_or_default()).trim().into())
    }

    /// `message`, followed by the end of the unit's output, from its log file or the journal.
    pub(crate) async fn with_output(&self, unit: &str, message: &str) -> String {
        let text = self.systemctl(&["cat", "--", unit], PATIENCE).await.unwrap_or_default();
        let output = match log_file(&text) {
            Some(path) => self.end_of(path),
            None => {
                let unit = format!("--unit={unit}");
                let argv = ["journalctl", "--quiet", "--boot", "--output=cat", "--lines=10", &unit];
                Command::system(&self.0, &argv).capture(ANSWER_BYTES, PATIENCE).await.ok()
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

    async fn systemctl(&self, words: &[&str], patience: Duration) -> Result<String, String> {
        let command = Command::system(&self.0, &[&["systemctl"], words].concat());
        match command.capture(ANSWER_BYTES, patience).await {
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

impl From<String> for Status {
    fn from(properties: String) -> Self {
        Self(properties)
    }
}

impl Status {
    /// Or about to be. `None` if it is not meant to stay active: it does one job, or does not apply.
    pub(crate) fn is_running(&self) -> Option<bool> {
        let is_one_job = (self.get("Type"), self.get("RemainAfterExit")) == ("oneshot", "no");
        let is_skipped =
            self.get("ConditionResult") == "no" && self.get("ConditionTimestampMonotonic") != "0";
        let is_running = !self.is_stopped() || !self.get("Job").is_empty();
        (!self.is_idle() || !(is_one_job || is_skipped)).then_some(is_running)
    }

    /// Its real name, whichever alias was asked for.
    pub(crate) fn id(&self) -> Option<&str> {
        Some(self.get("Id")).filter(|it| !it.is_empty())
    }

    /// The units that stop when it does.
    pub(crate) fn dependents(&self) -> impl Iterator<Item = &str> {
        ["RequiredBy", "BoundBy", "ConsistsOf"]
            .into_iter()
            .flat_map(|it| self.get(it).split_whitespace())
    }

    pub(crate) fn exists(&self) -> bool {
        self.get("LoadState") != "not-found"
    }

    pub(crate) fn is_active(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading")
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.get("ActiveState"), "inactive" | "failed")
    }

    /// Stopped by someone's choice, or never started.
    pub(crate) fn is_idle(&self) -> bool {
        self.exists() && self.get("ActiveState") == "inactive"
    }

    pub(crate) fn file(&self) -> &str {
        self.get("FragmentPath")
    }

    /// Names one run of the unit. Empty if there has been none.
    pub(crate) fn invocation(&self) -> &str {
        self.get("InvocationID")
    }

    pub(crate) fn main_process(&self) -> Option<i32> {
        self.get("MainPID").parse().ok().filter(|pid| *pid > 0)
    }

    /// Whether it is down for some other cause than waiting for its turn at boot.
    pub(crate) fn has_failed(&self) -> bool {
        self.get("LoadState") != "loaded"
            || self.get("ActiveState") == "failed"
            || self.get("SubState") == "auto-restart"
    }

    /// 203 is systemd's own status for a failed `exec`.
    pub(crate) fn could_not_execute(&self) -> bool {
        self.exit_status() == Some("203")
    }

    /// Completes a sentence about a unit that is not running.
    pub(crate) fn account(&self) -> String {
        match (self.get("LoadState"), self.exit_status()) {
            ("not-found", _) => "does not exist".into(),
            ("loaded", Some("216" | "217")) => "has a user or group that the host lacks".into(),
            ("loaded", Some(status)) if self.has_failed() => format!("exited with status {status}"),
            ("loaded", _) if self.has_failed() => format!("failed ({})", self.get("Result")),
            ("loaded", _) => format!("is {}", self.get("ActiveState")),
            (state, _) => format!("cannot be loaded ({state})"),
        }
    }

    /// Code 1 is `CLD_EXITED`.
    fn exit_status(&self) -> Option<&str> {
        (self.get("ExecMainCode") == "1").then(|| self.get("ExecMainStatus"))
    }

    fn get(&self, property: &str) -> &str {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(property)?.strip_prefix('=')).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_that_waits_for_its_turn_has_not_failed() {
        let loaded = |rest: &str| Status(format!("LoadState=loaded\n{}", rest.replace(' ', "\n")));
        for (status, has_failed, account) in [
            (loaded("ActiveState=inactive"), false, "is inactive"),
            (
                loaded("SubState=auto-restart ExecMainCode=1 ExecMainStatus=3"),
                true,
                "exited with status 3",
            ),
            (
                loaded("ActiveState=failed ExecMainCode=2 Result=oom-kill"),
                true,
                "failed (oom-kill)",
            ),
            (Status("LoadState=bad-setting".into()), true, "cannot be loaded (bad-setting)"),
        ] {
            assert_eq!((status.has_failed(), &*status.account()), (has_failed, account));
        }
    }

    #[test]
    fn the_last_setting_says_where_the_output_is() {
        assert_eq!(log_file("StandardOutput=null\nStandardOutput=append:/a\n"), Some("/a"));
        assert_eq!(log_file("StandardOutput=file:/a\nStandardOutput=journal\n"), None);
    }
}
