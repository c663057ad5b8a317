//! What stays fixed while one release is planned.

use std::time::Duration;

use refit_api::{Control, Controls, Hold, HoldReason, OnFailure, Rollout};

use crate::{Fleet, Release, round::Round, timers::Timers};

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) round: &'a Round<'a>,
    pub(super) fleet: &'a Fleet,
    pub(super) timers: &'a Timers,
    pub(super) release: &'a Release,
    pub(super) rules: &'a Rollout,
}

impl<'a> Context<'a> {
    pub(super) fn new(round: &'a Round<'a>, release: &'a Release) -> Self {
        Self { round, fleet: round.fleet, timers: round.timers, release, rules: &release.rules }
    }

    pub(super) fn observation_window(self) -> Duration {
        self.rules.breaker.observation_window.duration()
    }

    pub(super) fn rolls_back_on_failure(self) -> bool {
        self.rules.on_failure == OnFailure::Rollback
    }

    pub(super) fn command(self, control: Control) -> String {
        format!("kubectl refit {} {}", control.verb(), self.release.name)
    }

    /// A hold that a control clears. Its message is `advice`, followed by the command.
    pub(super) fn hold_until(
        self,
        control: Control,
        revision: &str,
        reason: HoldReason,
        advice: &str,
    ) -> Hold {
        let (name, key) = (&self.release.name, control.annotation());
        let value = Controls::next_value(self.release.controls.get(control), revision);
        Hold::new(reason, format!("{advice}: {}", self.command(control))).with_command(format!(
            "kubectl annotate --overwrite pluginrelease {name} {key}={value}"
        ))
    }
}
