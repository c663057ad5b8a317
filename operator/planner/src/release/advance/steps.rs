//! When a canary step has passed.

use std::cmp::Reverse;

use refit_api::{Approval, Control, Disruption, Health, Hold, HoldReason, Reason, Stage};

use super::quota::{Quota, candidates, current_step, is_first_step};
use super::{bake, progress::Progress, workloads};
use crate::output::Output;
use crate::release::member::{Member, Purpose, Silence, names};
use crate::release::{context::Context, state::State};

/// How many failed downloads in a row hold the rollout, before the next node gets its turn.
const HOLDING_FETCHES: u32 = 3;

/// Passes the steps that are done. Gives the quota of the current one, or `None` after the last.
pub(super) fn advance<'a>(
    cx: Context,
    progress: &mut Progress<'a>,
    output: &mut Output<'a>,
) -> Option<Quota> {
    let Progress { state, members, intake, holds, .. } = progress;
    if state.breaker().is_open() {
        return None;
    }
    if members.iter().any(|it| needs_steps_again(state, it)) {
        state.widen();
    }
    let revision = state.revision().cloned();
    let (revision, fetching) = (revision.as_ref(), fetch_hold(state, members));
    let undrained = drain_hold(cx, state, members);
    let is_busy = fetching.is_some()
        || undrained.is_some()
        || members.iter().any(|it| it.installing(revision).is_some() && it.is_working());
    holds.extend(fetching.into_iter().chain(undrained));
    let candidates = candidates(state, members);
    let healthy = || members.iter().filter(|it| it.has(revision) && it.reports(Health::Healthy));
    let changed = || {
        let members = candidates.iter().map(|it| it.member);
        members.filter(|it| it.has(revision) || it.installing(revision).is_some())
    };
    let is_any_silent = changed().any(|it| it.silence == Some(Silence::Recent));

    let is_drained = |it: &&Member| {
        it.installed
            .and_then(|it| cx.fleet.content_of(it))
            .is_some_and(|it| it.disruption != Disruption::None)
    };
    if is_first_step(cx, state) {
        output.protected.extend(changed().filter(is_drained).map(|it| it.node.name));
    }

    while let Some(step) = current_step(cx, state) {
        let quota = Quota::new(&step, state.ledger.steps.passed == 0, &candidates);
        let done = candidates.iter().filter(|it| it.is_done).count();
        // A step that adds no node still needs its approval, or later nodes would be changed
        // without one.
        if step.approval == Approval::Manual
            && done < candidates.len()
            && let Some(hold) = approval(cx, state, &mut intake.is_promoted)
        {
            holds.push(hold);
            return Some(quota);
        }
        if is_busy
            || is_any_silent
            || candidates.iter().any(|it| it.is_waiting && quota.has_room(it.member))
        {
            return Some(quota);
        }
        let mut well: Vec<_> =
            changed().filter(|it| it.is_answering() && quota.allows(it)).collect();
        well.sort_by_key(|member| Reverse(member.installation().map(|it| it.finished_at)));
        let has_nodes = candidates.iter().any(|it| quota.allows(it.member));
        let bakes =
            done as u32 > state.ledger.steps.nodes_passed || has_nodes && !step.analysis.is_empty();
        let hold = if let Some(names) =
            names(changed().filter(|it| it.is_unhealthy && it.is_answering()))
        {
            let advice =
                format!("the step waits for {names} to stay healthy; to reinstall there, run");
            Some(cx.hold_until(Control::Retry, revision?, HoldReason::NodeUnhealthy, &advice))
        } else if !healthy().any(|it| quota.allows(it)) || well.is_empty() && has_nodes {
            holds.extend((!candidates.is_empty()).then(|| no_canary(step.node_selector.is_some())));
            return Some(quota);
        } else {
            let nodes = (changed().count(), &well[..]);
            bakes.then(|| bake::hold(cx, state, &step, members, nodes, output)).flatten()
        };
        if let Some(hold) = hold.or_else(|| workloads::hold(state, members)) {
            holds.push(hold);
            return Some(quota);
        }
        state.pass_step(done as u32, !bakes);
    }
    let is_over = !is_busy && !is_any_silent && !candidates.iter().any(|it| it.is_waiting);
    let checking = workloads::hold(state, members).filter(|_| is_over);
    state.finish_steps(is_over && checking.is_none() && healthy().next().is_some());
    holds.extend(checking);
    None
}

