//! Judges a change by whether its nodes still run pods. Only what worked before the change, stays
//! broken, and works on an untouched node meanwhile is blamed on it.

use std::time::Duration;

use refit_api::{
    Baseline, CheckStage, Evidence, Hold, HoldReason, NodeName, Reason, WorkloadCheck,
};
use refit_workloads::{Answer, Observation, Witness};

use super::{evidence::Finding, progress::Progress};
use crate::release::{context::Context, member::Member, state::State, workloads};
use crate::{Probe, hash::memory_hash, observe::NodeView, output::Output};

/// How long a node may take to recover from its change. It gets longer after a reboot.
const PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_AFTER_REBOOT: Duration = Duration::from_mins(5);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// How many untouched nodes are compared, so that one with a fault of its own excuses nothing.
const COMPARED: usize = 3;

enum CheckResult {
    Undecided,
    Failing(String),
    Broken(String),
    /// The check says nothing about this change, for this reason.
    Excused(WorkloadCheck, String),
    Passed,
}

/// Gives a finding for each node whose workloads the revision has broken.
pub(super) fn review(cx: Context, progress: &mut Progress, output: &mut Output) -> Vec<Finding> {
    let Progress { state, members, holds, .. } = progress;
    let (mut baselines, mut findings) = (state.ledger.steps.baselines.clone(), Vec::new());
    for baseline in baselines.iter_mut().filter(|it| it.stage.is_being_checked()) {
        let Some(member) = members.iter().find(|it| *it.node.name == baseline.node) else {
            continue;
        };
        let node = baseline.node.clone();
        match judge(cx, state, member, baseline, output) {
            CheckResult::Undecided => {}
            CheckResult::Failing(why) => {
                let message = format!("waiting to see whether {node} recovers: {why}");
                holds.push(Hold::new(HoldReason::WorkloadsFailing, message));
            }
            CheckResult::Broken(why) => {
                let (platform, at) = (member.node.platform(), cx.timers.now);
                let evidence = Evidence { node, platform, reason: Reason::WorkloadsBroken, at };
                findings.push(Finding { evidence, message: Some(why.into()), is_canary: false });
            }
            CheckResult::Excused(check, why) => {
                baseline.skipped.push(check);
                state.note_excused(check, &node, &why);
            }
            CheckResult::Passed if baseline.stage == CheckStage::Changed => {
                baseline.stage = CheckStage::Passed
            }
            CheckResult::Passed => baseline.stage = CheckStage::Done,
        }
    }
    state.ledger.steps.baselines = baselines;
    findings
}

fn judge(
    cx: Context,
    state: &State,
    member: &Member,
    before: &Baseline,
    output: &mut Output,
) -> CheckResult {
    let node = member.node;
    // A node whose kubelet reports that it is not Ready can still be probed. Any other absence is
    // left to `silence`.
    if node.change_by_another(&cx.release.name).is_some()
        || member.taken.is_some()
        || !member.is_answering() && !node.node.reports_unready
    {
        return CheckResult::Undecided;
    }
    let mut probe = workloads::probe(cx, state, node, before.stage);
    let has_pod = !before.skipped.contains(&WorkloadCheck::NewPod);
    probe.checks.retain(|it| !before.skipped.contains(it) && (has_pod || !it.needs_new_pod()));
    probe.delay = delay(cx, state, member, before);
    let seen = cx.fleet.reports.observations.get(&probe.key);
    let result = seen.map_or(CheckResult::Undecided, |it| {
        weigh(cx, state, (member, before), &it.observation, output)
    });
    let looks_again = matches!(result, CheckResult::Failing(_));
    probe.round = seen.map_or(0, |it| it.round + u32::from(looks_again));
    output.plan.probes.push(probe);
    result
}

/// How long the probe waits. A CNI plugin may reset a sysctl such as ip_forward for each new pod,
/// which hides the harm until the node repairs that drift. So the canary's first probe waits for
/// the repair, during the bake.
fn delay(cx: Context, state: &State, member: &Member, before: &Baseline) -> Duration {
    let is_first = state.ledger.steps.passed == 0 && before.stage == CheckStage::Changed;
    let content = member.installed.and_then(|it| cx.fleet.content_of(it));
    let content =
        content.filter(|it| is_first && it.sysctls.keys().any(|name| name.starts_with("net")));
    content.map_or(Duration::ZERO, |it| {
        it.health.interval.duration().min(LONGEST_DELAY) + Duration::from_secs(1)
    })
}

