//! Judges the revision by its nodes, moves it on or stops it, and says what each node needs next.

mod analysis;
mod assign;
mod bake;
mod baselines;
mod breaker;
mod evidence;
mod members;
mod progress;
mod promotion;
mod quota;
mod removal;
mod silence;
mod steps;
mod workloads;

use refit_api::{Hold, HoldReason};

pub(super) use self::quota::{Quota, forecast};
pub(super) use self::{evidence::Finding, progress::Progress, silence::REMOVAL_PATIENCE};
use super::intake::{Intake, Spec};
use super::{context::Context, state::State, target::Target};
use crate::output::Output;

pub(super) fn run<'a>(
    cx: Context<'a>,
    taken_in: (State, Intake<'a>),
    output: &mut Output<'a>,
) -> Progress<'a> {
    let (mut progress, target) = begin(cx, taken_in);
    if cx.release.is_deleted() {
        assign::for_deletion(cx, &mut progress);
        return progress;
    }
    baselines::update(cx, &mut progress);
    let broken = workloads::review(cx, &mut progress, output);
    progress.findings = evidence::collect(cx, &mut progress.state, &progress.members, broken);
    breaker::judge(cx, &mut progress);
    if let Spec::Taken { .. } = progress.intake.spec {
        removal::review(cx, &mut progress);
        progress.holds.extend(silence::hold(&progress.members));
        assign::for_rollout(cx, &mut progress, target);
        progress.quota = steps::advance(cx, &mut progress, output);
    } else {
        assign::for_rollout(cx, &mut progress, None);
    }
    promotion::review(cx, &mut progress, output);
    progress
}

/// Says what each node needs next, under the hold that the operator has last reported.
pub(super) fn as_reported<'a>(cx: Context<'a>, taken_in: (State, Intake<'a>)) -> Progress<'a> {
    let ((mut progress, target), hold) = (begin(cx, taken_in), &cx.release.status.hold);
    assign::for_rollout(cx, &mut progress, target);
    // A step bakes only once it has all of its nodes.
    let is_full = |it: &&Hold| matches!(it.reason, HoldReason::Baking | HoldReason::Analysis);
    progress.quota = hold.as_ref().filter(is_full).map(|_| Quota::default());
    progress.holds.extend(hold.clone());
    progress
}

fn begin<'a>(
    cx: Context<'a>,
    (state, intake): (State, Intake<'a>),
) -> (Progress<'a>, Option<Target<'a>>) {
    let target = match intake.spec {
        Spec::Taken { target, .. } => Some(target),
        Spec::Waiting | Spec::Invalid(_) => Target::stored(cx, state.revision()),
        Spec::Deleted => None,
    };
    let (members, holds) = (members::gather(cx, &state, target), outside_holds(cx));
    (Progress { state, intake, members, holds, findings: vec![], quota: None }, target)
}

/// The holds that no node causes: the stop switch, a refused write and a suspension.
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
