//! The counts, the sample of failures, and the gravest hold.

use std::collections::BTreeSet;

use refit_api::{
    Controls, Failure, Health, Hold, HoldReason, MAX_FAILURES, Message, NodeCounts, NodeName,
    Reason, TaskPhase,
};

use crate::release::{
    Context, controls, evidence::Finding, goal::Goal, member::Member, state::State,
};

pub(in crate::release) struct Findings {
    pub(super) counts: NodeCounts,
    pub(super) failures: Vec<Failure>,
    pub(in crate::release) hold: Option<Hold>,
    pub(in crate::release) awaits_approval: bool,
}

impl Findings {
    pub(in crate::release) fn new(
        cx: &Context,
        state: &State,
        members: &[Member],
        goals: &[Option<Goal>],
        evidence: &[Finding],
        mut holds: Vec<Hold>,
    ) -> Self {
        let pairs = || members.iter().zip(goals.iter().map(Option::as_ref));
        let is_well = |it: &&Member| {
            it.is_healthy_on(state.revision.as_ref())
                && it.node.is_online()
                && !it.troubled
                && it.silence.is_none()
        };
        let recovered: BTreeSet<_> = match evidence.is_empty() || state.breaker.is_open() {
            true => BTreeSet::new(),
            false => members.iter().filter(is_well).map(|member| member.node.name).collect(),
        };
        let blamed = evidence
            .iter()
            .filter(|it| !recovered.contains(&it.evidence.node))
            .map(|finding| blame(cx, finding));
        let troubled = pairs().filter_map(|(member, goal)| trouble(state, member, goal));
        let mut seen = BTreeSet::new();
        let failed: Vec<_> =
            blamed.chain(troubled).filter(|(node, ..)| seen.insert(*node)).collect();
        let unsupported = (members.iter().filter(|member| !seen.contains(member.node.name)))
            .filter_map(|it| Some((it.node.name, Reason::Unsupported, it.lack.as_deref()?)));

        let count = |is_counted: &dyn Fn(&Member, Option<&Goal>) -> bool| {
            pairs().filter(|(member, goal)| is_counted(member, *goal)).count() as u32
        };
        let has_unclaimed =
            |member: &Member, phase| member.unclaimed.iter().any(|it| it.phase() == phase);
        let counts = NodeCounts {
            targeted: count(&|it, _| it.selected),
            updated: count(&|it, _| it.selected && it.has(state.revision.as_ref())),
            in_flight: count(&|it, _| {
                it.is_in_flight() || it.node.is_online() && has_unclaimed(it, TaskPhase::Pending)
            }),
            queued: count(&|it, goal| {
                let is_unregistered = it.selected && it.node.liveness.is_none();
                is_unregistered
                    || goal.is_some() && !it.node.is_online()
                    || has_unclaimed(it, TaskPhase::Queued)
            }),
            failed: failed.len() as u32,
            unsupported: count(&|it, _| it.lack.is_some()),
        };
        let failures = (failed.into_iter().chain(unsupported).take(MAX_FAILURES))
            .map(|(node, reason, message)| Failure {
                node: node.clone(),
                reason,
                message: message.into(),
            })
            .collect();
        holds.extend(breaker_hold(cx, state));
        let awaits_approval = holds.iter().any(|hold| hold.reason == HoldReason::Approval);
        Self {
            counts,
            failures,
            awaits_approval,
            hold: holds.into_iter().min_by_key(|hold| hold.reason),
        }
    }
}

type Entry<'a> = (&'a NodeName, Reason, &'a str);

/// A node's own account is gone once it is rolled back, so the one that was reported stays.
fn blame<'a>(cx: &Context<'a, '_>, finding: &'a Finding) -> Entry<'a> {
    let (node, reason) = (&finding.evidence.node, finding.evidence.reason);
    let reported =
        cx.release.status.failures.iter().find(|it| it.node == *node && it.reason == reason);
    let message = reported.map(|failure| &failure.message).or(finding.message.as_ref());
    (node, reason, message.map_or("see the node's SyncTasks", |message| message))
}

/// What is wrong on a node without counting against the revision.
fn trouble<'a>(state: &State, member: &'a Member, goal: Option<&Goal>) -> Option<Entry<'a>> {
    let text = |message: Option<&'a Message>| message.map_or("", |message| message);
    let failed = member.outcome.as_deref().filter(|outcome| {
        outcome.phase == TaskPhase::Failed
            && match goal {
                Some(goal) => goal.retries > 0,
                None => {
                    member.selected
                        && outcome.attempt.serial >= state.ledger.attempt_from
                        && state.is_current(outcome.revision.as_ref())
                }
            }
    });
    if let Some(outcome) = failed {
        return Some((member.node.name, outcome.reason?, text(outcome.message.as_ref())));
    }
    // It has tried the revision, and stays on the stable one until it is well or retried.
    let is_set_aside = goal.is_none()
        && member.taken.is_none()
        && member.is_eligible()
        && member.node.is_online()
        && !state.breaker.is_open();
    let plugin = member.installed.filter(|it| {
        it.health == Health::Unhealthy && (state.is_current(Some(&it.revision)) || is_set_aside)
    })?;
    Some((member.node.name, Reason::HealthLost, text(plugin.lapse.as_ref().map(|it| &it.message))))
}

fn breaker_hold(cx: &Context, state: &State) -> Option<Hold> {
    (state.breaker.is_open() && !cx.release.is_deleted()).then(|| {
        let retry = controls::command(cx, state, Controls::RETRY);
        let message = format!("apply a fixed revision, or try this one again with: {retry}");
        Hold::new(HoldReason::BreakerOpen, message)
    })
}
