//! Why nothing is being dispatched.

use refit_api::{Control, Hold, HoldReason};

use crate::release::{
    context::Context,
    dependency,
    member::{Member, names},
    schedule::{Schedule, Wait, is_unavailable},
    state::State,
};

/// While the breaker is open, what keeps a node from going back matters most.
pub(super) fn gravest(
    cx: Context,
    state: &State,
    members: &[Member],
    schedule: &Schedule,
    holds: Vec<Hold>,
) -> Option<Hold> {
    let waiting = of_waits(cx, state, members, schedule);
    if !state.breaker().is_open() || cx.release.is_deleted() {
        return holds.into_iter().chain(waiting).min_by_key(|hold| hold.reason);
    }
    let refusal = holds.into_iter().find(|it| it.reason == HoldReason::WriteRefused);
    let advice = "apply a fixed revision, or try this one again with";
    (refusal.or(waiting).filter(|_| members.iter().any(|it| it.must_go_back)))
        .or(Some(cx.hold_until(Control::Retry, state.revision()?, HoldReason::BreakerOpen, advice)))
}

/// Waiting for a task in flight is progress, and no hold.
fn of_waits(
    cx: Context,
    state: &State,
    members: &[Member],
    Schedule { waits, moving }: &Schedule,
) -> Option<Hold> {
    let draining = waits.values().filter(|wait| matches!(wait, Wait::Drain(_))).count();
    let reason = |wait: &Wait| match wait {
        _ if *moving > draining => None,
        Wait::Budget | Wait::Zone if draining == 0 => Some(HoldReason::BudgetFull),
        Wait::Window(_) => Some(HoldReason::Window),
        Wait::Dependency(_) | Wait::Dependent(_) => Some(HoldReason::Dependency),
        Wait::Drain(_) => Some(HoldReason::Draining),
        Wait::Busy(_) => Some(HoldReason::NodeBusy),
        _ => None,
    };
    let (reason, wait) =
        waits.values().filter_map(|it| Some((reason(it)?, it))).min_by_key(|it| it.0)?;
    if reason == HoldReason::BudgetFull {
        let names = names(members.iter().filter(|member| is_unavailable(member)))?;
        let (control, advice) = match state.breaker().is_open() {
            true => (Control::Abort, "to write off dead nodes and go on, repeat"),
            false => (
                Control::Retry,
                "apply a fixed revision, or reinstall and write off dead nodes with",
            ),
        };
        let advice = format!("the budget is used up by {names}, unhealthy or silent; {advice}");
        return Some(cx.hold_until(control, state.revision()?, reason, &advice));
    }
    let names = names(members.iter().filter(|it| waits.get(it.node.name) == Some(wait)))?;
    let until = if let Wait::Window(opening) = wait { Some(*opening) } else { None };
    Some(Hold { until, ..Hold::new(reason, format!("{names}: {}", describe_wait(cx, wait))) })
}

pub(crate) fn describe_wait(cx: Context, wait: &Wait) -> String {
    match wait {
        Wait::Offline => "it is not online, and its task waits in the queue".into(),
        Wait::Stalled => "it did not claim its task, or its download stalled".into(),
        Wait::Held(reason) => format!("the rollout is held: {reason}"),
        Wait::Step => "its turn is in a later step".into(),
        Wait::Dependency(it) => {
            format!("waiting for {} to be healthy first", dependency::describe(cx.fleet, it))
        }
        Wait::Dependent(other) => {
            format!("waiting for {other}, which depends on the plugin, to leave")
        }
        Wait::Window(opening) => {
            format!("outside the maintenance windows; the next opens at {opening:.0}")
        }
        Wait::Busy(Some(task)) => format!("waiting for the task {task} to end"),
        Wait::Busy(None) => "waiting for another task to end".into(),
        Wait::Budget => "the budget is full".into(),
        Wait::Zone => "its zone's budget is full, or it is another zone's turn".into(),
        Wait::Holder => {
            "the peers that would serve its artifacts are busy, or still fetching them".into()
        }
        Wait::Drain(obstacle) => format!("draining: {obstacle}"),
    }
}
