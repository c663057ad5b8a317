//! The waiting that any unclaimed task goes through: queued, woken, stalled and expired.

use std::time::Duration;

use refit_api::{Reason, SyncTask, SyncTaskStatus, TaskPhase};

use crate::observe::{NodeView, TaskStage};
use crate::{Action, round::Round};

/// How long an offered task may show no progress, and how long it then rests in the queue.
const STALL: Duration = Duration::from_mins(2);

/// Queues or ends a task on the operator's behalf.
pub(crate) fn withdraw(round: &Round, task: &SyncTask, why: Reason, note: Option<&str>) -> Action {
    let phase = match why {
        Reason::Held | Reason::Stalled | Reason::NodeOffline => TaskPhase::Queued,
        Reason::Expired | Reason::DrainTimeout => TaskPhase::Failed,
        _ if task.phase() == TaskPhase::Running => TaskPhase::Failed,
        _ => TaskPhase::Cancelled,
    };
    let (finished_at, message) =
        (phase.is_final().then_some(round.timers.now), note.map(Into::into));
    let old = task.status.clone().unwrap_or_default();
    let status = SyncTaskStatus { phase, reason: Some(why), message, finished_at, ..old };
    Action::WriteTaskStatus { task: task.id(), status: status.into() }
}

pub(crate) fn wake(task: &SyncTask) -> Action {
    let wakes = task.wakes().saturating_add(1);
    let status = SyncTaskStatus { phase: TaskPhase::Pending, wakes, ..SyncTaskStatus::default() };
    Action::WriteTaskStatus { task: task.id(), status: status.into() }
}

/// Queues a task that cannot start. One that waits for its node, and not for a hold, expires after
/// its TTL.
pub(crate) fn hold_back(round: &Round, task: &SyncTask, reason: Reason) -> Option<Action> {
    if task.phase() == TaskPhase::Pending {
        return Some(withdraw(round, task, reason, None));
    }
    let created = task.metadata.creation_timestamp.as_ref()?.0;
    let has_expired =
        reason != Reason::Held && round.timers.passed(created, task.spec.ttl.duration());
    has_expired.then(|| withdraw(round, task, Reason::Expired, None))
}

/// Whether an offered task has shown no progress for [`STALL`], or was queued for that reason less
/// than [`STALL`] ago.
pub(crate) fn is_stalled(round: &Round, node: &NodeView, task: &SyncTask) -> bool {
    let Some(status) = &task.status else { return false };
    let progress = (status.wakes, status.fetched_bytes, status.reason.is_some());
    let has_stood_still = || round.timers.lasted(("unclaimed", task.nonce(), progress), STALL);
    match node.stage(task) {
        TaskStage::Offered => !node.awaits_drain(task) && has_stood_still(),
        _ => status.reason == Some(Reason::Stalled) && !has_stood_still(),
    }
}
