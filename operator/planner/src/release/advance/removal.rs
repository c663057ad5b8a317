//! Guards removal from deselected nodes, since one mistyped label can deselect them all.

use std::time::Duration;

use refit_api::{Control, HoldReason, Ledger};

use super::progress::Progress;
use crate::release::context::Context;
use crate::release::member::{Member, count, max_unavailable, names};

/// Labels are changed one node at a time, so the first removal waits to see how many more follow.
const SETTLE: Duration = Duration::from_secs(5);

/// Holds a large removal for approval, or uses a `promote` to approve it.
pub(super) fn review(cx: Context, Progress { state, members, intake, holds, .. }: &mut Progress) {
    let (ledger, leaving) = (&mut state.ledger, members.iter().filter(|it| it.is_leaving()));
    let number = leaving.clone().count();
    if intake.is_scope_edited {
        let any_stays = members.iter().any(|it| it.is_selected && it.installed.is_some());
        (ledger.removal_needs_approval, ledger.removals_approved) = (!any_stays, 0);
    }
    let allowed = max_unavailable(cx, members, true).max(ledger.removals_approved as usize);
    ledger.removal_needs_approval =
        number > 0 && (ledger.removal_needs_approval || number > allowed);
    ledger.removals_approved = ledger.removals_approved.min(number as u32);
    if ledger.removal_needs_approval && std::mem::take(&mut intake.is_promoted) {
        (ledger.removal_needs_approval, ledger.removals_approved) = (false, number as u32);
        state.approve(&format!("removal from {}", count(number)));
    }
    if let Some((names, revision)) = names(leaving).zip(state.revision())
        && state.ledger.removal_needs_approval
    {
        let advice = format!(
            "the selector no longer matches {names}; correct it, or approve the removal with"
        );
        holds.push(cx.hold_until(Control::Promote, revision, HoldReason::Approval, &advice));
    }
}

pub(super) fn is_due(cx: Context, ledger: &Ledger, member: &Member) -> bool {
    member.is_leaving()
        && cx.timers.lasted(("deselected", cx.release.uid(), member.node.name), SETTLE)
        && !ledger.removal_needs_approval
        && member.taken.is_none()
}
