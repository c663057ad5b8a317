//! Pure: a unit's state, from the output of `systemctl show`.

pub(crate) const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,InvocationID,MainPID,\
                          FragmentPath,Result,ExecMainCode,ExecMainStatus,Job,Type,\
    RemainAfterExit,ConditionResult,ConditionTimestampMonotonic";

/// What `systemctl show` says of one unit.
#[derive(Debug)]
pub(crate) struct Status(String);

impl From<String> for Status {
    fn from(properties: String) -> Self {
        Self(properties)
    }
}

impl Status {
    /// Whether it is running or about to be. `None` if it is not meant to stay active, because it
    /// is a oneshot or its conditions skipped it.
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
    pub(crate) fn describe(&self) -> String {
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

    pub(super) fn get(&self, property: &str) -> &str {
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
            assert_eq!((status.has_failed(), &*status.describe()), (has_failed, account));
        }
    }
}
