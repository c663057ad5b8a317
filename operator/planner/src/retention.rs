//! Ends tasks that have lost their node or release, and deletes what is no longer needed.

use std::time::Duration;

use refit_api::{Reason, RevisionName, SyncTask, TaskPhase};

use crate::{
    Action, Fleet, chores,
    fleet::{Filed, is_for_history},
    node::{NodeView, Stage, in_step},
    queue,
    round::{Orders, Round},
};

const KEEP_FINISHED: Duration = Duration::from_hours(24);
const KEEP_FAILED: Duration = Duration::from_hours(7 * 24);

pub(crate) fn plan(round: &Round, orders: &mut Orders) {
    let fleet = round.fleet;
    for task in fleet.tasks.values() {
        let node = round.nodes.get(&*task.spec.node_name);
        let end = |phase, reason| Some(queue::set_aside(round, task, phase, reason));
        let action = match (task.phase(), node) {
            (phase, _) if phase.is_final() && !is_settled(round, task, node) => None,
            (phase, _) if phase.is_final() => {
                orders.plan.settled.extend(is_for_history(task).then(|| task.id()));
                is_spent(round, task, node).then(|| Action::DeleteTask(task.id()))
            }
            (TaskPhase::Running, None) => end(TaskPhase::Failed, Reason::NodeDeleted),
            (_, None) => {
                let message = Some(format!("there is no Node {}", task.spec.node_name).into());
                Some(queue::set_aside_with(
                    round,
                    task,
                    TaskPhase::Cancelled,
                    Reason::NodeDeleted,
                    message,
                ))
            }
            (TaskPhase::Running, Some(_)) => None,
            (_, Some(node)) if node.is_chore(task) => None,
            _ if task.changes().is_some_and(|plugin| fleet.releases.contains_key(plugin)) => None,
            _ => end(TaskPhase::Cancelled, Reason::Superseded),
        };
        orders.plan.actions.extend(action);
    }
    prune_history(round, orders);
    let unused = |revision: &&RevisionName| !is_in_use(fleet, revision);
    let revisions = fleet.revisions.keys().filter(unused).cloned().map(Action::DeleteRevision);
    let downloads = fleet.downloads.keys().filter(unused).cloned().map(Action::DeleteDownloads);
    orders.plan.actions.extend(revisions.chain(downloads));
}

/// Whether a finished task has been accounted for by everyone.
fn is_settled(round: &Round, task: &SyncTask, node: Option<&NodeView>) -> bool {
    let is_needed =
        |node: &NodeView| node.stage(task) != Stage::Done || chores::awaits_storing(round, task);
    round.fleet.audited().contains(task.nonce()) && !node.is_some_and(is_needed)
}

fn is_spent(round: &Round, task: &SyncTask, node: Option<&NodeView>) -> bool {
    let Some(status) = &task.status else { return false };
    // A download that is retried says nothing that its successor does not.
    let is_worth_keeping =
        status.phase == TaskPhase::Failed && status.reason != Some(Reason::FetchFailed);
    let has_successor = node.filter(|_| task.changes().is_some()).is_some_and(|node| {
        answered_after(node, task.spec.sequence).any(|later| later.changes() == task.changes())
            || node.has_gone_on(task)
    });
    let keep = if status.phase == TaskPhase::Failed { KEEP_FAILED } else { KEEP_FINISHED };
    (has_successor && !is_worth_keeping)
        || chores::is_spent_inventory(round, task)
        || status.finished_at.is_none_or(|finished| round.timers.passed(finished, keep))
}

fn answered_after<'a>(node: &NodeView<'a>, sequence: u64) -> impl Iterator<Item = &'a SyncTask> {
    let later = node.tasks.iter().copied().filter(move |task| task.spec.sequence > sequence);
    later.filter(|task| task.receipt().is_some())
}

fn prune_history(round: &Round, orders: &mut Orders) {
    let mut node_of = in_step(round.nodes);
    for (name, history) in &round.fleet.history.by_node {
        let node = node_of(name);
        for (index, task) in history.iter().enumerate() {
            let is_followed = |next: &Filed| task.is_of_the_same_plugin(next);
            let is_answered_over = |node: &NodeView| {
                answered_after(node, task.sequence).any(|later| task.is_of_the_plugin_of(later))
            };
            if history.get(index + 1).is_some_and(is_followed)
                || node.is_some_and(is_answered_over)
                || task.finished_at.is_none_or(|at| round.timers.passed(at, KEEP_FINISHED))
            {
                orders.push(Action::DeleteTask(task.name.clone()));
            }
        }
    }
}

/// Whether any node has the revision, is getting it, or may return to it.
fn is_in_use(fleet: &Fleet, revision: &RevisionName) -> bool {
    let is_it = |name: Option<&RevisionName>| name == Some(revision);
    let wanted = fleet.releases.values().any(|release| {
        release.is_foreign && revision.starts_with(&*release.name)
            || is_it(release.revision().ok().map(|it| &it.reference.name))
            || is_it(release.status.revision.as_ref())
            || is_it(release.status.stable_revision.as_ref())
    });
    let installed = || {
        let statuses = fleet.records.values().filter_map(|record| record.status.as_ref());
        statuses.flat_map(|status| &status.plugins).any(|plugin| plugin.revision == *revision)
    };
    let on_its_way = || {
        fleet.tasks.values().any(|task| {
            let inbox = fleet.records.get(&task.spec.node_name).map(|record| &record.spec.inbox);
            let is_latest = || inbox.into_iter().flatten().any(|it| it.task == task.id());
            is_it(task.revision())
                && (!task.phase().is_final() || task.phase() == TaskPhase::Succeeded && is_latest())
        })
    };
    wanted || installed() || on_its_way()
}
