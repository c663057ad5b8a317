//! What counts against a revision, and keeping it after its node has recovered or gone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{
    Attempt, Evidence, MAX_EVIDENCE, Message, NodeName, Outcome, Reason, RevisionName, TaskPhase,
};

use super::{Context, member::Member, silence::Silence, state::State, steps};
use crate::Word;

/// Evidence, with what is known of it only while it is visible.
pub(super) struct Finding {
    pub(super) evidence: Evidence,
    pub(super) message: Option<Message>,
    /// Whether the node was one of the current steps'.
    pub(super) in_steps: bool,
}

/// Everything that counts now, one finding for each node. The ledger keeps as much as fits.
pub(super) fn collect(cx: &Context, state: &mut State, members: &[Member]) -> Vec<Finding> {
    let mut findings: Vec<_> = members.iter().filter_map(|it| against(cx, state, it)).collect();
    findings.extend(deleted_canaries(cx, state));
    for stored in &state.ledger.evidence {
        match findings.iter_mut().find(|finding| finding.evidence.node == stored.node) {
            // A failure that a silent node later reports says more than its silence did.
            Some(new)
                if stored.reason == Reason::NodeSilent && new.evidence.reason != stored.reason => {}
            Some(new) => new.evidence = stored.clone(),
            None => {
                findings.push(Finding { evidence: stored.clone(), message: None, in_steps: false })
            }
        }
    }
    // A stable revision lives for months, and old mishaps must not add up to an open breaker.
    if state.is_on_stable() && !state.breaker.is_open() {
        let window = cx.rules.breaker.observation_window.duration();
        findings.retain(|it| {
            it.in_steps && steps::is_first(cx, state)
                || !cx.round.timers.passed(it.evidence.at, window)
        });
    }
    findings
        .sort_by(|a, b| (a.evidence.at, &a.evidence.node).cmp(&(b.evidence.at, &b.evidence.node)));

    let ledger = &mut state.ledger;
    ledger.evidence = findings.iter().take(MAX_EVIDENCE).map(|it| it.evidence.clone()).collect();
    let lost = members.iter().filter(|member| member.silence == Some(Silence::Lost));
    ledger.casualties = lost.map(|member| member.node.name.clone()).collect();
    ledger.casualties.sort();
    ledger.casualties.truncate(MAX_EVIDENCE);
    findings
}

fn against(cx: &Context, state: &State, member: &Member) -> Option<Finding> {
    let ledger = &state.ledger;
    let outcome = member.outcome.as_deref().filter(|it| state.is_current(it.revision.as_ref()));
    let claim =
        member.installing(state.revision.as_ref()).and_then(|it| Some((it, it.claimed_at()?)));
    let attempt = claim.map(|(task, _)| &task.spec.attempt).or(outcome.map(|it| &it.attempt))?;

    let failed = || {
        let outcome =
            outcome.filter(|it| it.attempt.serial >= ledger.attempt_from && is_damning(it))?;
        Some((outcome.reason?, outcome.finished_at, outcome.message.clone()))
    };
    let lapsed = || {
        let installed_at =
            claim.map(|(_, at)| at).or_else(|| Some(member.installation()?.finished_at))?;
        let forwarded = member.node.words.iter().find_map(|word| match word {
            Word::Lapse { revision, lapse, .. } if state.is_current(Some(revision)) => Some(lapse),
            _ => None,
        });
        let reported =
            member.installed.filter(|_| claim.is_none()).and_then(|it| it.lapse.as_ref());
        let window = cx.rules.breaker.observation_window.duration();
        let lapse = reported.into_iter().chain(forwarded).find(|lapse| {
            lapse.at >= ledger.attempt_started_at.max(installed_at)
                && lapse.at.duration_since(installed_at).unsigned_abs() <= window
        })?;
        Some((Reason::HealthLost, lapse.at, Some(lapse.message.clone())))
    };
    let silent = || {
        let touched_at = claim.map(|(_, at)| at).or(outcome.map(|it| it.finished_at))?;
        (member.silence == Some(Silence::Lost))
            .then(|| (Reason::NodeSilent, touched_at, Some(SILENT.into())))
    };
    let (reason, at, message) = failed().or_else(lapsed).or_else(silent)?;
    if attempt.known_fault == Some(reason) || attempt.excused && !is_about_the_artifact(reason) {
        return None;
    }
    let evidence =
        Evidence { node: member.node.name.clone(), platform: member.node.platform(), reason, at };
    Some(Finding { evidence, message, in_steps: attempt.serial >= ledger.steps_from })
}

const SILENT: &str = "the node stopped answering after it was changed";

/// Found before the claim, so the hosts that have the revision got sound bytes and keep them.
pub(super) fn is_about_the_artifact(reason: Reason) -> bool {
    reason.is_security_event() || reason == Reason::BadArtifact
}

fn is_damning(outcome: &Outcome) -> bool {
    outcome.phase == TaskPhase::Failed
        && match outcome.reason {
            Some(reason) if is_about_the_artifact(reason) => true,
            Some(Reason::Revoked) => false,
            _ => outcome.claimed,
        }
}

/// A plugin that takes its canary down may get the Node deleted before anyone finds it silent.
fn deleted_canaries(cx: &Context, state: &State) -> Vec<Finding> {
    let ledger = &state.ledger;
    if !steps::is_first(cx, state) {
        return Vec::new();
    }
    let is_canary = |revision: Option<&RevisionName>, attempt: &Attempt| {
        state.is_current(revision)
            && attempt.serial >= ledger.steps_from.max(ledger.attempt_from)
            && !attempt.excused
    };
    let at_work = (cx.round.fleet.tasks.values())
        .filter(|task| is_canary(task.revision(), &task.spec.attempt))
        .filter(|task| !cx.round.nodes.contains_key(&*task.spec.node_name))
        .filter_map(|task| Some((&task.spec.node_name, task.claimed_at()?)));
    let done = cx.round.departed().filter_map(|(node, record)| {
        let outcome = record.status.as_ref()?.outcome(&cx.release.name)?;
        (outcome.claimed && is_canary(outcome.revision.as_ref(), &outcome.attempt))
            .then_some((node, outcome.finished_at))
    });
    let finding = |(node, at): (&NodeName, Timestamp)| Finding {
        evidence: Evidence { node: node.clone(), platform: None, reason: Reason::NodeSilent, at },
        message: Some("the Node was deleted after it was changed".into()),
        in_steps: true,
    };
    BTreeMap::from_iter(at_work.chain(done)).into_iter().map(finding).collect()
}
