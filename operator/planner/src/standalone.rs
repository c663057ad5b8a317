//! Tasks outside any rollout: Verify, Inventory, and the second delivery of a task. They take a
//! node only when no change wants it.

use std::time::Duration;

use refit_api::{InventoryKind, Operation, Reason, SyncTask, SyncTaskSpec, TaskPhase};

use crate::observe::{NodeView, TaskStage};
use crate::{Action, hash::stable_hash, output::Output, queue, round::Round};

/// How many may wait for one node. The oldest make room.
const BACKLOG: usize = 16;
/// How many inventories may be on their way at once, since each passes through the cache.
const INVENTORIES_AT_ONCE: usize = 8;
/// With more writes than this waiting, inventories wait for them.
const BUSY: usize = 16;
/// A node's inventory is asked for at most this often, unless it has just been found wrong.
const INVENTORY_PAUSE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_mins(5);
/// A new leader's list of tasks may be stale. Its watch has caught up by then.
const CATCH_UP: Duration = Duration::from_secs(15);

pub(crate) fn plan<'a>(round: &Round<'a>, output: &mut Output<'a>) {
    let is_busy = output.plan.actions.len() + output.dispatches.len() > BUSY;
    let mut under_way = 0;
    for node in round.nodes.values() {
        dispatch(round, node, output);
        redispatch_claimed(round, node, output);
        let unstored = inventories(node).filter(|task| awaits_storing(round, task));
        let oldest = unstored.min_by_key(|task| task.finished_at());
        output.plan.inventories.extend(oldest.filter(|_| !is_busy).map(SyncTask::id));
        let is_open =
            |task: &SyncTask| matches!(task.phase(), TaskPhase::Pending | TaskPhase::Running);
        under_way += usize::from(oldest.is_some() || inventories(node).any(is_open));
    }
    if is_busy || !round.fleet.reports.are_inventories_listed {
        return;
    }
    let free = round.nodes.values().filter(|node| !output.reserved.contains(node.name));
    let due = free.filter(|node| needs_inventory(round, node));
    let requests: Vec<_> =
        due.take(INVENTORIES_AT_ONCE.saturating_sub(under_way)).map(request_inventory).collect();
    output.plan.actions.extend(requests);
}

fn dispatch<'a>(round: &Round, node: &NodeView<'a>, output: &mut Output<'a>) {
    let mut waiting: Vec<_> = (node.tasks.iter().copied())
        .filter(|task| node.is_standalone(task) && node.stage(task).is_unclaimed())
        .collect();
    waiting.sort_by_key(|task| task.metadata.creation_timestamp.as_ref().map(|it| it.0));
    let excess = waiting.drain(..waiting.len().saturating_sub(BACKLOG));
    output
        .plan
        .actions
        .extend(excess.map(|task| queue::withdraw(round, task, Reason::Superseded, None)));

    for task in waiting {
        let is_stalled = || queue::is_stalled(round, node, task);
        let last = node.status().and_then(|status| status.last_task.as_ref());
        if task.changes().is_some() && last != Some(&task.id()) && !has_caught_up(round) {
            continue;
        }
        let obstacle = if node.is_online() {
            is_stalled().then_some(Reason::Stalled)
        } else {
            Some(Reason::NodeOffline)
        };
        if let Some(reason) = obstacle {
            output.push(queue::hold_back(round, task, reason));
        } else if node.is_free_for(Some(task)) && output.reserved.insert(node.name) {
            if node.stage(task) == TaskStage::Queued {
                output.push(queue::wake(task));
                continue;
            }
            let base =
                round.fleet.reports.inventories.get(node.name).filter(|_| is_inventory(task));
            let dispatch = output.dispatch(round, node, task);
            dispatch.redelivery = task.changes().is_some();
            dispatch.inventory_base = base.cloned();
        }
    }
}

/// Dispatches a claimed task again if its dispatch is gone, as when a NodeCapability is deleted.
/// Only the node can end that task, which would otherwise block it for good.
fn redispatch_claimed<'a>(round: &Round, node: &NodeView<'a>, output: &mut Output<'a>) {
    let claimed = node.active_task().filter(|task| task.phase() == TaskPhase::Running);
    if let Some(task) = claimed.filter(|task| node.is_online() && node.dispatch_of(task).is_none())
        && has_caught_up(round)
    {
        output.dispatch(round, node, task);
    }
}

/// Whether the watch of tasks has caught up. Until then, a finished task may still look unfinished.
fn has_caught_up(round: &Round) -> bool {
    round.timers.passed(round.timers.watching_since, CATCH_UP)
}

fn is_inventory(task: &SyncTask) -> bool {
    task.spec.operation == Operation::Inventory
}

fn inventories<'a>(node: &NodeView<'a>) -> impl DoubleEndedIterator<Item = &'a SyncTask> {
    node.tasks.iter().copied().filter(|task| is_inventory(task))
}

pub(crate) fn awaits_storing(round: &Round, task: &SyncTask) -> bool {
    is_inventory(task)
        && task.receipt().is_some()
        && !round.fleet.reports.stored_inventories.contains(task.nonce())
}

fn needs_inventory(round: &Round, node: &NodeView) -> bool {
    let stored = round.fleet.reports.inventories.get(node.name);
    let reported = node.status().and_then(|status| status.inventory.as_ref());
    let is_outdated = reported.is_some() && reported != stored;
    let has_rested = |task: &SyncTask| {
        let has_failed = task.phase() != TaskPhase::Succeeded;
        let pause = if has_failed { PAUSE_AFTER_FAILURE } else { INVENTORY_PAUSE };
        let answer = task.receipt().and_then(|it| it.inventory.as_ref());
        let was_a_diff = answer.is_some_and(|it| it.kind != InventoryKind::Full);
        !awaits_storing(round, task)
            && task
                .finished_at()
                .is_some_and(|at| was_a_diff && stored.is_none() || round.timers.passed(at, pause))
    };
    is_outdated
        && node.is_online()
        && node.active_task().is_none()
        && inventories(node).all(has_rested)
}

/// Whether an Inventory task that the operator created can be deleted. It is kept for
/// [`INVENTORY_PAUSE`], since it paces the next one.
pub(crate) fn is_expendable_inventory(round: &Round, task: &SyncTask) -> bool {
    is_inventory(task)
        && task.spec.sequence > 0
        && task.phase() == TaskPhase::Succeeded
        && task.finished_at().is_some_and(|at| round.timers.passed(at, INVENTORY_PAUSE))
}

fn request_inventory(node: &NodeView) -> Action {
    let sequence = node.next_sequence();
    let spec = SyncTaskSpec::new(node.name.clone(), Operation::Inventory, None);
    let id = stable_hash(format!("{}/{sequence}", node.capability_uid()));
    let task = SyncTask::new(&format!("inventory-{id:016x}"), SyncTaskSpec { sequence, ..spec });
    Action::CreateTask { task: task.into(), secrets: None }
}
