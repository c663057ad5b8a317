//! When a revision becomes the one that rollbacks return to. That takes good news from its nodes,
//! since a fleet that has died sends no bad news.

use refit_api::{Health, Stage, Verdict};

use super::bake;
use crate::{
    output::Output,
    release::{context::Context, intake::Spec, member::Member, state::State},
};

/// How many nodes are asked. Each costs two writes, and their answers show that the heartbeats,
/// which speak for the others, are being reported.
const ASKED: usize = 32;

pub(super) fn review<'a>(
    cx: Context,
    state: &mut State,
    members: &[Member<'a>],
    spec: &Spec,
    output: &mut Output<'a>,
) {
    let (uid, serial, revision) = (cx.release.uid(), state.ledger.serial, state.revision());
    let is_stored = state.history() == cx.release.status.history;
    let is_due = is_stored
        && match (state.verdict(revision), spec) {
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
    let is_well = |it: &Member| {
        it.is_answering() && it.taken.is_none() && it.reports(Health::Healthy) && !it.is_unhealthy
    };
    let asked: Vec<_> = nodes.clone().take(ASKED).collect();
    if !asked.is_empty() && nodes.clone().all(is_well) {
        let occasion = format!("{serial}/stable/{}", cx.timers.since(("well", uid, serial)));
        if bake::ask(cx, &asked, &occasion, output).is_none() {
            state.promote(cx);
        }
    }
}
