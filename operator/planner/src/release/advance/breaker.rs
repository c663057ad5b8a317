//! When the evidence stops a revision, and how much of it is then taken back.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{BreakerReason, Fault, Reason, Stage, Undo};

use super::evidence::{Finding, is_expired};
use super::{analysis, progress::Progress, quota::current_step};
use crate::release::member::{Member, Silence, count, max_unavailable};
use crate::release::{context::Context, state::State};

/// Why the breaker opens, if it does.
type Trip = Option<(BreakerReason, String)>;

/// Opens the breaker, or widens what an open one takes back. It never closes it.
pub(super) fn judge(cx: Context, Progress { state, members, findings, .. }: &mut Progress) {
    for member in members.iter() {
        if let Some(revision) = member.revision_to_undo()
            && is_harmed_early(cx, state, member)
        {
            state.reject_superseded(revision, &format!("it harmed {}", member.node.name));
        }
    }
    let is_open = state.breaker().is_open();
    let undo = state.entry(state.revision()).map_or(Undo::Harmed, |it| it.undo);
    if is_open && (state.is_on_stable() || undo > Undo::Harmed) {
        return;
    }
    let analysis =
        current_step(cx, state).and_then(|it| analysis::failure(cx, state, &it.analysis));
    // A bad download is found before the claim, so the hosts that have the revision got a good one.
    let (at_origin, on_hosts): (Vec<_>, Vec<_>) = (findings.iter())
        .filter(|it| !is_expired(cx, state, it))
        .partition(|it| it.evidence.reason.fault() == Fault::Origin);
    let mut reported = on_hosts.clone();
    reported.retain(|it| it.evidence.reason != Reason::NodeSilent);
    let trips = |findings: &[&Finding]| threshold(cx, state, members, findings);

    if let Some((reason, cause)) =
        trips(&reported).or(analysis.map(|it| (BreakerReason::AnalysisFailed, it)))
    {
        state.stop(reason, &cause, Undo::All);
    } else if is_open {
    } else if let Some((reason, cause)) = trips(&on_hosts) {
        // Silence alone may be the network's fault, so healthy nodes are not rolled back for it.
        match reported.is_empty() {
            true => state.stop(BreakerReason::NodeSilent, &cause, Undo::Harmed),
            false => state.stop(reason, &cause, Undo::All),
        }
    } else if let Some(finding) = at_origin.first() {
        let reason = match finding.evidence.reason {
            Reason::DigestMismatch => BreakerReason::DigestMismatch,
            Reason::BadSignature => BreakerReason::BadSignature,
            _ => BreakerReason::BadArtifact,
        };
        state.stop(reason, &describe(finding), Undo::Harmed);
    }
}

/// Whether no revision is stable, and the node was harmed soon enough after its install to blame
/// the plugin. If the node has since tried another revision, the time of its install is lost, and
/// the time at which the current revision was applied stands in for it.
fn is_harmed_early(cx: Context, state: &State, member: &Member) -> bool {
    let replaced_at = state.entry(state.revision()).and_then(|it| it.applied_at);
    let since = member.installation().map(|it| it.finished_at).or(replaced_at);
    let lapse = member.installed.and_then(|it| it.lapse.as_ref()).filter(|_| member.is_harmed);
    let is_early =
        lapse.zip(since).is_some_and(|(it, since)| it.began() <= since + cx.observation_window());
    state.stable().is_none() && (is_early || member.silence == Some(Silence::Lost))
}

fn describe(Finding { evidence, message, .. }: &Finding) -> String {
    let headline = message.as_ref().map(|it| format!(": {}", it.headline())).unwrap_or_default();
    format!("{}: {}{headline}", evidence.node, evidence.reason)
}

