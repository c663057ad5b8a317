//! The phase, the sentence that goes with it, and the conditions that follow from them.

use itertools::Itertools;
use jiff::Timestamp;
use refit_api::{
    Condition, ConditionKind, ConditionStatus, Control, Failure, Health, Hold, HoldReason, Phase,
    Reason, Stage,
};

use super::counts::{Counts, is_rolled_back};
use super::deletion;
use crate::release::member::{Due, Member, Purpose, Silence, count, names};
use crate::release::{advance::Progress, context::Context, intake::Spec, state::State};

pub(crate) struct Summary {
    pub(crate) phase: Phase,
    pub(crate) message: String,
    ready: bool,
    converged: bool,
}

impl Summary {
    pub(super) fn new(
        cx: Context,
        progress: &Progress,
        counts: &Counts,
        hold: Option<&Hold>,
    ) -> Self {
        let Progress { state, members, intake, .. } = progress;
        let (phase, message) = match &intake.spec {
            Spec::Invalid(cause) => (Phase::Invalid, cause.to_string()),
            Spec::Deleted => {
                match names(members.iter().filter(|it| deletion::remains_on(cx, it))) {
                    Some(names) => (Phase::Removing, format!("removing the plugin from {names}")),
                    None => (Phase::Removing, "waiting for tasks to end".into()),
                }
            }
            _ if state.breaker().is_open() => of_open_breaker(cx, state, members),
            _ => return Self::of_rollout(state, members, counts, hold),
        };
        Self { phase, message, ready: false, converged: false }
    }

    fn of_rollout(state: &State, members: &[Member], counts: &Counts, hold: Option<&Hold>) -> Self {
        let is_well = |it: &Member| {
            it.has(state.revision()) && it.reports(Health::Healthy) && it.taken.is_none()
        };
        let eligible = || members.iter().filter(|member| member.is_eligible());
        let mut online = eligible().filter(|member| member.node.is_online()).peekable();
        let ready = state.ledger.steps.stage == Stage::Complete
            && online.peek().is_some()
            && online.all(is_well)
            && members.iter().all(|member| member.silence != Some(Silence::Recent));
        let is_busy = members.iter().any(|it| {
            it.is_working()
                || it.awaits_first_try()
                || it.next.is_none() && it.is_leaving() && it.node.is_online()
        });

        let (nodes, is_failing) = (counts.nodes, counts.nodes.failed > 0);
        let mut progress =
            format!("{} of {} updated", nodes.updated, count(nodes.targeted as usize));
        if nodes.rolling_back > 0 && !state.is_on_stable() {
            progress += &format!(", {} going back", nodes.rolling_back);
        }
        if !state.unchecked().is_empty() {
            progress += &format!(
                " (not checked: {})",
                state.unchecked().iter().map(|it| it.check).join(", ")
            );
        }
        let describe =
            |it: &Failure| format!("; {}: {}: {}", it.node, it.reason, it.message.headline());
        let first_failure = || counts.sample(members).first().map(describe).unwrap_or_default();
        let is_down = |it: &Member| it.has(state.revision()) && it.reports(Health::Unhealthy);
        let (phase, message) = match hold.map(|hold| (hold.reason, hold.advice().to_owned())) {
            // The stop switch does not make a release Paused if it has nothing to do.
            Some((HoldReason::Stopped, _)) if ready && !is_busy && !is_failing => {
                (Phase::Healthy, progress)
            }
            Some((HoldReason::Stopped | HoldReason::Suspended | HoldReason::Approval, why)) => {
                (Phase::Paused, why)
            }
            _ if nodes.targeted == 0 => (Phase::NoTargets, "the selector matches no node".into()),
            _ if eligible().next().is_none() => {
                (Phase::NoTargets, format!("every selected node is unsupported{}", first_failure()))
            }
            Some((
                HoldReason::BudgetFull | HoldReason::DrainTimeout | HoldReason::WriteRefused,
                why,
            )) => (Phase::Degraded, why),
            Some((HoldReason::NodeUnhealthy, why)) if members.iter().any(is_down) => {
                (Phase::Degraded, why)
            }
            Some((HoldReason::NoCanary, _)) | None if is_failing && !is_busy => {
                (Phase::Degraded, format!("{progress}, {} failed{}", nodes.failed, first_failure()))
            }
            Some((HoldReason::NoCanary, why)) if is_at_a_standstill(members) => {
                (Phase::Degraded, why)
            }
            Some((_, why)) => (Phase::Progressing, format!("{progress}; {why}")),
            None if ready && !is_busy => (Phase::Healthy, progress),
            None => (Phase::Progressing, progress),
        };
        Self { phase, message, ready, converged: ready && eligible().all(is_well) }
    }

