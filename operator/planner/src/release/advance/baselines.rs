//! Keeps what the workload check found on each node before its change.

use std::time::Duration;

use refit_api::{Baseline, CheckStage, MAX_CHECKED, MAX_UNWELL, TaskPhase};

use super::progress::Progress;
use crate::release::{context::Context, member::Member, workloads};

/// A node that has waited longer than this for its turn is looked at again.
const MAX_BASELINE_AGE: Duration = Duration::from_mins(10);

pub(super) fn update(cx: Context, Progress { state, members, .. }: &mut Progress) {
    let mut baselines = std::mem::take(&mut state.ledger.steps.baselines);
    if !workloads::is_on(cx, state) {
        return;
    }
    let member = |node: &str| members.iter().find(|it| **it.node.name == *node);
    let last_task = |it: &Member| it.outcome.as_ref().map(|outcome| outcome.task.clone());
    baselines.retain_mut(|baseline| {
        let Some(member) = member(&baseline.node) else { return false };
        let has_it = member.has(state.revision()) && member.installation().is_some();
        if baseline.stage == CheckStage::Unchanged
            && has_it
            && last_task(member) != baseline.last_task
        {
            baseline.stage = CheckStage::Changed;
            let task = member.node.tasks.iter().rfind(|it| it.changes() == Some(&cx.release.name));
            baseline.changed_at = task.and_then(|it| it.claimed_at());
        }
        let is_sent = member.taken.is_some()
            || member.unclaimed.iter().any(|it| it.phase() == TaskPhase::Pending);
        match baseline.stage {
            CheckStage::Unchanged => {
                is_sent
                    || baseline.other_plugins == workloads::other_plugins(cx, member.node)
                        && !cx.timers.passed(baseline.at, MAX_BASELINE_AGE)
            }
            _ => has_it,
        }
    });

    for (key, seen) in &cx.fleet.reports.observations {
        let is_new =
            baselines.len() < 2 * MAX_CHECKED && baselines.iter().all(|it| it.node != seen.node);
        let Some(member) = member(&seen.node).filter(|_| is_new) else { continue };
        if *key != workloads::probe(cx, state, member.node, CheckStage::Unchanged).key {
            continue;
        }
        let (node, found) = (seen.node.clone(), &seen.observation);
        let faults = found.faults();
        faults.iter().for_each(|(check, why)| state.note_unchecked(*check, &node, why));
        baselines.push(Baseline {
            node,
            at: found.began,
            changed_at: None,
            other_plugins: workloads::other_plugins(cx, member.node),
            last_task: last_task(member),
            skipped: faults.into_iter().map(|(check, _)| check).collect(),
            unwell_pods: found
                .unwell_pods
                .iter()
                .take(MAX_UNWELL)
                .map(|it| it.id.clone())
                .collect(),
            pod_capacity: found.pod_capacity,
            stage: CheckStage::Unchanged,
        });
    }
    state.ledger.steps.baselines = baselines;
}
