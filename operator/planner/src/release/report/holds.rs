//! Why nothing is being dispatched.

use refit_api::{Control, Hold, HoldReason, Reason};

use crate::release::schedule::{Schedule, Wait, is_unavailable};
use crate::release::{advance::Progress, context::Context, member::names};

/// The hold to report. While the breaker is open, what keeps a node from going back matters most.
pub(super) fn gravest(cx: Context, progress: &Progress, schedule: &Schedule) -> Option<Hold> {
    let Progress { state, members, holds, .. } = progress;
    let waiting = of_waits(cx, progress, schedule);
    if !state.breaker().is_open() || cx.release.is_deleted() {
        return holds.iter().cloned().chain(waiting).min_by_key(|hold| hold.reason);
    }
    let refusal = holds.iter().find(|it| it.reason == HoldReason::WriteRefused).cloned();
    let is_any_left = members.iter().any(|it| it.must_go_back);
    let (control, advice) = match is_any_left && state.undoes_everywhere(cx, state.revision()) {
        true => (Control::Abort, "nodes are going back; where that failed or a node is dead, run"),
        false => (Control::Retry, "apply a fixed revision, or try this one again with"),
    };
    let undrained = members.iter().filter(|it| it.must_go_back).find_map(|it| {
        let failure = it.outcome.as_ref().filter(|it| it.reason == Some(Reason::DrainTimeout))?;
        Some(format!(
            "{} was {}; once its pods can go, run",
            it.node.name,
            failure.message.as_ref()?
        ))
    });
    let advice = undrained.as_deref().filter(|_| control == Control::Abort).unwrap_or(advice);
    let hold = cx.hold_until(control, state.revision()?, HoldReason::BreakerOpen, advice);
    refusal.or(waiting).filter(|_| is_any_left).or(Some(hold))
}

/// The hold that the nodes' waits amount to. There is none while other tasks are making progress.
fn of_waits(cx: Context, progress: &Progress, schedule: &Schedule) -> Option<Hold> {
    let (Progress { state, members, .. }, Schedule { waits, moving }) = (progress, schedule);
    let draining = waits.values().filter(|wait| matches!(wait, Wait::Drain(_))).count();
    let is_probing = waits.values().any(|wait| *wait == Wait::Baseline);
    let reason = |wait: &Wait| match wait {
        _ if *moving > draining => None,
        Wait::Baseline => Some(HoldReason::CheckingWorkloads),
        Wait::Budget | Wait::Zone if draining == 0 && !is_probing => Some(HoldReason::BudgetFull),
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
    Some(Hold { until, ..Hold::new(reason, format!("{names}: {}", wait.describe(cx))) })
}
