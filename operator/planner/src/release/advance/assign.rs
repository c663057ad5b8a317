//! Which nodes must go back, and what each node should get next.

use std::time::Duration;

use refit_api::{DeletionPolicy, Fault, Health, Outcome, Reason, RevisionName, TaskPhase, Verdict};

use super::{progress::Progress, removal};
use crate::release::member::{Due, Member, NextTask, Purpose, Silence};
use crate::release::{context::Context, state::State, support, target::Target};

/// How many times a change that fails for a transient cause is tried again, after 1, 4, 16...
/// seconds.
const MAX_RETRIES: u32 = 6;

pub(super) fn for_deletion(cx: Context, Progress { state, members, .. }: &mut Progress) {
    let removes = cx.release.safeguards.deletion_policy == DeletionPolicy::Remove;
    for member in
        members.iter_mut().filter(|it| removes && it.installed.is_some() && it.taken.is_none())
    {
        member.next = Some(after(cx, member.failure(&state.ledger, None), None, Purpose::Delete));
    }
}

/// With no `target`, nodes only go back.
pub(super) fn for_rollout<'a>(
    cx: Context<'a>,
    progress: &mut Progress<'a>,
    target: Option<Target<'a>>,
) {
    let Progress { state, members, .. } = progress;
    let stable = Target::stored(cx, state.stable());
    for member in members.iter_mut().filter(|it| it.node.liveness.is_some()) {
        let task = |target: Option<Target<'a>>, purpose| {
            after(cx, member.failure(&state.ledger, target.as_ref()), target, purpose)
        };
        let update =
            target.filter(|it| needs(state, member, it)).map(|it| task(Some(it), Purpose::Update));
        let is_blocked = stable.is_none() && state.stable().is_some()
            || state.is_on_stable() && state.breaker().is_open();
        let stable = stable.filter(|it| it.is_outline || support::unfit(it, member.node).is_none());
        let (goes_back, mut fix) = (must_go_back(cx, state, member), None);
        let next = if target.is_some() && removal::is_due(cx, &state.ledger, member) {
            Some(task(None, if goes_back { Purpose::Rollback } else { Purpose::Deselect }))
        } else if goes_back && !is_blocked {
            // The rollback and the fix may fail in turn, so they share one count of retries.
            let failed_fix =
                update.and_then(|it| member.failure(&state.ledger, it.target.as_ref()));
            let failed_fix =
                failed_fix.filter(|it| it.attempt.excused && it.phase == TaskPhase::Failed);
            let failure = member.failure(&state.ledger, stable.as_ref()).or(failed_fix);
            let rollback = after(cx, failure, stable, Purpose::Rollback);
            fix = (update.filter(|_| !state.is_on_stable()))
                .filter(|it| it.retries == 0 && rollback.retries <= MAX_RETRIES + 1)
                .map(|it| NextTask { retries: rollback.retries, ..it });
            Some(rollback)
        } else if goes_back || member.taken.is_some() || !member.is_selected {
            update
        } else if let Some(stable) =
            stable.filter(|it| target.is_some() && !state.is_on_stable() && !it.is_outline)
        {
            let join =
                is_joining(state, member, stable.name()).then(|| task(Some(stable), Purpose::Join));
            match cx.rolls_back_on_failure() && member.is_harmed && was_excused(state, member) {
                true => {
                    (!member.has(state.stable())).then(|| task(Some(stable), Purpose::Rollback))
                }
                false => join.filter(|it| it.due != Due::Never).or(update),
            }
        } else {
            update
        };
        (member.must_go_back, member.next, member.fix) = (goes_back, next, fix);
    }
}

