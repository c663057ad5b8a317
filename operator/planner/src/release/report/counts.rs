//! How many nodes are in each state, and what went wrong on those that failed.

use std::collections::BTreeMap;

use refit_api::{Failure, Health, MAX_FAILURES, Message, NodeCounts, NodeName, Reason, TaskPhase};

use crate::release::advance::{Finding, Progress};
use crate::release::member::{Member, Purpose, Silence};
use crate::release::{context::Context, state::State};

pub(crate) struct Counts {
    pub(crate) nodes: NodeCounts,
    /// Each node's failure, with its place in the status's sample. Evidence comes first, oldest
    /// first.
    pub(crate) failures: BTreeMap<NodeName, (usize, Reason, Message)>,
}

impl Counts {
    pub(super) fn new(cx: Context, Progress { state, members, findings, .. }: &Progress) -> Self {
        let mut failures = BTreeMap::new();
        for Finding { evidence, message, .. } in findings {
            // A node's own message is gone once it is rolled back, so the one in the status is
            // kept.
            let mut reported = cx.release.status.failures.iter();
            let reported =
                reported.find(|it| it.node == evidence.node && it.reason == evidence.reason);
            let message = reported.map(|it| it.message.clone()).or(message.clone());
            let message = message.unwrap_or("see the node's SyncTasks".into());
            failures.insert(evidence.node.clone(), (failures.len(), evidence.reason, message));
        }
        for (place, member) in (findings.len()..).zip(members) {
            if member.is_well() && member.has(state.revision()) && !state.breaker().is_open() {
                failures.remove(member.node.name);
            }
            if let Some((reason, message)) = failure(state, member) {
                let failure = (place, reason, message.unwrap_or_default());
                failures.entry(member.node.name.clone()).or_insert(failure);
            }
        }

        let count = |is_counted: &dyn Fn(&Member) -> bool| {
            members.iter().filter(|it| is_counted(it)).count() as u32
        };
        let has_task = |it: &Member, phase| it.unclaimed.iter().any(|task| task.phase() == phase);
        let nodes = NodeCounts {
            targeted: count(&|it| it.is_selected),
            updated: count(&|it| it.is_eligible() && it.has(state.revision())),
            in_flight: count(&|it| {
                it.is_in_flight() || it.node.is_online() && has_task(it, TaskPhase::Pending)
            }),
            queued: count(&|it| {
                let is_unregistered = it.is_selected && it.node.liveness.is_none();
                is_unregistered
                    || it.next.is_some() && !it.node.is_online()
                    || has_task(it, TaskPhase::Queued)
            }),
            failed: failures.len() as u32,
            unsupported: count(&|it| it.unsupported.is_some()),
            rolling_back: count(&|it| {
                it.must_go_back && !it.is_next(Purpose::Update)
                    || it.taken.is_some_and(|task| task.is_rollback())
            }),
            rolled_back: count(&|it| is_rolled_back(cx, state, it)),
        };
        Self { nodes, failures }
    }

    /// The first few failures, and then the unsupported nodes.
    pub(super) fn sample(&self, members: &[Member]) -> Vec<Failure> {
        let mut failed = Vec::from_iter(&self.failures);
        failed.sort_by_key(|(_, (place, ..))| *place);
        let failed =
            failed.into_iter().map(|(node, (_, reason, message))| (node, *reason, &**message));
        let unsupported = (members.iter().filter(|it| !self.failures.contains_key(it.node.name)))
            .filter_map(|it| Some((it.node.name, Reason::Unsupported, it.unsupported.as_deref()?)));
        let failure = |(node, reason, message): (&NodeName, _, &str)| Failure {
            node: node.clone(),
            reason,
            message: message.into(),
        };
        failed.chain(unsupported).take(MAX_FAILURES).map(failure).collect()
    }
}

/// Whether the whole fleet is being rolled back, and this node has finished going back.
pub(crate) fn is_rolled_back(cx: Context, state: &State, member: &Member) -> bool {
    let is_there = match state.stable() {
        Some(stable) => member.has(Some(stable)),
        None => member.installed.is_none() && member.is_eligible(),
    };
    is_there && member.taken.is_none() && state.undoes_everywhere(cx, state.revision())
}

/// What is wrong on a node, whether or not it counts against the current revision.
fn failure(state: &State, member: &Member) -> Option<(Reason, Option<Message>)> {
    let failed = member.outcome_in(&state.ledger).filter(|outcome| {
        let was_for_current = member.is_selected && state.is_current(outcome.revision.as_ref());
        outcome.phase == TaskPhase::Failed
            && member.next.map_or(was_for_current, |it| it.retries > 0)
    });
    let is_unhealthy =
        member.reports(Health::Unhealthy) || member.is_harmed && !member.has(state.revision());
    match (failed, member.installed) {
        (Some(outcome), _) => Some((outcome.reason?, outcome.message.clone())),
        (_, Some(it)) if is_unhealthy => {
            Some((Reason::HealthLost, it.lapse.as_ref().map(|it| it.message.clone())))
        }
        _ => (member.silence == Some(Silence::Lost)).then(|| {
            (Reason::NodeSilent, Some("the node stopped answering after it was changed".into()))
        }),
    }
}
