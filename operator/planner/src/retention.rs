//! Ends tasks that have lost their node or release, and deletes what is no longer needed.

use std::time::Duration;

use refit_api::{HistoryEntry, Reason, RevisionName, SyncTask, TaskPhase, Verdict};

use crate::fleet::{ArchivedTask, is_for_archive};
use crate::observe::{NodeView, TaskStage, sorted_lookup};
use crate::{Action, Fleet, output::Output, queue, round::Round, standalone};

const KEEP_FINISHED: Duration = Duration::from_hours(24);
const KEEP_FAILED: Duration = Duration::from_hours(7 * 24);

pub(crate) fn plan(round: &Round, output: &mut Output) {
    let fleet = round.fleet;
    for task in fleet.tasks.values() {
        let node = round.nodes.get(&*task.spec.node_name);
        let action = match (task.phase(), node) {
            (phase, _) if phase.is_final() && !is_settled(round, task, node) => None,
            (phase, _) if phase.is_final() => {
                output.plan.settled.extend(is_for_archive(task).then(|| task.id()));
                is_expendable(round, task, node).then(|| Action::DeleteTask(task.id()))
            }
            (_, None) => {
                let note = format!("there is no Node {}", task.spec.node_name);
                Some(queue::withdraw(round, task, Reason::NodeDeleted, Some(&note)))
            }
            (TaskPhase::Running, Some(_)) => None,
            (_, Some(node)) if node.is_standalone(task) => None,
            _ if task.changes().is_some_and(|plugin| fleet.releases.contains_key(plugin)) => None,
            _ => Some(queue::withdraw(round, task, Reason::Superseded, None)),
        };
        output.push(action);
    }
    prune_archive(round, output);
    let unused = |revision: &&RevisionName| !is_in_use(fleet, revision);
    let revisions = fleet.revisions.keys().filter(unused).cloned().map(Action::DeleteRevision);
    let downloads = fleet.downloads.keys().filter(unused).cloned().map(Action::DeleteDownloads);
    output.plan.actions.extend(revisions.chain(downloads));
}

/// Whether a finished task has been audited, its node has accounted for it, and any inventory in it
/// is stored.
fn is_settled(round: &Round, task: &SyncTask, node: Option<&NodeView>) -> bool {
    let is_needed = |node: &NodeView| {
        node.stage(task) != TaskStage::Done || standalone::awaits_storing(round, task)
    };
    round.fleet.audited().contains(task.nonce()) && !node.is_some_and(is_needed)
}

fn is_expendable(round: &Round, task: &SyncTask, node: Option<&NodeView>) -> bool {
    let Some(status) = &task.status else { return false };
    // A failed download is not kept once it has been retried, since the later task says as much.
    let is_worth_keeping =
        status.phase == TaskPhase::Failed && status.reason != Some(Reason::FetchFailed);
    let has_successor = node.filter(|_| task.changes().is_some()).is_some_and(|node| {
        answered_after(node, task.spec.sequence).any(|later| later.changes() == task.changes())
            || node.has_later_change(task)
    });
    let keep = if status.phase == TaskPhase::Failed { KEEP_FAILED } else { KEEP_FINISHED };
    (has_successor && !is_worth_keeping)
        || standalone::is_expendable_inventory(round, task)
        || status.finished_at.is_none_or(|finished| round.timers.passed(finished, keep))
}

fn answered_after<'a>(node: &NodeView<'a>, sequence: u64) -> impl Iterator<Item = &'a SyncTask> {
    let later = node.tasks.iter().copied().filter(move |task| task.spec.sequence > sequence);
    later.filter(|task| task.receipt().is_some())
}

fn prune_archive(round: &Round, output: &mut Output) {
    let mut node_of = sorted_lookup(round.nodes);
    for (name, archive) in &round.fleet.archive.by_node {
        let node = node_of(name);
        for (index, task) in archive.iter().enumerate() {
            let is_followed = |next: &ArchivedTask| next.plugin == task.plugin;
            let is_answered_over = |node: &NodeView| {
                answered_after(node, task.sequence).any(|later| task.is_of_the_plugin_of(later))
            };
            if archive.get(index + 1).is_some_and(is_followed)
                || node.is_some_and(is_answered_over)
                || task.finished_at.is_none_or(|at| round.timers.passed(at, KEEP_FINISHED))
            {
                output.push(Action::DeleteTask(task.name.clone()));
            }
        }
    }
}

/// Whether any node has the revision, is getting it, or may return to it.
fn is_in_use(fleet: &Fleet, revision: &RevisionName) -> bool {
    let is_it = |name: Option<&RevisionName>| name == Some(revision);
    let is_target = |it: &HistoryEntry| {
        it.revision == *revision && matches!(it.verdict, Verdict::Passed | Verdict::Stable)
    };
    let wanted = fleet.releases.values().any(|release| {
        release.is_unreadable && revision.starts_with(&*release.name)
            || is_it(release.revision().ok().map(|it| &it.reference.name))
            || is_it(release.status.revision.as_ref())
            || is_it(release.status.stable_revision.as_ref())
            || release.status.history.iter().any(is_target)
    });
    let installed = || {
        let statuses =
            fleet.node_capabilities.values().filter_map(|capability| capability.status.as_ref());
        statuses.flat_map(|status| &status.plugins).any(|plugin| plugin.revision == *revision)
    };
    let on_its_way = || {
        fleet.tasks.values().any(|task| {
            let capability = fleet.node_capabilities.get(&task.spec.node_name);
            let is_latest =
                || capability.is_some_and(|it| it.spec.inbox.iter().any(|it| it.task == task.id()));
            is_it(task.revision())
                && (!task.phase().is_final() || task.phase() == TaskPhase::Succeeded && is_latest())
        })
    };
    wanted || installed() || on_its_way()
}
