//! Guards removal from deselected nodes, since one mistyped label can deselect them all.

use std::time::Duration;

use refit_api::{Control, Hold, HoldReason, Ledger};

use crate::release::{
    context::Context,
    member::{Member, count, max_unavailable, names},
    state::State,
};

/// Labels are changed one node at a time, so the first must wait to see how many follow.
const SETTLE: Duration = Duration::from_secs(5);

/// Uses up `is_promoted` if a removal waits for it, and else gives the hold.
pub(super) fn review(
    cx: Context,
    state: &mut State,
    members: &[Member],
    is_scope_edited: bool,
    is_promoted: &mut bool,
) -> Option<Hold> {
    let (ledger, leaving) = (&mut state.ledger, members.iter().filter(|it| it.is_leaving()));
    let number = leaving.clone().count();
    if is_scope_edited {
        let any_stays = members.iter().any(|it| it.is_selected && it.installed.is_some());
        (ledger.removal_needs_approval, ledger.removals_approved) = (!any_stays, 0);
    }
    let allowed = max_unavailable(cx, members, true).max(ledger.removals_approved as usize);
    ledger.removal_needs_approval =
        number > 0 && (ledger.removal_needs_approval || number > allowed);
    ledger.removals_approved = ledger.removals_approved.min(number as u32);
    if ledger.removal_needs_approval && std::mem::take(is_promoted) {
        (ledger.removal_needs_approval, ledger.removals_approved) = (false, number as u32);
        state.approve(&format!("removal from {}", count(number)));
    }
    let names = names(leaving.filter(|_| state.ledger.removal_needs_approval))?;
    let advice =
        format!("the selector no longer matches {names}; correct it, or approve the removal with");
    Some(cx.hold_until(Control::Promote, state.revision()?, HoldReason::Approval, &advice))
}

pub(super) fn is_due(cx: Context, ledger: &Ledger, member: &Member) -> bool {
    member.is_leaving()
        && cx.timers.lasted(("deselected", cx.release.uid(), member.node.name), SETTLE)
        && !ledger.removal_needs_approval
        && member.taken.is_none()
}
