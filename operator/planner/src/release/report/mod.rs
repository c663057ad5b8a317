//! The release's status, and when it is worth a write.

mod counts;
mod deletion;
mod events;
mod holds;
mod summary;

use std::time::Duration;

use refit_api::{Hold, HoldReason, PluginReleaseStatus};

pub(super) use self::counts::is_rolled_back;
use self::{counts::Counts, summary::Summary};
use super::{advance::Progress, context::Context, intake::Spec, schedule::Schedule};
use crate::{Action, Unsupported, output::Output};

/// Counts and wording change with every node, so they are written at most this often.
const DETAIL_INTERVAL: Duration = Duration::from_secs(1);

/// Where a release stands after this round's decisions.
pub(super) struct ReleaseReport<'a> {
    pub(super) progress: Progress<'a>,
    pub(super) schedule: Schedule<'a>,
    pub(super) counts: Counts,
    pub(super) hold: Option<Hold>,
    pub(super) summary: Summary,
}

pub(super) fn run<'a>(
    cx: Context,
    progress: Progress<'a>,
    schedule: Schedule<'a>,
) -> ReleaseReport<'a> {
    let (counts, hold) = (Counts::new(cx, &progress), holds::gravest(cx, &progress, &schedule));
    let summary = Summary::new(cx, &progress, &counts, hold.as_ref());
    ReleaseReport { progress, schedule, counts, hold, summary }
}

pub(super) fn publish(cx: Context, report: ReleaseReport, output: &mut Output) {
    let ReleaseReport {
        progress: Progress { state, members, intake, .. }, counts, summary, ..
    } = report;
    let (old, release) = (&cx.release.status, || cx.release.name.clone());
    if let Some(events) = cx.release.is_deleted().then(|| deletion::finish(cx, &members)).flatten()
    {
        return output.push(Action::RemoveFinalizer { release: release(), events });
    }
    output.plan.unsupported.extend(members.iter().filter_map(|it| {
        let (cause, revision) = (it.unsupported.clone()?, state.revision()?.clone());
        Some(Unsupported { release: release(), revision, node: it.node.name.clone(), cause })
    }));

    let decided = state.to_status();
    let has_decided = decided != *old;
    let generation = match intake.spec {
        Spec::Waiting if has_decided => old.observed_generation,
        Spec::Waiting => return,
        _ => cx.release.metadata.generation.unwrap_or_default(),
    };
    let passed = state.ledger.steps.passed_of(cx.rules.steps.len()) as u32;
    let new = PluginReleaseStatus {
        phase: Some(summary.phase),
        observed_generation: generation,
        conditions: summary.conditions(cx, generation),
        step: state.revision().map(|_| passed + 1),
        nodes: counts.nodes,
        failures: counts.sample(&members),
        hold: report.hold,
        ..decided
    };
    let situation = ("unreported", cx.release.uid(), &cx.release.metadata.resource_version);
    if new != *old
        && (has_decided
            || headline(&new) != headline(old)
            || cx.timers.lasted(situation, DETAIL_INTERVAL))
    {
        let events = events::between(old, &new, &summary);
        output.push(Action::WriteStatus { release: release(), status: new.into(), events });
    }
}

/// The fields that people and tools wait for. A change to them is written at once.
fn headline(status: &PluginReleaseStatus) -> impl PartialEq {
    let conditions: Vec<_> = status.conditions.iter().map(|it| it.status).collect();
    // NodeBusy comes and goes between a node's tasks, which would cost each waiting release a write
    // every time.
    let hold =
        status.hold.as_ref().map(|hold| hold.reason).filter(|it| *it != HoldReason::NodeBusy);
    (status.observed_generation, status.phase, hold, conditions, status.failures.len())
}
