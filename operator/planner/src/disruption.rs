//! The one budget for drains and reboots, over all releases. A node takes its place in it only once
//! its download has ended.

use std::collections::BTreeSet;

use refit_api::{Amount, Disruption, NodeName, SyncTask};

use crate::Fleet;
use crate::observe::{NodeView, Nodes, TaskStage};

/// The nodes that may be cordoned now.
pub(crate) fn admit<'a>(fleet: &Fleet, nodes: &Nodes<'a>, limit: Amount) -> BTreeSet<&'a NodeName> {
    let (mut admitted, mut waiting, mut used) = (BTreeSet::new(), Vec::new(), 0);
    for node in nodes.values() {
        match disrupting(node) {
            Some(task) if node.node.is_our_cordon || !node.awaits_drain(task) => {
                admitted.insert(node.name);
                used += usize::from(!is_written_off(fleet, node, task));
            }
            Some(task) => {
                waiting.push((!task.is_rollback(), &task.metadata.creation_timestamp, node.name))
            }
            // A node that is still cordoned counts until the cordon is lifted.
            None => used += usize::from(node.node.is_our_cordon),
        }
    }
    waiting.sort();
    let room = limit.of(nodes.len()).max(1).saturating_sub(used);
    admitted.extend(waiting.into_iter().take(room).map(|(.., node)| node));
    admitted
}

/// The task for which the node is ready to be drained, or has been.
fn disrupting<'a>(node: &NodeView<'a>) -> Option<&'a SyncTask> {
    node.active_task().filter(|task| {
        let was_drained = node.dispatch_of(task).is_some_and(|dispatch| dispatch.drained);
        task.spec.disruption != Disruption::None
            && node.stage(task) != TaskStage::Stored
            && (task.awaits_drain() || was_drained)
    })
}

/// A node that never came back keeps its place in the budget until a user writes it off, or its
/// release is gone.
fn is_written_off(fleet: &Fleet, node: &NodeView, task: &SyncTask) -> bool {
    let ledger = task.changes().and_then(|it| fleet.releases.get(it)?.status.ledger.as_ref());
    !node.is_online() && ledger.is_none_or(|it| task.spec.attempt.serial < it.written_off_before)
}
