//! The release's status, and when it is worth a write.

mod events;
mod findings;
mod holds;
mod verdict;

use std::time::Duration;

use refit_api::{HoldReason, PluginReleaseStatus};

pub(super) use self::{findings::Findings, holds::hold_for, verdict::Verdict};
use super::{Context, member::Member, state::State};
use crate::{Action, round::Orders};

/// Counts and wording change with every node, so they are written at most this often.
const DETAIL_INTERVAL: Duration = Duration::from_secs(1);
const NAMES_SHOWN: usize = 5;

/// With no progress, what is stored of it stays.
pub(super) fn write(
    cx: &Context,
    progress: Option<(State, Findings)>,
    verdict: Verdict,
    orders: &mut Orders,
) {
    let old = &cx.release.status;
    let has_decided = progress.as_ref().is_some_and(|(state, _)| !state.is_stored(cx.release));
    let mut new = PluginReleaseStatus {
        phase: Some(verdict.phase),
        observed_generation: cx.release.metadata.generation.unwrap_or_default(),
        conditions: verdict.conditions(cx),
        hold: None,
        ..old.clone()
    };
    if let Some((State { revision, stable_revision, breaker, ledger }, findings)) = progress {
        let passed =
            if ledger.all_steps_passed { cx.rules.steps.len() as u32 } else { ledger.steps_passed };
        new = PluginReleaseStatus {
            revision,
            stable_revision,
            breaker,
            step: Some(passed + 1),
            ledger: Some(ledger),
            nodes: findings.counts,
            failures: findings.failures,
            hold: findings.hold,
            ..new
        };
    }
    if new == *old {
        return;
    }
    let situation = ("unreported", cx.release.uid(), &cx.release.metadata.resource_version);
    if has_decided
        || headline(&new) != headline(old)
        || cx.round.timers.lasted(situation, DETAIL_INTERVAL)
    {
        let events = events::between(old, &new, &verdict);
        orders.push(Action::WriteStatus {
            release: cx.release.name.clone(),
            status: new.into(),
            events,
        });
    }
}

/// What people and tools wait for.
fn headline(status: &PluginReleaseStatus) -> impl PartialEq {
    let conditions: Vec<_> = status.conditions.iter().map(|it| it.status).collect();
    // That one lifts between any two tasks of a node, for every release that waits there.
    let hold =
        status.hold.as_ref().map(|hold| hold.reason).filter(|it| *it != HoldReason::NodeBusy);
    (status.observed_generation, status.phase, hold, conditions, status.failures.len())
}

/// Such as `a, b, c, d, e and 3 more`, or `None` for no nodes.
pub(super) fn name_some<'m, 'a: 'm>(
    members: impl IntoIterator<Item = &'m Member<'a>>,
) -> Option<String> {
    let mut names: Vec<&str> = members.into_iter().map(|member| &**member.node.name).collect();
    names.sort_unstable();
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => {
            Some(format!("{} and {} more", shown.join(", "), rest.len()))
        }
        _ => (!names.is_empty()).then(|| names.join(", ")),
    }
}

pub(super) fn count(nodes: usize) -> String {
    if nodes == 1 { "1 node".into() } else { format!("{nodes} nodes") }
}
