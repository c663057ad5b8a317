//! What counts against a revision, and keeping it after its node has recovered or gone.

use std::collections::BTreeMap;

use itertools::Itertools;
use refit_api::{
    Attempt, Evidence, Fault, MAX_EVIDENCE, Message, Outcome, Reason, RevisionName, Stage,
    TaskPhase,
};

use super::quota::is_first_step;
use crate::VerifiedStatement;
use crate::release::member::{Member, Silence};
use crate::release::{context::Context, state::State};

/// A piece of evidence, with the details that the ledger does not store.
pub(crate) struct Finding {
    pub(crate) evidence: Evidence,
    pub(crate) message: Option<Message>,
    /// Whether the node is one of the first step's, while that step lasts.
    pub(super) is_canary: bool,
}

/// Adds all other evidence to the workload check's `findings`, one for each node, and stores as
/// much of it as fits in the ledger.
pub(super) fn collect(
    cx: Context,
    state: &mut State,
    members: &[Member],
    mut findings: Vec<Finding>,
) -> Vec<Finding> {
    let broken = Vec::from_iter(findings.iter().map(|it| it.evidence.node.clone()));
    let others = members.iter().filter(|it| !broken.contains(it.node.name));
    findings.extend(others.filter_map(|it| against(cx, state, it)));
    findings.extend(deleted_canaries(cx, state));
    for stored in &state.ledger.evidence {
        match findings.iter_mut().find(|finding| finding.evidence.node == stored.node) {
            // The stored evidence stays, unless it was only silence or the new finding is broken
            // workloads.
            Some(new)
                if new.evidence.reason != stored.reason
                    && (stored.reason == Reason::NodeSilent
                        || new.evidence.reason == Reason::WorkloadsBroken) => {}
            Some(new) => new.evidence = stored.clone(),
            None => {
                findings.push(Finding { evidence: stored.clone(), message: None, is_canary: false })
            }
        }
    }
    // Expired evidence stays for a node that went back, since it keeps the revision off that node.
    let has_gone_back = |it: &Finding| {
        let mut others = members.iter().filter(|member| !member.has(state.revision()));
        others.any(|member| *member.node.name == it.evidence.node)
    };
    findings.retain(|it| {
        !is_expired(cx, state, it)
            || it.evidence.reason != Reason::DigestMismatch && has_gone_back(it)
    });
    findings
        .sort_by(|a, b| (a.evidence.at, &a.evidence.node).cmp(&(b.evidence.at, &b.evidence.node)));

    let ledger = &mut state.ledger;
    ledger.evidence = findings.iter().take(MAX_EVIDENCE).map(|it| it.evidence.clone()).collect();
    let lost = members.iter().filter(|member| member.silence == Some(Silence::Lost));
    ledger.lost_nodes = lost.map(|it| it.node.name.clone()).k_smallest(MAX_EVIDENCE).collect();
    findings
}

/// A stable revision lives for months, so its old failures expire and do not add up to an open
/// breaker.
pub(super) fn is_expired(cx: Context, state: &State, finding: &Finding) -> bool {
    state.is_on_stable()
        && !state.breaker().is_open()
        && !finding.is_canary
        && cx.timers.passed(finding.evidence.at, cx.observation_window())
}

