//! When a deleted release may go: once its plugin is off the nodes, or in bounded time.

use refit_api::{DeletionPolicy, SyncTask};

use crate::{
    Event,
    release::{
        advance::REMOVAL_PATIENCE,
        context::Context,
        member::{Member, names},
    },
};

pub(super) fn remains_on(cx: Context, member: &Member) -> bool {
    cx.release.safeguards.deletion_policy == DeletionPolicy::Remove
        && (member.installed.is_some() || member.taken.is_some())
}

/// `Some` once nothing remains, or only what cannot be removed, which an Event then names.
pub(super) fn finish(cx: Context, members: &[Member]) -> Option<Vec<Event>> {
    // A node that has stalled once is woken again and again, which is no progress.
    let is_untried = |task: &&SyncTask| task.status.as_ref().is_none_or(|status| status.wakes == 0);
    let is_moving = members.iter().any(|it| {
        it.taken.is_some() && it.is_answering()
            || it.awaits_first_try() && !it.has_stalled() && it.unclaimed.iter().all(is_untried)
    });
    let left = || members.iter().filter(|member| remains_on(cx, member));
    let is_done = !is_moving
        && match left().count() {
            0 => members.iter().all(|member| member.unclaimed.is_empty()),
            count => cx.timers.lasted(("deleting", cx.release.uid(), count), REMOVAL_PATIENCE),
        };
    let note = |names| {
        format!(
            "gave up on removing the plugin from {names}; their NodeCapabilities list it, and \
             applying and deleting this release again removes it"
        )
    };
    is_done.then(|| Vec::from_iter(names(left()).map(|it| Event::warning("LeftBehind", note(it)))))
}