    /// Whether the release will stay as it is until someone acts.
    pub(super) fn is_stalled(&self) -> bool {
        use Phase::{Degraded, Halted, Invalid, NoTargets, RolledBack};
        !self.ready && matches!(self.phase, Degraded | Halted | Invalid | NoTargets | RolledBack)
    }

    pub(super) fn conditions(&self, cx: Context, observed_generation: i64) -> Vec<Condition> {
        let now = Timestamp::from_second(cx.timers.now.as_second()).unwrap_or(cx.timers.now);
        let condition = |(kind, holds): (ConditionKind, bool)| {
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let mut old = cx.release.status.conditions.iter();
            let old = old.find(|it| it.kind == kind && it.status == status);
            // The message is only on Ready, which people read first, and on the conditions that are
            // true.
            let message =
                if holds || kind == ConditionKind::Ready { &*self.message } else { "" }.into();
            let (reason, last_transition_time) =
                (self.phase.to_string(), old.map_or(now, |it| it.last_transition_time));
            Condition { kind, status, reason, message, observed_generation, last_transition_time }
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

/// The phase while the breaker is open. It follows what the nodes report that they have.
fn of_open_breaker(cx: Context, state: &State, members: &[Member]) -> (Phase, String) {
    let (cause, revision) =
        (state.breaker().message.as_deref().unwrap_or_default(), state.revision());
    if !state.undoes_everywhere(cx, revision) {
        let left =
            members.iter().filter(|it| it.has(revision) && !it.must_go_back && it.taken.is_none());
        let undone = names(members.iter().filter(|it| has_undone_it(state, it)));
        let undone = undone.map(|names| format!(", and undone on {names}")).unwrap_or_default();
        let (left, mut message) =
            (left.count(), format!("the revision is stopped{undone}: {cause}"));
        if left > 0 && !state.is_on_stable() {
            let (left, abort) = (count(left), cx.command(Control::Abort));
            message += &format!("; take it off the remaining {left} with: {abort}");
        }
        return (Phase::Halted, message);
    }
    let is_left = |it: &&Member| it.taken.is_some() || it.must_go_back;
    let is_moving = |it: &Member| {
        let is_due =
            it.next.is_some_and(|it| it.purpose == Purpose::Rollback && it.due != Due::Never);
        it.is_working() || is_due && it.node.is_online()
    };
    let back = members.iter().filter(|it| is_rolled_back(cx, state, it)).count();
    let behind = || members.iter().filter(is_left);
    let stable = state.entry(state.stable());
    let place = stable.map_or("without the plugin".into(), |it| format!("back on {}", it.version));
    let progress = format!("{back} of {} {place}", count(back + behind().count()));
    match names(behind()) {
        _ if members.iter().any(is_moving) => (Phase::RollingBack, format!("{progress}: {cause}")),
        Some(names) => (Phase::Halted, format!("{progress}, but not {names}: {cause}")),
        None => (Phase::RolledBack, format!("{progress}: {cause}")),
    }
}

/// Whether the revision harmed the node once it was installed, and is no longer there. A removal
/// leaves no outcome behind, so only the evidence shows that the node ever had it.
fn has_undone_it(state: &State, member: &Member) -> bool {
    use Reason::{HealthLost, NodeSilent, WorkloadsBroken};
    let reason = state.evidence_of(member.node.name).map(|it| it.reason);
    matches!(reason, Some(HealthLost | NodeSilent | WorkloadsBroken))
        && member.is_answering()
        && member.taken.is_none()
        && !member.has(state.revision())
}

/// Whether a step that has no canary will get none by waiting. A fleet that is wholly offline, or a
/// node that has yet to check its health, may still bring one.
fn is_at_a_standstill(members: &[Member]) -> bool {
    let is_moving = |it: &Member| {
        it.is_working()
            || it.node.is_online() && it.reports(Health::Unknown)
            || it.awaits_first_try() && !it.is_next(Purpose::Update)
    };
    members.iter().any(|it| it.is_eligible() && it.node.is_online())
        && !members.iter().any(is_moving)
}
