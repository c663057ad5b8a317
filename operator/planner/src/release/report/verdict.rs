//! The phase, and the conditions that follow from it.

use refit_api::{
    Condition, ConditionKind, ConditionStatus, Failure, Health, HoldReason, InvalidSpec, Phase,
    Recall,
};

use super::{Findings, count};
use crate::release::{
    Context,
    goal::{Goal, Lane, Turn},
    member::Member,
    silence::Silence,
    state::State,
};

pub(in crate::release) struct Verdict {
    pub(in crate::release) phase: Phase,
    pub(in crate::release) message: String,
    ready: bool,
    converged: bool,
}

impl Verdict {
    fn unready(phase: Phase, message: String) -> Self {
        Self { phase, message, ready: false, converged: false }
    }

    pub(in crate::release) fn invalid(cause: &InvalidSpec) -> Self {
        Self::unready(Phase::Invalid, cause.to_string())
    }

    pub(in crate::release) fn removing(left: Option<String>) -> Self {
        let message = left.map(|names| format!("removing the plugin from {names}"));
        Self::unready(Phase::Removing, message.unwrap_or("waiting for tasks to end".into()))
    }

    pub(in crate::release) fn of_rollout(
        cx: &Context,
        state: &State,
        members: &[Member],
        goals: &[Option<Goal>],
        findings: &Findings,
    ) -> Self {
        if state.breaker.is_open() {
            return Self::of_open_breaker(cx, state, members, goals);
        }
        let revision = state.revision.as_ref();
        let is_well = |it: &Member| it.is_healthy_on(revision) && it.taken.is_none();
        let eligible = || members.iter().filter(|member| member.is_eligible());
        let mut online = eligible().filter(|member| member.node.is_online()).peekable();
        let ready = state.ledger.complete
            && online.peek().is_some()
            && online.all(is_well)
            && members.iter().all(|member| member.silence != Some(Silence::Holding));

        let is_busy = members.iter().zip(goals).any(|(member, goal)| {
            member.taken.is_some() && member.silence.is_none()
                || goal.as_ref().map_or(member.is_leaving() && member.node.is_online(), |goal| {
                    goal.is_outstanding(member)
                })
        });
        let counts = &findings.counts;
        let progress = format!("{} of {} updated", counts.updated, count(counts.targeted as usize));
        let hold = findings.hold.as_ref();
        let first_failure = || {
            let told = |it: &Failure| format!("; {}: {}: {}", it.node, it.reason, it.message);
            findings.failures.first().map(told).unwrap_or_default()
        };
        let (phase, message) = match hold.map(|hold| (hold.reason, hold.message.to_string())) {
            // A release with nothing to do is no less healthy for the stop switch.
            Some((HoldReason::Stopped, _)) if ready && !is_busy && counts.failed == 0 => {
                (Phase::Healthy, progress)
            }
            Some((HoldReason::Stopped | HoldReason::Suspended | HoldReason::Approval, why)) => {
                (Phase::Paused, why)
            }
            _ if counts.targeted == 0 => (Phase::NoTargets, "the selector matches no node".into()),
            _ if eligible().next().is_none() => {
                (Phase::NoTargets, format!("every selected node is unsupported{}", first_failure()))
            }
            Some((HoldReason::BudgetFull | HoldReason::WriteRefused, why)) => {
                (Phase::Degraded, why)
            }
            Some((HoldReason::NoCanary, _)) | None if counts.failed > 0 && !is_busy => (
                Phase::Degraded,
                format!("{progress}, {} failed{}", counts.failed, first_failure()),
            ),
            Some((HoldReason::NoCanary, why)) if is_at_a_standstill(members, goals) => {
                (Phase::Degraded, why)
            }
            Some((_, why)) => (Phase::Progressing, format!("{progress}; {why}")),
            None if ready && !is_busy => (Phase::Healthy, progress),
            None => (Phase::Progressing, progress),
        };
        Self { phase, message, ready, converged: ready && eligible().all(is_well) }
    }

    fn of_open_breaker(
        cx: &Context,
        state: &State,
        members: &[Member],
        goals: &[Option<Goal>],
    ) -> Self {
        let cause = state.breaker.message.as_deref().unwrap_or_default();
        let recalled = || {
            let pairs = members
                .iter()
                .zip(goals)
                .filter_map(|(member, goal)| Some((member, goal.as_ref()?)));
            pairs.filter(|(_, goal)| goal.lane == Lane::Back)
        };
        let is_moving = members
            .iter()
            .any(|member| member.taken.is_some() && member.silence.is_none())
            || recalled().any(|(member, goal)| member.node.is_online() && goal.turn != Turn::Never);
        let is_stuck = recalled().any(|(member, _)| member.node.is_online());
        let stable = (state.stable_revision.as_ref())
            .filter(|_| state.ledger.recall == Recall::AllNodes && state.rolls_back(cx));
        let (phase, outcome) = match stable {
            Some(stable) if is_moving => (Phase::RollingBack, format!("rolling back to {stable}")),
            Some(stable) if is_stuck => (Phase::Halted, format!("could not roll back to {stable}")),
            Some(stable) => (Phase::RolledBack, format!("rolled back to {stable}")),
            None => (Phase::Halted, "the revision is stopped".into()),
        };
        Self::unready(phase, format!("{outcome}: {cause}"))
    }

    /// Whether the release will stay as it is until someone acts.
    pub(super) fn is_stalled(&self) -> bool {
        use Phase::{Degraded, Halted, Invalid, NoTargets, RolledBack};
        !self.ready && matches!(self.phase, Degraded | Halted | Invalid | NoTargets | RolledBack)
    }

    pub(super) fn conditions(&self, cx: &Context) -> Vec<Condition> {
        let condition = |(kind, holds): (ConditionKind, bool)| {
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let old = cx
                .release
                .status
                .conditions
                .iter()
                .find(|it| it.kind == kind && it.status == status);
            Condition {
                kind,
                status,
                reason: self.phase.to_string(),
                // Said once, on the condition that people read first, and on any that is raised.
                message: if holds || kind == ConditionKind::Ready { &self.message } else { "" }
                    .into(),
                observed_generation: cx.release.metadata.generation.unwrap_or_default(),
                last_transition_time: old
                    .map_or(cx.round.timers.now_in_seconds(), |old| old.last_transition_time),
            }
        };
        let conditions = [
            (ConditionKind::Ready, self.ready),
            (ConditionKind::Converged, self.converged),
            (ConditionKind::Reconciling, !self.ready && !self.is_stalled()),
            (ConditionKind::Stalled, self.is_stalled()),
        ];
        conditions.map(condition).into()
    }
}

/// Whether a step that has no canary will get none by waiting. A fleet that is wholly offline, or a
/// node that has yet to check its health, may still bring one.
fn is_at_a_standstill(members: &[Member], goals: &[Option<Goal>]) -> bool {
    let is_moving = |(member, goal): (&Member, &Option<Goal>)| {
        member.taken.is_some() && member.silence.is_none()
            || member.node.is_online()
                && member.installed.is_some_and(|it| it.health == Health::Unknown)
            || goal.as_ref().is_some_and(|it| it.lane != Lane::Forward && it.is_outstanding(member))
    };
    members.iter().any(|member| member.is_eligible() && member.node.is_online())
        && !members.iter().zip(goals).any(is_moving)
}
