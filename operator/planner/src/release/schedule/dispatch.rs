//! Creates, wakes, dispatches and withdraws a release's tasks.
//!
//! An unclaimed task passes the same gates in every round, and is withdrawn when it no longer does.

use std::time::Duration;

use itertools::Itertools;
use refit_api::{Reason, SyncTask, TaskPhase};

use super::wait::{Wait, Waits};
use super::{budget::Budget, drain, gates::Gates, probes::Probes, supply, task};
use crate::release::intake::Spec;
use crate::release::member::{Due, Member, NextTask, Purpose};
use crate::release::{advance::Progress, context::Context, state::State};
use crate::{observe::TaskStage, output::Output, queue};

/// A node that reaches the API server claims a rollback well within this.
const ROLLBACK_UNHEARD: Duration = Duration::from_secs(10);

pub(crate) struct Schedule<'a> {
    pub(crate) waits: Waits<'a>,
    /// How many nodes have a task in flight, and are answering.
    pub(crate) moving: usize,
}

/// A node whose next task is due, and the unclaimed SyncTask that already stands for it.
#[derive(Clone, Copy)]
struct DueTask<'m, 'a> {
    member: &'m Member<'a>,
    next: &'m NextTask<'a>,
    task: Option<&'a SyncTask>,
    stage: Option<TaskStage>,
}

pub(crate) fn run<'a>(
    cx: Context<'a>,
    progress: &mut Progress<'a>,
    output: &mut Output<'a>,
) -> Schedule<'a> {
    prefer_fixes(cx, progress);
    let Progress { state, members, intake, .. } = &*progress;
    // A node acts only on decisions that are stored, so that no crash can take one back.
    let is_decided = state.to_status() == cx.release.status;
    let (mut gates, mut budget) =
        (Gates::new(cx, &progress.holds, &progress.quota), Budget::new(cx, state, members));
    let mut due_tasks: Vec<_> =
        members.iter().filter_map(|it| match_tasks(cx, state, it, &mut budget, output)).collect();
    // Tasks that hold a slot come first, so that newcomers are refused instead of them.
    due_tasks.sort_by_key(|due_task| match due_task.stage {
        Some(TaskStage::Offered) => (0, false),
        Some(TaskStage::Stored) => (1, !due_task.member.node.is_online()),
        _ => (2 + u8::from(due_task.member.has_stalled()), !due_task.member.must_go_back),
    });

    let (mut room, mut waits, mut probes) =
        (supply::batch(members), Waits::new(), Probes::new(cx, progress));
    for due_task @ DueTask { member, next, task, .. } in due_tasks {
        let is_unstored = matches!(intake.spec, Spec::Taken { target, is_stored: false } if next.target.is_some_and(|it| it.name() == target.name()));
        let (node, may_act) = (member.node, is_decided && !is_unstored);
        let pending = task.filter(|task| task.phase() == TaskPhase::Pending);
        revoke(cx, state, due_task, output);
        let arranged =
            admit(cx, due_task, &mut gates, &mut budget, may_act.then_some(&mut *output))
                .and_then(|()| probes.admit(state, member, next, pending.is_some()))
                .and_then(|()| match pending.is_some() || room > 0 {
                    true => supply::arrange(cx, member, next, pending, output),
                    false => Ok(None),
                });
        // A Pending task can be claimed until its withdrawal is stored, so it keeps its slot.
        if arranged.is_ok() || pending.is_some() || arranged == Err(Wait::Baseline) {
            budget.fill(member, next.purpose.goes_back());
        }
        let may_start = may_act && room > 0 && !output.reserved.contains(node.name);
        let mut start = None;
        match (&arranged, task, pending) {
            (Err(wait), Some(task), _) => {
                output.push(queue::hold_back(cx.round, task, wait.reason()))
            }
            (Ok(supply), _, Some(task)) => {
                let drained = drain::attend(cx, node, task, output);
                if may_act && node.is_free_for(Some(task)) {
                    let dispatch = output.dispatch(cx.round, node, task);
                    (dispatch.drained, dispatch.supply) = (drained == Ok(true), supply.clone());
                }
                waits.extend(drained.err().map(|obstacle| (node.name, Wait::Drain(obstacle))));
            }
            _ if !may_start => {}
            (Ok(_), Some(task), None) => start = Some(queue::wake(task)),
            (Ok(_), None, _) => start = Some(task::create(cx, state, member, next)),
            (Err(Wait::Offline), None, _) if !task::has_expired(cx, state, member, next) => {
                start = Some(task::create(cx, state, member, next));
            }
            (Err(_), None, _) => {}
        }
        if start.is_some() {
            room -= 1;
            output.reserved.insert(node.name);
            output.push(start);
        }
        waits.extend(arranged.err().map(|wait| (node.name, wait)));
    }
    if is_decided {
        supply::stage(cx, progress, &waits, budget.moving, output);
    }
    probes.ask(cx, progress, budget.moving > 0, output);
    let moving = budget.moving - waits.values().filter(|it| **it == Wait::Baseline).count();
    Schedule { waits, moving }
}

