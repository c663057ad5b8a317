//! Judges the revision by its nodes, moves it on or stops it, and says what each node needs next.

mod analysis;
mod assign;
mod bake;
mod breaker;
mod evidence;
mod members;
mod promotion;
mod quota;
mod removal;
mod silence;
mod steps;

use refit_api::{Hold, HoldReason};

pub(super) use self::{
    evidence::Finding,
    quota::{Quota, forecast},
    silence::REMOVAL_PATIENCE,
};
use super::{
    context::Context,
    intake::{Intake, Spec},
    member::Member,
    state::State,
    target::Target,
};
use crate::output::Output;

pub(super) struct Progress<'a> {
    /// In the order of the rollout.
    pub(super) members: Vec<Member<'a>>,
    pub(super) findings: Vec<Finding>,
    pub(super) holds: Vec<Hold>,
    /// The current step's, if there is one.
    pub(super) quota: Option<Quota>,
}

pub(super) fn run<'a>(
    cx: Context<'a>,
    state: &mut State,
    intake: &Intake<'a>,
    output: &mut Output<'a>,
) -> Progress<'a> {
    let mut holds = outside_holds(cx);
    let target = match intake.spec {
        Spec::Taken { target, .. } => Some(target),
        Spec::Waiting | Spec::Invalid(_) => Target::stored(cx, state.revision()),
        Spec::Deleted => {
            let mut members = members::gather(cx, &state.ledger, None);
            assign::for_deletion(cx, state, &mut members);
            return Progress { members, findings: Vec::new(), holds, quota: None };
        }
    };
    let mut members = members::gather(cx, &state.ledger, target.as_ref());
    let findings = evidence::collect(cx, state, &members);
    breaker::judge(cx, state, &members, &findings);

    let (mut is_promoted, mut quota) = (intake.is_promoted, None);
    if let Spec::Taken { target, .. } = intake.spec {
        holds.extend(removal::review(
            cx,
            state,
            &members,
            intake.is_scope_edited,
            &mut is_promoted,
        ));
        holds.extend(silence::hold(&members));
        assign::for_rollout(cx, state, &mut members, Some(target));
        quota = steps::advance(cx, state, &members, is_promoted, &mut holds, output);
    } else {
        assign::for_rollout(cx, state, &mut members, None);
    }
    promotion::review(cx, state, &members, &intake.spec, output);
    Progress { members, findings, holds, quota }
}

/// Those that no node is the cause of.
fn outside_holds(cx: Context) -> Vec<Hold> {
    let suspension = match &cx.release.spec {
        _ if cx.release.is_deleted() => None,
        Ok(spec) if spec.suspend => Some("spec.suspend is set".into()),
        _ => (cx.release.controls.paused)
            .then(|| format!("it is paused; go on with: kubectl refit resume {}", cx.release.name)),
    };
    let refusal = cx.fleet.reports.refusals.get(&cx.release.name).map(ToString::to_string);
    let causes = [
        (HoldReason::Stopped, cx.round.stop_reason.clone()),
        (HoldReason::WriteRefused, refusal),
        (HoldReason::Suspended, suspension),
    ];
    causes.into_iter().filter_map(|(reason, why)| Some(Hold::new(reason, why?))).collect()
}
