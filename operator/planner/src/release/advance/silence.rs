//! Nodes that stop answering after they were touched: first a hold, then a failure.

use std::time::Duration;

use refit_api::{
    Content, Disruption, Hold, HoldReason, Ledger, Liveness, NodeClass, Operation, SyncTask,
};

use crate::observe::NodeView;
use crate::release::context::Context;
use crate::release::member::{Member, Silence, names};

/// The extra time that a node gets beyond its health deadlines, and the time to answer a health
/// request.
const MARGIN: Duration = Duration::from_secs(60);
/// An edge link that is down for less than this is an everyday event.
const EDGE_PATIENCE: Duration = Duration::from_mins(10);
/// How long a removal waits for a node that it cannot reach.
pub(crate) const REMOVAL_PATIENCE: Duration = Duration::from_mins(5);

pub(super) fn assess(cx: Context, ledger: &Ledger, member: &Member) -> Option<Silence> {
    let (timers, node) = (cx.timers, member.node);
    let claimed = member.taken.and_then(|task| Some((task, task.claimed_at()?)));
    let is_asked = unanswered_request(cx, member);
    let is_late =
        claimed.is_some_and(|(task, _)| is_overdue(cx, node, task)) || is_asked == Some(true);
    let is_rebooting = claimed.is_some_and(|(task, _)| task.spec.disruption == Disruption::Reboot);
    if (node.is_online() || is_rebooting) && !is_late {
        return None;
    }

    let finished = member.outcome.as_deref().filter(|outcome| outcome.claimed);
    let (serial, touched_at) = (claimed.map(|(task, at)| (task.spec.attempt.serial, at)))
        .or(finished.map(|outcome| (outcome.attempt.serial, outcome.finished_at)))?;
    if serial < ledger.written_off_before || node.capability.is_some_and(|it| it.spec.retiring) {
        return Some(Silence::WrittenOff);
    }
    if ledger.lost_nodes.contains(node.name) {
        return Some(Silence::Lost);
    }
    let situation = ("silent", cx.release.uid(), node.name);
    let is_observed = claimed.is_some()
        || is_asked.is_some()
        || timers.is_running(situation)
        || !timers.passed(touched_at, cx.observation_window());
    let since = is_observed.then(|| timers.since(situation))?;

    let is_removing = claimed.is_some_and(|(task, _)| task.spec.operation == Operation::Remove);
    let others = node.change_by_another(&cx.release.name).filter(|it| it.claimed_at().is_some());
    if is_removing && timers.passed(since, REMOVAL_PATIENCE)
        || others.is_some_and(|it| is_overdue(cx, node, it))
    {
        return Some(Silence::WrittenOff);
    }
    // After a failover or an outage, nodes that were touched before it get time to reconnect.
    let is_lost = !is_disturbed(cx, node)
        && patience(cx, ledger, member, is_late).is_some_and(|it| timers.passed(since, it))
        && (touched_at >= timers.watching_since
            || timers.passed(timers.watching_since, cx.round.settings.grace));
    Some(if is_lost { Silence::Lost } else { Silence::Recent })
}

/// Whether another release is draining, restarting or rebooting the node, or may just have.
pub(super) fn is_disturbed(cx: Context, node: &NodeView) -> bool {
    let (timers, grace) = (cx.timers, cx.round.settings.grace);
    let change = ("disturbed", cx.release.uid(), node.name);
    // A node that has rebooted does not know the time yet, and dates its receipt too early.
    let was_seen = node.change_by_another(&cx.release.name).is_some()
        || timers.is_running(change) && !timers.lasted((change, "over"), grace);
    was_seen.then(|| timers.since(change)).is_some()
        || node.last_change_by_another(&cx.release.name).is_some_and(|at| !timers.passed(at, grace))
}

/// How long this kind of silence must last to be a failure. `None` for a node that its peers only
/// suspect, unless it is also late with an answer.
fn patience(cx: Context, ledger: &Ledger, member: &Member, is_late: bool) -> Option<Duration> {
    // The node may since have undone its last install, on a bulletin.
    let last = member.outcome.as_ref().and_then(|it| cx.fleet.revisions.get(it.revision.as_ref()?));
    let now = content_of(cx, member.node, member.taken, &cx.release.name);
    let mut contents = now.into_iter().chain(last.map(|it| &it.content));
    match member.node.liveness {
        Some(Liveness::Left) => Some(cx.round.settings.grace),
        Some(Liveness::Suspect) if !is_late => None,
        _ if member.node.class() == Some(NodeClass::Edge) => Some(EDGE_PATIENCE),
        // A kubelet that the plugin restarted is not Ready for a while, even when all is well.
        _ if !member.node.node.ready && contents.any(|it| it.restarts() > 0 || it.reboots()) => {
            Some(cx.round.settings.grace)
        }
        // The workload check is given time to find the cause.
        _ if member.node.node.reports_unready
            && ledger.steps.baselines.iter().any(|it| it.node == *member.node.name) =>
        {
            Some(cx.round.settings.grace)
        }
        _ => Some(Duration::ZERO),
    }
}

/// What the task installs, or else what the node has of the plugin.
fn content_of<'a>(
    cx: Context<'a>,
    node: &NodeView,
    task: Option<&SyncTask>,
    plugin: &str,
) -> Option<&'a Content> {
    match task.and_then(|task| Some((task.revision()?, task.spec.variant))) {
        Some((revision, variant)) => cx.fleet.revisions.get(revision)?.content.variant(variant),
        None => cx.fleet.content_of(node.plugin(plugin)?),
    }
}

/// Whether a claimed task has run for too long. The allowance counts twice: once for the new
/// revision, and once for undoing it.
fn is_overdue(cx: Context, node: &NodeView, task: &SyncTask) -> bool {
    let content = task.changes().and_then(|plugin| content_of(cx, node, Some(task), plugin));
    // A rollback reboots for the revision that it undoes, which its own content does not say.
    let is_unplanned =
        task.spec.disruption == Disruption::Reboot && !content.is_some_and(Content::reboots);
    let allowance = content.map_or(MARGIN, Content::allowance)
        + refit_api::REBOOT_ALLOWANCE * is_unplanned.into();
    cx.timers.lasted(("claimed", task.nonce()), 2 * allowance + MARGIN)
}

/// `Some` while the node owes an answer to a health request: true once that is late.
fn unanswered_request(cx: Context, member: &Member) -> Option<bool> {
    let requests = &member.node.capability?.spec.health_requests;
    let request = requests.iter().find(|request| request.plugin == cx.release.name)?;
    (member.installed?.confirmed.as_ref() != Some(&request.token))
        .then(|| cx.timers.lasted(("asked", member.node.name, &request.token), MARGIN))
}

pub(super) fn hold(members: &[Member]) -> Option<Hold> {
    let names = names(members.iter().filter(|member| member.silence == Some(Silence::Recent)))?;
    let message =
        format!("waiting for {names}, silent since being changed, to answer or be evicted");
    Some(Hold::new(HoldReason::NodeSilent, message))
}