/// Whether the node needs another variant of the revision than the one that the steps saw on it.
fn needs_steps_again(state: &State, member: &Member) -> bool {
    let steps = &state.ledger.steps;
    let target =
        member.next.and_then(|next| next.target).filter(|_| member.is_next(Purpose::Update));
    target.is_some_and(|it| member.has(Some(it.name())) && !member.has_exactly(&it))
        && member.awaits_first_try()
        && !member.has_stalled()
        && (steps.stage == Stage::Complete
            || member.installation().is_some_and(|it| it.attempt.serial >= steps.from))
}

fn approval(cx: Context, state: &mut State, is_promoted: &mut bool) -> Option<Hold> {
    let number = state.ledger.steps.passed + 1;
    if state.ledger.steps.approved < number && std::mem::take(is_promoted) {
        state.ledger.steps.approved = number;
        state.approve(&format!("step {number} may start"));
    }
    let advice = format!("step {number} waits for approval; give it with");
    let revision = state.revision().filter(|_| state.ledger.steps.approved < number)?;
    Some(cx.hold_until(Control::Promote, revision, HoldReason::Approval, &advice))
}

fn no_canary(has_allowlist: bool) -> Hold {
    let among = if has_allowlist { " that the step's nodeSelector matches" } else { "" };
    let message =
        format!("no online node{among} is healthy on the revision, and none is left to try it");
    Hold::new(HoldReason::NoCanary, message)
}

/// Holds the rollout while a failed download is retried, if no node of that architecture has
/// fetched it yet. The origin is then the likelier cause, and other nodes would fail in the same
/// way.
fn fetch_hold(state: &State, members: &[Member]) -> Option<Hold> {
    let arch = |member: &Member| member.node.system().map(|system| system.arch);
    let has_claimed =
        |it: &Member| it.installing(state.revision()).is_some_and(|it| it.claimed_at().is_some());
    let mut fetched: Vec<_> =
        members.iter().filter(|it| it.has(state.revision()) || has_claimed(it)).map(arch).collect();
    fetched.dedup();
    let is_retrying = |it: &&Member| {
        it.next.is_some_and(|it| {
            it.purpose == Purpose::Update && (1..=HOLDING_FETCHES).contains(&it.retries)
        }) && it.outcome.as_ref().is_some_and(|it| it.reason == Some(Reason::FetchFailed))
            && it.node.is_online()
            && !it.must_go_back
            && !fetched.contains(&arch(it))
    };
    let retrying: Vec<_> = members.iter().filter(is_retrying).collect();
    let cause = retrying.first()?.outcome.as_ref()?.message.as_deref().unwrap_or_default();
    let message =
        format!("the download failed on {} and is being tried again: {cause}", names(retrying)?);
    Some(Hold::new(HoldReason::Fetching, message))
}

/// Holds the rollout after a drain has timed out. What blocked it most likely blocks the next node
/// too, which would be cordoned in vain.
fn drain_hold(cx: Context, state: &State, members: &[Member]) -> Option<Hold> {
    let (member, outcome) =
        members.iter().filter(|it| it.is_next(Purpose::Update)).find_map(|it| {
            let failure = it.failure(&state.ledger, it.next?.target.as_ref())?;
            (failure.reason == Some(Reason::DrainTimeout)).then_some((it, failure))
        })?;
    let cause = outcome.message.as_deref().unwrap_or_default();
    let advice = format!("{} was {cause}; once its pods can go, run", member.node.name);
    Some(cx.hold_until(Control::Retry, state.revision()?, HoldReason::DrainTimeout, &advice))
}