fn weigh(
    cx: Context,
    state: &State,
    (member, before): (&Member, &Baseline),
    now: &Observation,
    output: &mut Output,
) -> CheckResult {
    let witness = |name: &NodeName| witness(cx, state, cx.round.nodes.get(&**name)?, before);
    let situation = |check, pod| ("failing", cx.release.uid(), &before.node, check, pod);
    let regressions = now.regressions(before, witness);
    let Some(gravest) = regressions.first() else {
        let unknown = now.unknowns(before).find(|(check, _)| !before.skipped.contains(check));
        let Some((check, why)) = unknown else { return CheckResult::Passed };
        // A probe with no answer is repeated for a while, and then excused. It is never excused if
        // an earlier probe found a failure, or if the release asked for the RuntimeClass check.
        let failing = WorkloadCheck::ALL.map(|it| situation(it, None)).into_iter();
        let failing = failing.filter(|it| cx.timers.is_running(it)).map(|it| cx.timers.since(it));
        let is_needed = failing.count() > 0
            || matches!(now.answers.get(&WorkloadCheck::RuntimeClass), Some(Answer::Unknown(_)));
        let since = cx.timers.since(("unknown", cx.release.uid(), &before.node, check));
        return match is_needed || now.ended < since + PATIENCE {
            true => CheckResult::Failing(why.into()),
            false => CheckResult::Excused(check, why.into()),
        };
    };
    if before.other_plugins != workloads::other_plugins(cx, member.node) {
        let why = format!("another release has changed the node since: {}", gravest.message);
        return CheckResult::Excused(gravest.check, why);
    }
    let has_rebooted =
        member.installed.and_then(|it| cx.fleet.content_of(it)).is_some_and(|it| it.reboots());
    let patience = if has_rebooted && before.stage == CheckStage::Changed {
        PATIENCE_AFTER_REBOOT
    } else {
        PATIENCE
    };
    // A check with a new pod has failed since the probe began. The others are read only at its end.
    let took = now.ended.duration_since(now.began).unsigned_abs();
    let since = |check: WorkloadCheck, pod| {
        cx.timers.resume(situation(check, pod), took * u32::from(check.needs_new_pod()))
    };
    // Collected, since a timer runs only while every round asks about it.
    let lasting = Vec::from_iter(
        regressions.iter().filter(|it| now.ended >= since(it.check, it.pod) + patience),
    );
    let Some(regression) = lasting.first() else {
        return CheckResult::Failing(gravest.message.into());
    };
    let (check, message) = (regression.check, regression.message.to_owned());
    if matches!(check, WorkloadCheck::Pods | WorkloadCheck::RuntimeClass) {
        return CheckResult::Broken(message);
    }
    let occasion = memory_hash((situation(check, None), cx.timers.since(situation(check, None))));
    let elsewhere = compare(cx, state, (member.node, before), (check, occasion), output);
    let answers = || elsewhere.iter().flatten();
    let fails = |it: &&Observation| matches!(it.answers.get(&check), Some(Answer::Fails(_)));
    match answers().filter(|it| it.works(check)).map(|it| it.ended).min() {
        // It must fail again after it has worked elsewhere. Otherwise a cluster-wide outage that
        // has just ended would count.
        Some(worked_at) if now.began > worked_at => CheckResult::Broken(message),
        Some(_) => CheckResult::Failing(message),
        None if elsewhere.contains(&None) => CheckResult::Failing(message),
        None if answers().any(fails) => {
            CheckResult::Excused(check, format!("it fails on other nodes too: {message}"))
        }
        None => CheckResult::Broken(message),
    }
}

fn witness(cx: Context, state: &State, node: &NodeView, before: &Baseline) -> Option<Witness> {
    if node.active_task().is_some_and(|task| task.changes().is_some()) {
        return None;
    }
    if !state.is_current(node.plugin(&cx.release.name).map(|it| &it.revision)) {
        return Some(Witness::Untouched);
    }
    // The first nodes of this step have baselines, and the others were changed after them.
    let changed_at = before.changed_at.unwrap_or(before.at);
    let is_earlier = state.ledger.steps.passed > 0
        && workloads::baseline(state, node).is_none()
        && node.outcome(&cx.release.name).is_some_and(|it| it.finished_at < changed_at);
    is_earlier.then_some(Witness::OfAnEarlierStep)
}

/// Makes the check on some of the best witnesses, of the same platform if there are any.
fn compare<'a>(
    cx: Context<'a>,
    state: &State,
    (changed, before): (&NodeView, &Baseline),
    (check, occasion): (WorkloadCheck, u64),
    output: &mut Output,
) -> Vec<Option<&'a Observation>> {
    let online = cx.round.nodes.values().filter(|it| it.is_online() && it.name != changed.name);
    let others = Witness::best(online, |it| witness(cx, state, it, before)).into_iter();
    let rank = |it: &&NodeView| (it.platform() != changed.platform(), it.is_spared(), it.node.seed);
    let look = |node: &NodeView| {
        let checks = [WorkloadCheck::NewPod, check]
            .into_iter()
            .filter(|it| it.needs_new_pod() == check.needs_new_pod());
        let probe = workloads::probe(cx, state, node, CheckStage::Changed);
        let key = memory_hash((occasion, node.name));
        output.plan.probes.push(Probe {
            key,
            checks: checks.collect(),
            runtime_class: None,
            ..probe
        });
        cx.fleet.reports.observations.get(&key).map(|it| &it.observation)
    };
    itertools::Itertools::k_smallest_by_key(others, COMPARED, rank).map(look).collect()
}

/// The step waits for the nodes that are being checked, if they can be.
pub(super) fn hold(state: &State, members: &[Member]) -> Option<Hold> {
    let is_due = |it: &&Member| {
        it.is_answering()
            && workloads::baseline(state, it.node).is_some_and(|it| it.stage.is_being_checked())
    };
    let names = crate::release::member::names(members.iter().filter(is_due))?;
    Some(Hold::new(
        HoldReason::CheckingWorkloads,
        format!("checking that pods still work on {names}"),
    ))
}
