//! A node that is ready for a disruptive change is drained before it may claim it. Since that
//! comes after the download, a wrong URL evicts nothing.

use itertools::Itertools;
use refit_api::{Message, Reason, SyncTask};

use crate::release::context::Context;
use crate::{Drain, DrainState, observe::NodeView, output::Output, queue};

/// `Ok` with whether the task is cleared by a drain; `Err` with what the drain waits for.
pub(super) fn attend(
    cx: Context,
    node: &NodeView,
    task: &SyncTask,
    output: &mut Output,
) -> Result<bool, Message> {
    if !node.awaits_drain(task) {
        return Ok(node.dispatch_of(task).is_some_and(|it| it.drained && it.wakes == task.wakes()));
    }
    if !cx.round.disrupted.contains(node.name) {
        let others = cx.round.disrupted.iter().take(3).join(", ");
        return Err(format!(
            "it waits for its turn, under disruptions.maxUnavailable, after {others}"
        )
        .into());
    }
    if node.node.is_cordoned {
        let (node, rules) = (node.name.clone(), cx.rules.drain.clone());
        output.plan.drains.push(Drain {
            node,
            task: task.nonce().into(),
            rules,
            is_rollback: task.is_rollback(),
        });
    }
    let obstacle = match cx.fleet.reports.drains.get(task.nonce()) {
        Some(DrainState::Done) if node.node.is_cordoned => return Ok(true),
        Some(DrainState::Waiting(obstacle)) => obstacle.clone(),
        _ => "it is being cordoned and its pods listed".into(),
    };
    let timeout = cx.rules.drain_timeout;
    if cx.timers.lasted(("draining", task.nonce()), timeout.duration()) {
        let note = format!("not drained after {timeout}: {obstacle}");
        output.push(queue::withdraw(cx.round, task, Reason::DrainTimeout, Some(&note)));
    }
    Err(obstacle)
}
