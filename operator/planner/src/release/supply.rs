//! Where a release's nodes get their artifacts: when they are dispatched, and ahead of that.

use refit_api::{Hold, HoldReason, Staging, Supply, SyncTask};

use super::{
    Context,
    dispatch::batch,
    gates::{Wait, Waits},
    goal::{Goal, Lane},
    member::Member,
    state::State,
    steps, task,
};
use crate::{
    holders::{self, Crowded, Purpose},
    round::Orders,
};

/// An offered task keeps the holders that it was given. A rollback waits for none.
pub(super) fn arrange<'a>(
    cx: &Context<'a, '_>,
    member: &Member<'a>,
    goal: &Goal<'a>,
    pending: Option<&SyncTask>,
    orders: &mut Orders<'a>,
) -> Result<Option<Supply>, Wait<'a>> {
    if let Some(dispatch) = pending.and_then(|task| member.node.dispatch_of(task)) {
        return Ok(dispatch.supply.clone());
    }
    let purpose = if goal.lane == Lane::Back { Purpose::Rollback } else { Purpose::Install };
    book(cx, member, goal, purpose, orders).map_err(|Crowded| Wait::Holder)
}

fn book<'a>(
    cx: &Context<'a, '_>,
    member: &Member<'a>,
    goal: &Goal<'a>,
    purpose: Purpose,
    orders: &mut Orders<'a>,
) -> Result<Option<Supply>, Crowded> {
    let wanted =
        goal.target.map(|target| holders::digests(target.content_for(member.node).1, member.node));
    match wanted.filter(|wanted| cx.round.settings.sharing && !wanted.is_empty()) {
        Some(wanted) => {
            orders.holders(cx.round).book(member.node, &wanted, purpose, cx.round.timers.now)
        }
        None => Ok(None),
    }
}

/// While a step bakes or waits for a window, the nodes whose turn is next fill their caches.
pub(super) fn stage<'a>(
    cx: &Context<'a, '_>,
    state: &State,
    (members, goals): (&[Member<'a>], &[Option<Goal<'a>>]),
    (holds, waits): (&[Hold], &Waits),
    orders: &mut Orders<'a>,
) {
    let gravest = holds.iter().map(|hold| hold.reason).min();
    if !matches!(gravest, Some(HoldReason::Baking | HoldReason::Window))
        || !state.is_stored(cx.release)
    {
        return;
    }
    let forecast = steps::forecast(cx, state, members, goals);
    let next_step = forecast.values().min();
    for (member, goal) in
        members.iter().zip(goals).filter_map(|(member, goal)| Some((member, goal.as_ref()?)))
    {
        let is_next = next_step.is_some() && forecast.get(&**member.node.name) == next_step;
        let Some(target) = goal.target.filter(|_| is_next) else { continue };
        let version = &target.revision.reference.version;
        let wanted = holders::digests(target.content_for(member.node).1, member.node);
        if orders.staging.len() >= batch(members)
            || member.node.is_staging(&cx.release.name, &wanted)
        {
            continue;
        }
        // Credentials reach a node only sealed in a task.
        let may_use_origin = matches!(waits.get(member.node.name), Some(Wait::Window(_)))
            && target.downloads.is_some_and(|downloads| downloads.secrets.access.is_empty());
        let Ok(Some(supply)) = book(cx, member, goal, Purpose::Staging, orders) else { continue };
        let mirrors = match supply.holders.is_empty() {
            false => Vec::new(),
            true if may_use_origin => task::mirrors_for(&target, member.node),
            true => break,
        };
        let (plugin, issued_at) = (cx.release.name.clone(), cx.round.timers.now);
        orders.staging.entry(member.node.name).or_default().push(Staging {
            plugin,
            version: version.clone(),
            issued_at,
            supply,
            mirrors,
        });
    }
}
