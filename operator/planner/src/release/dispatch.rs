//! Turns goals into tasks, as far as the gates and the budget allow.
//!
//! An unclaimed task passes the same gates in every round, and is withdrawn when it no longer does.

use std::time::Duration;

use refit_api::{Hold, Reason, SyncTask, TaskPhase};

use super::{
    Context, drain,
    gates::{Gates, Wait, Waits},
    goal::{Goal, Lane, Turn},
    member::Member,
    report,
    slots::{Slots, goes_back},
    state::State,
    supply, task,
};
use crate::{node::Stage, queue, round::Orders};

/// A node that reaches the API server claims a rollback well within this.
const ROLLBACK_UNHEARD: Duration = Duration::from_secs(10);

/// A goal, and the unclaimed task that already serves it.
#[derive(Clone, Copy)]
struct Errand<'m, 'a> {
    member: &'m Member<'a>,
    goal: &'m Goal<'a>,
    task: Option<&'a SyncTask>,
    stage: Option<Stage>,
}

/// How many tasks one round starts for a release. The next round takes it from there, having seen
/// whatever went wrong meanwhile. It grows with the fleet, as the cost of a round does.
pub(super) fn batch(members: &[Member]) -> usize {
    (members.len() / 16).max(64)
}

/// Gives what each node waits for, and adds a hold if nothing is moving because of that.
pub(super) fn plan<'a>(
    cx: &Context<'a, '_>,
    state: &State,
    members: &[Member<'a>],
    goals: &[Option<Goal<'a>>],
    mut gates: Gates,
    holds: &mut Vec<Hold>,
    orders: &mut Orders<'a>,
) -> Waits<'a> {
    let mut slots = Slots::new(cx, state, members);
    let mut errands: Vec<_> = (members.iter().zip(goals))
        .filter_map(|(member, goal)| {
            match_tasks(cx, state, member, goal.as_ref(), &mut slots, orders)
        })
        .collect();
    // Tasks that hold a slot come first, so that newcomers are refused instead of them.
    errands.sort_by_key(|errand| match errand.stage {
        Some(Stage::Offered) => 0,
        Some(Stage::Stored) => 1 + u8::from(!errand.member.node.is_online()),
        _ => 3 + u8::from(errand.member.has_stalled()),
    });

    let (mut started, mut waits) = (0, Waits::new());
    for errand in errands {
        let Errand { member, goal, task, .. } = errand;
        revoke(cx, state, errand, orders);
        let pending = task.filter(|task| task.phase() == TaskPhase::Pending);
        let admitted = admit(cx, errand, &mut gates, &mut slots);
        let arranged =
            admitted.and_then(|()| match pending.is_some() || started < batch(members) {
                true => supply::arrange(cx, member, goal, pending, orders),
                false => Ok(None),
            });
        let (supply, wait) = match arranged {
            Ok(supply) => (supply, None),
            Err(wait) => (None, Some(wait)),
        };
        // A Pending task can be claimed until its withdrawal is stored, so it keeps its slot.
        if wait.is_none() || pending.is_some() {
            slots.fill(member, goal.lane.goes_back());
        }
        let may_start =
            gates.may_start && started < batch(members) && !orders.taken.contains(member.node.name);
        let mut start = None;
        match (&wait, task, pending) {
            (Some(wait), Some(task), _) => {
                orders.plan.actions.extend(queue::hold_back(cx.round, task, wait.reason()))
            }
            (None, _, Some(task)) => {
                let drained = drain::attend(cx, member.node, task, orders);
                if gates.may_start {
                    let dispatch = orders.ring(cx.round, member.node, task);
                    (dispatch.drained, dispatch.supply) = (drained == Ok(true), supply);
                }
                waits.extend(
                    drained.err().map(|obstacle| (member.node.name, Wait::Drain(obstacle))),
                );
            }
            _ if !may_start => {}
            (None, Some(task), None) => start = Some(queue::wake(task)),
            (None, None, _) => start = Some(task::create(cx, state, member, goal)),
            (Some(Wait::Offline), None, _) if !task::has_expired(cx, state, member, goal) => {
                start = Some(task::create(cx, state, member, goal));
            }
            (Some(_), None, _) => {}
        }
        if let Some(action) = start {
            started += 1;
            orders.taken.insert(member.node.name);
            orders.push(action);
        }
        waits.extend(wait.map(|wait| (member.node.name, wait)));
    }
    holds.extend(report::hold_for(cx, state, members, &waits, &slots));
    waits
}

fn admit<'a>(
    cx: &Context<'a, '_>,
    errand: Errand<'_, 'a>,
    gates: &mut Gates,
    slots: &mut Slots<'a, '_>,
) -> Result<(), Wait<'a>> {
    let Errand { member, goal, task, stage } = errand;
    if !member.node.is_online() || member.taken.is_some() {
        return Err(Wait::Offline);
    }
    if task.is_some_and(|task| queue::is_stalled(cx.round, member.node, task)) {
        return Err(Wait::Stalled);
    }
    gates.admit(cx, member, goal, matches!(stage, Some(Stage::Offered | Stage::Stored)))?;
    slots.check(member, goal.lane)?;
    member.node.is_free_for(task).then_some(()).ok_or(Wait::Busy)
}

/// Cancels the node's unclaimed tasks, all but the one that serves its goal.
fn match_tasks<'m, 'a>(
    cx: &Context,
    state: &State,
    member: &'m Member<'a>,
    goal: Option<&'m Goal<'a>>,
    slots: &mut Slots<'a, '_>,
    orders: &mut Orders,
) -> Option<Errand<'m, 'a>> {
    let goal = goal.filter(|goal| goal.turn == Turn::Now);
    let mut kept = None;
    for &task in &member.unclaimed {
        if kept.is_none() && goal.is_some_and(|goal| task::serves(task, state, member, goal)) {
            kept = Some(task);
            continue;
        }
        let is_stopped = state.breaker.is_open() && state.is_current(task.revision());
        let reason = if is_stopped { Reason::BreakerOpen } else { Reason::Superseded };
        orders.push(queue::set_aside(cx.round, task, TaskPhase::Cancelled, reason));
        if task.phase() == TaskPhase::Pending {
            slots.fill(member, goes_back(state, task));
        }
    }
    Some(Errand {
        member,
        goal: goal?,
        task: kept,
        stage: kept.map(|task| member.node.stage(task)),
    })
}

/// A node whose rollback is stored, but which may not hear of it, is told through its peers.
fn revoke<'a>(cx: &Context, state: &State, errand: Errand<'_, 'a>, orders: &mut Orders<'a>) {
    let Errand { member, goal, task, stage } = errand;
    let Some(task) = task.filter(|_| goal.lane == Lane::Back && state.breaker.is_open()) else {
        return;
    };
    let is_unheard = stage == Some(Stage::Offered)
        && !member.node.awaits_drain(task)
        && cx.round.timers.lasted(("unheard", task.nonce()), ROLLBACK_UNHEARD);
    if is_unheard || member.has_stalled() || member.silence.is_some() || !member.node.is_online() {
        let install =
            member.taken.map(SyncTask::id).or(member.installation().map(|it| it.task.clone()));
        orders.revoked.entry(member.node.name).or_default().extend(install);
    }
}
