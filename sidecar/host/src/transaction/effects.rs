//! Pure: what must be run, restarted and rebooted, for a change to take effect.

use refit_api::{Content, Disruption};
use serde::{Deserialize, Serialize};

use crate::resource::{Impact, Trigger};

/// The facts that decide the effects.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts<'a> {
    pub(super) trigger: Trigger,
    pub(super) old: Option<&'a Content>,
    pub(super) new: Option<&'a Content>,
    /// What the task allows. Leaving a revision can need as much disruption as installing it did.
    pub(super) granted: Disruption,
    pub(super) has_systemd: bool,
    /// A file could not be edited, and a unit that reads it might not start again.
    pub(super) has_obstacle: bool,
    pub(super) impact: Impact,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Effects {
    pub(crate) runs_hooks: bool,
    /// Whether the plugin's own units are restarted, or only started if they are down.
    pub(crate) restarts_own: bool,
    /// Other people's units.
    pub(crate) restart: Vec<String>,
    pub(crate) disruption: Disruption,
    /// Whether it is more than a change of plain files, and so can hurt the node.
    pub(crate) is_risky: bool,
}

impl Facts<'_> {
    pub(super) fn effects(&self) -> Effects {
        let Some(subject) = self.new.or(self.old) else { return Effects::default() };
        let impact = self.impact;
        let (both, is_repair) = (self.old.iter().chain(&self.new), self.trigger == Trigger::Repair);
        let has_after_apply = both.clone().any(|content| content.hooks.after_apply.is_some());
        let has_hooks = subject.hooks.validate.is_some() || has_after_apply;
        let is_other = self.old != self.new;
        let runs_hooks = has_hooks && (impact.changes_files || impact.needs_hooks || is_other);
        // What a hook does cannot be seen, so it counts as a change. A setting that only
        // returns to its value, as after each boot on some hosts, does not.
        let is_change = impact.changes_files
            || (impact.changes_settings && !is_repair)
            || (is_other && has_after_apply);
        // A repair has had no drain.
        let may_restart = !is_repair || subject.disruption == Disruption::None;

        // In the new revision's order, and then those that only the old one names.
        let named = both.clone().rev().flat_map(|it| &it.restart);
        let mut restart = Vec::new();
        for unit in named.filter(|_| is_change && may_restart && !self.has_obstacle) {
            if !restart.contains(unit) {
                restart.push(unit.clone());
            }
        }
        let has_services = both.clone().any(|content| !content.services.is_empty());
        let is_disruptive = self.trigger == Trigger::Task
            && (is_change || (impact.changes_derived && has_services));
        let disruption = match subject.disruption.max(self.granted) {
            _ if !is_disruptive => Disruption::None,
            Disruption::Reboot if self.has_obstacle => Disruption::Drain,
            disruption => disruption,
        };
        Effects {
            runs_hooks,
            restarts_own: (is_change || impact.changes_derived) && may_restart,
            is_risky: runs_hooks
                || impact.is_risky
                || (self.has_systemd && has_services)
                || !restart.is_empty()
                || disruption == Disruption::Reboot,
            restart,
            disruption,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn content(fields: Value) -> Content {
        serde_json::from_value(fields).unwrap()
    }

    fn from_to<'a>(old: Option<&'a Content>, new: Option<&'a Content>) -> Facts<'a> {
        Facts {
            trigger: Trigger::Task,
            old,
            new,
            granted: Disruption::None,
            has_systemd: true,
            has_obstacle: false,
            impact: Impact { changes_files: true, ..Impact::default() },
        }
    }

    #[test]
    fn plain_files_need_nothing_more() {
        assert!(!from_to(None, Some(&Content::default())).effects().is_risky);
    }

    #[test]
    fn what_is_there_already_is_adopted_with_no_restart_drain_or_reboot() {
        let new = content(json!({"restart": ["a"], "disruption": "Reboot"}));
        let adoption = Facts { impact: Impact::default(), ..from_to(None, Some(&new)) };
        assert_eq!(adoption.effects(), Effects::default());
        assert_eq!(from_to(None, Some(&new)).effects().disruption, Disruption::Reboot);
    }

    #[test]
    fn a_task_that_goes_back_reboots_for_the_revision_that_it_leaves() {
        let (old, new) = (content(json!({"disruption": "Reboot"})), Content::default());
        let back = Facts { granted: Disruption::Reboot, ..from_to(Some(&old), Some(&new)) };
        assert_eq!(back.effects().disruption, Disruption::Reboot);
    }

    #[test]
    fn nothing_is_restarted_onto_a_broken_file() {
        let old = content(json!({"restart": ["a"], "disruption": "Reboot"}));
        let effects = Facts { has_obstacle: true, ..from_to(Some(&old), None) }.effects();
        assert_eq!((effects.restart.len(), effects.disruption), (0, Disruption::Drain));
    }

    #[test]
    fn units_that_either_revision_names_are_restarted_once_and_in_order() {
        let [old, new] = [["a", "b"], ["c", "b"]].map(|units| content(json!({"restart": units})));
        assert_eq!(from_to(Some(&old), Some(&new)).effects().restart, ["c", "b", "a"]);
        assert_eq!(from_to(Some(&old), None).effects().restart, ["a", "b"]);
    }

    #[test]
    fn a_repair_restarts_nothing_that_needs_a_drain_or_for_a_sysctl() {
        let [plain, drained] =
            ["None", "Reboot"].map(|it| content(json!({"restart": ["a"], "disruption": it})));
        let repair = |it| Facts { trigger: Trigger::Repair, ..from_to(Some(it), Some(it)) };
        assert_eq!(repair(&plain).effects().restart, ["a"]);
        assert_eq!(repair(&drained).effects(), Effects::default());
        let impact = Impact { changes_settings: true, is_risky: true, ..Impact::default() };
        let sysctl = Facts { impact, ..repair(&plain) };
        assert_eq!(sysctl.effects(), Effects { is_risky: true, ..Effects::default() });
    }
}
