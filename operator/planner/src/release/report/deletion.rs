//! When a deleted release may go: once its plugin is off the nodes, or in bounded time.

use refit_api::DeletionPolicy;

use crate::Event;
use crate::release::member::{Member, names};
use crate::release::{advance::REMOVAL_PATIENCE, context::Context};

pub(super) fn remains_on(cx: Context, member: &Member) -> bool {
    cx.release.safeguards.deletion_policy == DeletionPolicy::Remove
        && (member.installed.is_some() || member.taken.is_some())
}

/// `Some` once nothing remains, or only what cannot be removed, which an Event then names.
pub(super) fn finish(cx: Context, members: &[Member]) -> Option<Vec<Event>> {
    // A node that has stalled once is woken again and again, which is no progress.
    let is_moving = members.iter().any(|it| {
        it.taken.is_some() && it.is_answering()
            || it.awaits_first_try()
                && !it.has_stalled()
                && it.unclaimed.iter().all(|it| it.wakes() == 0)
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