/// The one rule for going back, whoever asked for it and whatever the spec says now.
fn must_go_back(cx: Context, state: &State, member: &Member) -> bool {
    let revision = member.revision_to_undo();
    let verdict = state.verdict(revision);
    if revision.is_none() || revision == state.stable() {
        return false;
    }
    // A revision that the history lacks, such as one left by an earlier release, is undone whenever
    // the current one is.
    let follows = verdict.is_none() && state.stable().is_some();
    if state.undoes_everywhere(cx, if follows { state.revision() } else { revision }) {
        return true;
    }
    let is_harmed = member.is_harmed || member.silence == Some(Silence::Lost);
    let evidence = state.evidence_of(member.node.name).filter(|_| state.is_current(revision));
    cx.rolls_back_on_failure()
        && match verdict {
            Some(Verdict::Rejected) => is_harmed || evidence.is_some(),
            // With no stable revision, going back removes the plugin, so a transient fault must not
            // cause it.
            Some(Verdict::Superseded) => {
                is_harmed && (state.stable().is_some() || state.breaker().is_open())
            }
            // Too few have failed to stop the revision, but this node is not getting better.
            Some(Verdict::Rolling | Verdict::Passed) => {
                member.is_harmed && was_excused(state, member)
                    || is_harmed
                        && evidence
                            .is_some_and(|it| cx.timers.passed(it.at, cx.observation_window()))
            }
            Some(Verdict::Stable) | None => false,
        }
}

/// Whether the node's last change does not count against the revision, because the plugin was
/// unhealthy before it. If the node goes back and recovers, its next try does count.
fn was_excused(state: &State, member: &Member) -> bool {
    member.outcome_in(&state.ledger).is_some_and(|it| it.attempt.excused && it.claimed)
}

/// The task, and when it is due after the node's last `failure` at it.
fn after<'a>(
    cx: Context,
    failure: Option<&Outcome>,
    target: Option<Target<'a>>,
    purpose: Purpose,
) -> NextTask<'a> {
    let Some(failure) = failure else {
        return NextTask { target, purpose, due: Due::Now, retries: 0 };
    };
    let may_pass = purpose.goes_back()
        || failure.reason.is_some_and(|it| {
            it == Reason::FetchFailed || it.fault() == Fault::Node && !failure.claimed
        });
    let retries = failure.attempt.retries;
    let due = match failure.phase != TaskPhase::Skipped && may_pass && retries < MAX_RETRIES {
        true if cx.timers.passed(failure.finished_at, Duration::from_secs(4_u64.pow(retries))) => {
            Due::Now
        }
        true => Due::Later,
        false => Due::Never,
    };
    NextTask { target, purpose, due, retries: retries.saturating_add(1) }
}

/// Whether the node needs `target`. After a retry, so does a node that has it and is unhealthy. A
/// node that had to go back from it waits for a retry or a new revision.
fn needs(state: &State, member: &Member, target: &Target) -> bool {
    let is_retried =
        member.reports(Health::Unhealthy) && member.outcome_in(&state.ledger).is_none();
    let has_gone_back = !member.has(state.revision())
        && member.failure(&state.ledger, Some(target)).is_none()
        && state.evidence_of(member.node.name).is_some_and(|it| it.reason.fault() != Fault::Origin);
    (!member.has_exactly(target) || is_retried)
        && !state.breaker().is_open()
        && !has_gone_back
        && member.is_eligible()
        && member.taken.is_none()
}

/// Whether the node should get the stable revision first. It must be in the scope that the stable
/// revision passed its steps for, and have no plugin or, while the breaker is open, an older stable
/// revision.
fn is_joining(state: &State, member: &Member, stable: &RevisionName) -> bool {
    let is_behind = member.installed.is_none_or(|it| {
        let is_good = state.verdict(Some(&it.revision)) == Some(Verdict::Stable);
        state.breaker().is_open() && is_good && it.revision != *stable
    });
    is_behind
        && member.outcome_in(&state.ledger).is_none_or(|it| it.revision.as_ref() == Some(stable))
        && state.ledger.stable_scope.as_ref().is_some_and(|it| support::admits(it, member.node))
}