fn against(cx: Context, state: &State, member: &Member) -> Option<Finding> {
    let ledger = &state.ledger;
    let outcome = member.outcome.as_deref().filter(|it| state.is_current(it.revision.as_ref()));
    let claim = member.installing(state.revision()).and_then(|it| Some((it, it.claimed_at()?)));
    let attempt = claim.map(|(task, _)| &task.spec.attempt).or(outcome.map(|it| &it.attempt))?;
    let is_in_steps = attempt.serial >= ledger.steps.from;

    let failed = || {
        let outcome =
            outcome.filter(|it| it.attempt.serial >= ledger.attempt_from && counts(it))?;
        Some((outcome.reason?, outcome.finished_at, outcome.message.clone()))
    };
    let lost_health = || {
        let since = claim.map(|(_, at)| at).or_else(|| Some(member.installation()?.finished_at))?;
        let forwarded = member.node.statements.iter().find_map(|it| match it {
            VerifiedStatement::Lapse { revision, lapse, .. }
                if state.is_current(Some(revision)) =>
            {
                Some(lapse)
            }
            _ => None,
        });
        let reported =
            member.installed.filter(|_| claim.is_none()).and_then(|it| it.lapse.as_ref());
        let lapse = reported.into_iter().chain(forwarded).find(|lapse| {
            let is_observed = is_in_steps && ledger.steps.stage == Stage::Steps
                || lapse.began() <= since + cx.observation_window();
            is_observed
                && lapse.at >= ledger.attempt_started_at.max(since)
                && (lapse.during.is_none() || lapse.first.is_some() || member.is_harmed)
        })?;
        Some((Reason::HealthLost, lapse.at, Some(lapse.message.clone())))
    };
    let silent = || {
        let touched_at = claim.map(|(_, at)| at).or(outcome.map(|it| it.finished_at))?;
        let message = Some("the node stopped answering after it was changed".into());
        (member.silence == Some(Silence::Lost)).then_some((Reason::NodeSilent, touched_at, message))
    };
    let kept_off = || {
        let installed = outcome.filter(|it| {
            it.phase == TaskPhase::Succeeded && it.attempt.serial >= ledger.attempt_from
        })?;
        let is_observed = ledger.steps.stage != Stage::Complete
            && is_in_steps
            && member.node.is_kept_off(&cx.release.name);
        let message = Some("someone on the node has taken the plugin off it".into());
        is_observed.then_some((Reason::KeptOff, installed.finished_at, message))
    };
    let (reason, at, message) = failed().or_else(lost_health).or_else(silent).or_else(kept_off)?;
    // Poor health before the change excuses neither a bad download nor silence. On the stable
    // revision it does excuse silence, since the task was a rollback.
    let is_new =
        reason.fault() == Fault::Origin || reason == Reason::NodeSilent && !state.is_on_stable();
    if attempt.known_fault == Some(reason) || attempt.excused && !is_new {
        return None;
    }
    let (node, platform) = (member.node.name.clone(), member.node.platform());
    let is_canary = is_in_steps && is_first_step(cx, state);
    Some(Finding { evidence: Evidence { node, platform, reason, at }, message, is_canary })
}

/// Whether a failed task counts against the revision. A fault of the node does too, since a
/// revision can fill a disk, but the caller excuses it when it repeats.
fn counts(outcome: &Outcome) -> bool {
    outcome.phase == TaskPhase::Failed
        && outcome.reason.is_some_and(|reason| match reason.fault() {
            Fault::Revision | Fault::Node => outcome.claimed,
            Fault::Origin => reason != Reason::FetchFailed,
            Fault::Platform => false,
        })
}

/// A plugin that takes its canary down may get the Node deleted before anyone finds it silent.
fn deleted_canaries(cx: Context, state: &State) -> Vec<Finding> {
    if !is_first_step(cx, state) {
        return Vec::new();
    }
    let is_canary = |revision: Option<&RevisionName>, attempt: &Attempt| {
        state.is_current(revision)
            && attempt.serial >= state.ledger.steps.from.max(state.ledger.attempt_from)
            && !attempt.excused
    };
    let at_work = (cx.fleet.tasks.values())
        .filter(|task| is_canary(task.revision(), &task.spec.attempt))
        .filter(|task| !cx.round.nodes.contains_key(&*task.spec.node_name))
        .filter_map(|task| Some((task.spec.node_name.clone(), task.claimed_at()?)));
    let done = cx.round.departed().filter_map(|(node, capability)| {
        let outcome = capability.status.as_ref()?.outcome(&cx.release.name)?;
        (outcome.claimed && is_canary(outcome.revision.as_ref(), &outcome.attempt))
            .then(|| (node.clone(), outcome.finished_at))
    });
    let finding = |(node, at)| Finding {
        evidence: Evidence { node, platform: None, reason: Reason::NodeSilent, at },
        message: Some("the Node was deleted after it was changed".into()),
        is_canary: true,
    };
    let is_retired =
        |node: &str| cx.fleet.node_capabilities.get(node).is_some_and(|it| it.spec.retiring);
    BTreeMap::from_iter(at_work.chain(done).filter(|(node, _)| !is_retired(node)))
        .into_iter()
        .map(finding)
        .collect()
}
