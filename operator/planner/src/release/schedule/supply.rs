//! Where a release's nodes get their artifacts: when they are dispatched, and ahead of that.

use refit_api::{Digest, HoldReason, Staging, Supply, SyncTask, Verdict};

use super::task;
use super::wait::{Wait, Waits};
use crate::holders::{HoldersBusy, Urgency};
use crate::release::advance::{Progress, forecast};
use crate::release::member::{Member, NextTask, Purpose};
use crate::release::{context::Context, target::Target};
use crate::{observe::NodeView, output::Output};

/// How many tasks one round starts for a release. The next round takes it from there, having seen
/// whatever went wrong meanwhile. It grows with the fleet, as the cost of a round does.
pub(super) fn batch(members: &[Member]) -> usize {
    (members.len() / 16).max(64)
}

/// An offered task keeps the holders that it was given. A rollback waits for none.
pub(super) fn arrange<'a>(
    cx: Context<'a>,
    member: &Member<'a>,
    next: &NextTask<'a>,
    pending: Option<&SyncTask>,
    output: &mut Output<'a>,
) -> Result<Option<Supply>, Wait<'a>> {
    if let Some(dispatch) = pending.and_then(|task| member.node.dispatch_of(task)) {
        return Ok(dispatch.supply.clone());
    }
    let Some(target) = &next.target else { return Ok(None) };
    let may_wait = next.purpose != Purpose::Rollback && cx.round.settings.sharing;
    let urgency = if may_wait { Urgency::Install } else { Urgency::Rollback };
    book(cx, member.node, target, urgency, output).map_err(|HoldersBusy| Wait::Holder)
}

/// Books holders for the node's download. A digest that no node has fetched from these URLs may be
/// left over from another version. It gets no holder, which also makes the node skip its cache and
/// ask the origin. A stable revision is exempt, since its URLs have been tried.
fn book<'a>(
    cx: Context<'a>,
    node: &NodeView<'a>,
    target: &Target<'a>,
    urgency: Urgency,
    output: &mut Output<'a>,
) -> Result<Option<Supply>, HoldersBusy> {
    let wanted = target.digests_for(node);
    if wanted.is_empty() {
        return Ok(None);
    }
    let holders = output.holders(cx.round);
    let is_seen = |digest: &Digest| {
        let has_same_urls = |name| {
            Target::stored(cx, Some(name)).is_some_and(|it| it.urls(digest) == target.urls(digest))
        };
        holders.fetched_for.get(digest).is_some_and(|all| {
            all.contains(target.name()) || all.iter().copied().any(has_same_urls)
        })
    };
    let unseen: Vec<_> = wanted.iter().copied().filter(|digest| !is_seen(digest)).collect();
    let is_proven =
        cx.release.status.entry(target.name()).is_some_and(|it| it.verdict == Verdict::Stable);
    match unseen.is_empty() || is_proven {
        true if !cx.round.settings.sharing || !unseen.is_empty() => Ok(None),
        _ => holders.book(node, (&wanted, &unseen), urgency, cx.timers.now),
    }
}

/// While a step bakes or waits for a window, the nodes whose turn is next fill their caches.
pub(super) fn stage<'a>(
    cx: Context<'a>,
    Progress { state, members, holds, .. }: &Progress<'a>,
    waits: &Waits,
    moving: usize,
    output: &mut Output<'a>,
) {
    let is_outside_window = moving == 0 && waits.values().any(|it| matches!(it, Wait::Window(_)));
    let gravest = holds.iter().map(|hold| hold.reason).min();
    if !cx.round.settings.sharing
        || !gravest.map_or(is_outside_window, |it| it == HoldReason::Baking)
    {
        return;
    }
    let forecast = forecast(cx, state, members);
    let Some(next_step) = forecast.values().min() else { return };
    for Member { node, next, .. } in
        members.iter().filter(|it| forecast.get(&**it.node.name) == Some(next_step))
    {
        let Some(target) = next.and_then(|next| next.target) else { continue };
        // Only the task knows which layers of an image it needs.
        if output.staging.len() >= batch(members)
            || target.content_for(node).1.has_image()
            || node.is_staging(&cx.release.name, &target.digests_for(node))
        {
            continue;
        }
        // Credentials reach a node only sealed in a task.
        let may_use_origin = matches!(waits.get(node.name), Some(Wait::Window(_)))
            && target.downloads.is_some_and(|downloads| downloads.secrets.access.is_empty());
        let Ok(Some(supply)) = book(cx, node, &target, Urgency::Staging, output) else { continue };
        let mirrors = match supply.holders.is_empty() {
            false => Vec::new(),
            true if may_use_origin => task::mirrors_for(&target, node),
            true => break,
        };
        let (plugin, version) =
            (cx.release.name.clone(), target.revision.reference.version.clone());
        let staging = Staging { plugin, version, issued_at: cx.timers.now, supply, mirrors };
        output.staging.entry(node.name).or_default().push(staging);
    }
}