/// Sends a node that is harmed, or cannot go back, straight to the new revision, if the gates and
/// the budget allow that now.
fn prefer_fixes<'a>(cx: Context<'a>, progress: &mut Progress<'a>) {
    let Progress { state, members, holds, quota, .. } = progress;
    if members.iter().all(|it| it.fix.is_none()) {
        return;
    }
    let (mut gates, mut budget) = (Gates::new(cx, holds, quota), Budget::new(cx, state, members));
    let is_offered = |it: &Member| {
        it.unclaimed
            .iter()
            .any(|it| it.phase() == TaskPhase::Pending && state.is_current(it.revision()))
    };
    // Offered tasks come first, since they can be claimed at any moment and already have their
    // slots.
    for member in members.iter_mut().sorted_by_key(|it| !is_offered(it)) {
        let is_stuck = member.is_harmed || member.next.is_some_and(|it| it.due != Due::Now);
        let fix = member.fix.filter(|_| is_stuck && member.is_answering() && !member.has_stalled());
        if let Some(next) = fix.or(member.next.filter(|_| is_offered(member)))
            && budget.check(member, next.purpose).is_ok()
            && gates.admit(cx, member, &next, is_offered(member)).is_ok()
        {
            budget.fill(member, next.purpose.goes_back());
            member.next = Some(next);
        }
    }
}

fn admit<'a>(
    cx: Context<'a>,
    due_task: DueTask<'_, 'a>,
    gates: &mut Gates,
    budget: &mut Budget<'a>,
    output: Option<&mut Output>,
) -> Result<(), Wait<'a>> {
    let (DueTask { member, next, task, stage }, node) = (due_task, due_task.member.node);
    if !node.is_online() || member.taken.is_some() {
        return Err(Wait::Offline);
    }
    if task.is_some_and(|task| queue::is_stalled(cx.round, node, task)) {
        return Err(Wait::Stalled);
    }
    gates.admit(cx, member, next, matches!(stage, Some(TaskStage::Offered | TaskStage::Stored)))?;
    budget.check(member, next.purpose)?;
    match node.active_task() {
        _ if node.is_free_for(task) => Ok(()),
        // A rollback goes ahead of any task that is still downloading, or waits for a drain.
        Some(other)
            if next.purpose == Purpose::Rollback
                && node.stage(other).is_unclaimed()
                && !other.is_rollback()
                && other.changes() != Some(&cx.release.name)
                && let Some(output) = output =>
        {
            output.push(queue::hold_back(cx.round, other, Reason::Held));
            Ok(())
        }
        // Only a rollback names the other task, since each new name costs the waiting release a
        // status write.
        other => {
            Err(Wait::Busy(other.filter(|_| next.purpose == Purpose::Rollback).map(SyncTask::id)))
        }
    }
}

/// Cancels the node's unclaimed tasks, all but the one that stands for its next task.
fn match_tasks<'m, 'a>(
    cx: Context,
    state: &State,
    member: &'m Member<'a>,
    budget: &mut Budget<'a>,
    output: &mut Output,
) -> Option<DueTask<'m, 'a>> {
    let next = member.next.as_ref().filter(|next| next.due == Due::Now);
    let mut kept = None;
    for &task in &member.unclaimed {
        if kept.is_none() && next.is_some_and(|next| task::stands_for(task, state, member, next)) {
            kept = Some(task);
            continue;
        }
        let is_stopped = state.breaker().is_open() && state.is_current(task.revision());
        let reason = if is_stopped { Reason::BreakerOpen } else { Reason::Superseded };
        output.push(queue::withdraw(cx.round, task, reason, None));
        if task.phase() == TaskPhase::Pending {
            budget.fill(member, task::goes_back(state, task));
        }
    }
    Some(DueTask {
        member,
        next: next?,
        task: kept,
        stage: kept.map(|task| member.node.stage(task)),
    })
}

/// A node whose way back is stored, but which may not hear of it, is told in the bulletin.
fn revoke<'a>(cx: Context, state: &State, due_task: DueTask<'_, 'a>, output: &mut Output<'a>) {
    let DueTask { member, next, task, stage } = due_task;
    let is_wanted = match next.purpose {
        Purpose::Rollback => member.must_go_back,
        // The removal waits for the Node to be Ready, which an unproven revision may be preventing.
        Purpose::Delete => {
            !member.node.is_up() && member.silence.is_some() && !member.has(state.stable())
        }
        _ => false,
    };
    let Some(task) = task.filter(|_| is_wanted) else { return };
    let is_unheard = stage == Some(TaskStage::Offered)
        && !member.node.awaits_drain(task)
        && cx.timers.lasted(("unheard", task.nonce()), ROLLBACK_UNHEARD);
    if is_unheard || member.has_stalled() || !member.is_answering() {
        let install =
            member.taken.map(SyncTask::id).or(member.installation().map(|it| it.task.clone()));
        output.revoked.entry(member.node.name).or_default().extend(install);
    }
}
