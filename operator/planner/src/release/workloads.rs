//! What the stages share of the workload check. `docs/rollouts.md` has its rules.

use std::time::Duration;

use refit_api::{Baseline, CheckStage, Stage, WorkloadCheck};
use serde_json::json;

use super::{context::Context, state::State};
use crate::hash::{memory_hash, stable_hash};
use crate::{Probe, observe::NodeView};

/// Whether the check runs. It does not for a return to the stable revision, or for a node that
/// joins a finished rollout.
pub(super) fn is_on(cx: Context, state: &State) -> bool {
    let is_rolling = match state.ledger.steps.stage {
        Stage::Steps => true,
        Stage::Rest => !state.is_on_stable(),
        Stage::Complete => false,
    };
    is_rolling
        && cx.round.settings.workload_check
        && cx.rules.workload_check
        && !state.breaker().is_open()
}

pub(super) fn baseline<'s>(state: &'s State, node: &NodeView) -> Option<&'s Baseline> {
    state.ledger.steps.baselines.iter().find(|it| it.node == *node.name)
}

/// A hash of the node's other plugins. If it changes, the baseline no longer isolates this
/// release's effect.
pub(super) fn other_plugins(cx: Context, node: &NodeView) -> String {
    let plugins = node.status().into_iter().flat_map(|status| &status.plugins);
    let others =
        plugins.filter(|it| it.name != cx.release.name).map(|it| (&it.revision, it.variant));
    format!("{:016x}", stable_hash(json!(Vec::from_iter(others)).to_string()))
}

/// The first round of a probe of `node` at `stage`, with every check.
pub(super) fn probe(cx: Context, state: &State, node: &NodeView, stage: CheckStage) -> Probe {
    let occasion = (cx.release.uid(), state.ledger.serial, stage, other_plugins(cx, node));
    let is_baseline = stage == CheckStage::Unchanged;
    Probe {
        key: memory_hash((occasion, node.name)),
        round: 0,
        node: node.name.clone(),
        checks: WorkloadCheck::ALL.into(),
        runtime_class: cx.rules.workload_runtime_class.clone().filter(|_| !is_baseline),
        delay: Duration::ZERO,
        is_baseline,
    }
}