fn threshold(cx: Context, state: &State, members: &[Member], failed: &[&Finding]) -> Trip {
    let latest = describe(failed.last()?);
    // One is enough: few nodes are checked, and each has been compared with untouched ones.
    if let Some(broken) = failed.iter().find(|it| it.evidence.reason == Reason::WorkloadsBroken) {
        return Some((BreakerReason::WorkloadsBroken, describe(broken)));
    }
    if let Some(canary) = failed.iter().find(|finding| finding.is_canary) {
        return Some((
            BreakerReason::CanaryFailed,
            format!("a canary failed; {}", describe(canary)),
        ));
    }
    let updated: Vec<_> = members.iter().filter(|it| it.has(state.revision())).collect();
    let size = members.iter().filter(|member| member.is_eligible()).count();
    // A full budget matters only while the failure rate lacks samples. It has them once a fleet of
    // at least minSamples has been through the whole rollout.
    let needs_samples =
        state.ledger.steps.stage != Stage::Complete || size < cx.rules.breaker.min_samples as usize;
    let budget =
        (needs_samples && !state.is_on_stable()).then(|| max_unavailable(cx, members, false));
    let summaries = [
        (BreakerReason::FailureRate, failure_rate(cx, size, &updated, failed)),
        (BreakerReason::ConsecutiveFailures, run_of_failures(cx, &updated, failed)),
        (
            BreakerReason::BudgetExhausted,
            budget.and_then(|it| full_budget(cx, it, &updated, failed)),
        ),
    ];
    summaries
        .into_iter()
        .find_map(|(reason, summary)| Some((reason, format!("{}; {latest}", summary?))))
}

/// The rate is judged for the whole release and for each platform, since a small platform's
/// failures would barely show in the total.
fn failure_rate(
    cx: Context,
    size: usize,
    updated: &[&Member],
    failed: &[&Finding],
) -> Option<String> {
    let (rate, min_samples) =
        (cx.rules.breaker.failure_rate, cx.rules.breaker.min_samples as usize);
    // A fleet that can never reach minSamples is judged by its majority.
    if size < min_samples && failed.len() * 2 > size && failed.len() >= rate.of(size) {
        return Some(format!("{} of {size} nodes failed", failed.len()));
    }
    let mut tried = BTreeMap::new();
    tried.extend(updated.iter().map(|member| (member.node.name, (member.node.platform(), false))));
    tried.extend(failed.iter().map(|it| (&it.evidence.node, (it.evidence.platform.clone(), true))));

    let mut tallies = BTreeMap::<Option<&str>, (usize, usize)>::new();
    for (platform, has_failed) in tried.values() {
        for group in std::iter::once(None).chain(platform.as_deref().map(Some)) {
            let (samples, failures) = tallies.entry(group).or_default();
            *samples += 1;
            *failures += usize::from(*has_failed);
        }
    }
    let (group, (samples, failures)) = (tallies.into_iter())
        .find(|&(_, (samples, failures))| samples >= min_samples && failures >= rate.of(samples))?;
    let platform = group.map(|platform| format!(" {platform}")).unwrap_or_default();
    Some(format!("{failures} of {samples}{platform} nodes failed"))
}

/// Finds too many failed tasks in a row. Lost health and silence have no receipt, and do not count.
fn run_of_failures(cx: Context, updated: &[&Member], failed: &[&Finding]) -> Option<String> {
    let successes = updated.iter().filter_map(|it| Some((it.installation()?.finished_at, false)));
    let failures = (failed.iter().map(|finding| &finding.evidence))
        .filter(|evidence| !matches!(evidence.reason, Reason::HealthLost | Reason::NodeSilent))
        .map(|evidence| (evidence.at, true));
    let mut receipts: Vec<(Timestamp, bool)> = successes.chain(failures).collect();
    receipts.sort();
    let longest = receipts.split(|(_, has_failed)| !has_failed).map(<[_]>::len).max()?;
    (longest >= cx.rules.breaker.consecutive_failures as usize)
        .then(|| format!("{longest} tasks failed in a row"))
}

/// With the budget full of harmed nodes, no more samples can come. A silent node counts only after
/// the observation window, since a preempted node will have been deleted by then.
fn full_budget(
    cx: Context,
    budget: usize,
    updated: &[&Member],
    failed: &[&Finding],
) -> Option<String> {
    let failed_at =
        BTreeMap::from_iter(failed.iter().map(|it| (&it.evidence.node, it.evidence.at)));
    let is_harmed = |it: &&&Member| {
        failed_at.get(it.node.name).is_some_and(|at| {
            it.is_harmed
                || it.silence == Some(Silence::Lost)
                    && cx.timers.passed(*at, cx.observation_window())
        })
    };
    let harmed = updated.iter().filter(is_harmed).count();
    (harmed >= budget).then(|| format!("it has harmed {}, which fills the budget", count(harmed)))
}
