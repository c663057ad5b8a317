//! When a revision becomes the one that rollbacks return to. Its nodes must confirm their health
//! first, since a fleet that has died reports no failures.

use refit_api::{Stage, Verdict};

use super::{bake, progress::Progress};
use crate::output::Output;
use crate::release::{context::Context, intake::Spec};

/// How many nodes are asked, at two writes each. Heartbeats cover the others, and these answers
/// show that nodes can still report what their heartbeats find.
const ASKED: usize = 32;

pub(super) fn review<'a>(cx: Context, progress: &mut Progress<'a>, output: &mut Output<'a>) {
    let Progress { state, members, intake, .. } = progress;
    let (uid, serial, revision) = (cx.release.uid(), state.ledger.serial, state.revision());
    let is_settled = state.history() == cx.release.status.history;
    let is_due = is_settled
        && match (state.verdict(revision), &intake.spec) {
            (Some(Verdict::Passed), Spec::Waiting) => true,
            (Some(Verdict::Passed), Spec::Taken { .. }) => {
                cx.timers.lasted(("passed", uid, serial), cx.observation_window())
            }
            (Some(Verdict::Stable), _)
                if state.ledger.steps.stage == Stage::Complete && !state.breaker().is_open() =>
            {
                return state.ledger.stable_scope = Some(state.ledger.scope.clone());
            }
            _ => false,
        };
    let nodes = members
        .iter()
        .filter(|it| is_due && (it.has(revision) || it.installing(revision).is_some()));
    let asked: Vec<_> = nodes.clone().take(ASKED).collect();
    if !asked.is_empty() && nodes.clone().all(|it| it.is_well() && it.taken.is_none()) {
        let since = cx.timers.since(("well", uid, serial, cx.release.metadata.generation));
        let occasion = format!("{serial}/stable/{since}");
        if bake::ask(cx, &asked, &occasion, output).is_none() {
            state.promote(cx);
        }
    }
}
