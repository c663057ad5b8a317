//! A node that is ready for a disruptive change is drained before it may claim it. Since that
//! comes after the download, a wrong URL evicts nothing.

use refit_api::{Message, Reason, SyncTask, TaskPhase};

use crate::{
    Drain, DrainState, observe::NodeView, output::Output, queue, release::context::Context,
};

/// `Ok` with whether the task is cleared by a drain; `Err` with what the drain waits for.
pub(super) fn attend(
    cx: Context,
    node: &NodeView,
    task: &SyncTask,
    output: &mut Output,
) -> Result<bool, Message> {
    if !node.awaits_drain(task) {
        let wakes = task.status.as_ref().map_or(0, |status| status.wakes);
        return Ok(node.dispatch_of(task).is_some_and(|it| it.drained && it.wakes == wakes));
    }
    if node.node.is_cordoned {
        output.plan.drains.push(Drain { node: node.name.clone(), task: task.nonce().into() });
    }
    let obstacle = match cx.fleet.reports.drains.get(task.nonce()) {
        Some(DrainState::Done) if node.node.is_cordoned => return Ok(true),
        Some(DrainState::Waiting(obstacle)) => obstacle.clone(),
        _ => "it is being cordoned and its pods listed".into(),
    };
    let timeout = cx.rules.drain_timeout;
    if cx.timers.lasted(("draining", task.nonce()), timeout.duration()) {
        let message = Some(format!("not drained after {timeout}: {obstacle}"));
        let end = (TaskPhase::Failed, Reason::DrainTimeout);
        output.push(queue::withdraw_with(cx.round, task, end, message));
    }
    Err(obstacle)
}
