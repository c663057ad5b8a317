//! Reads what each node has, runs and reports of one release.

use std::borrow::Cow;

use refit_api::{Health, Ledger, Outcome, PluginName, PluginState, Reason, SyncTask, TaskPhase};
use refit_protocol::verify_receipt;

use super::silence;
use crate::observe::{NodeView, TaskStage};
use crate::release::{context::Context, member::Member, state::State, support, target::Target};

/// The nodes that the release selects or has dealings with, in the order of the rollout.
pub(super) fn gather<'a>(
    cx: Context<'a>,
    state: &State,
    target: Option<Target>,
) -> Vec<Member<'a>> {
    let read = |node| read(cx, &state.ledger, target.as_ref(), node);
    let mut members: Vec<_> = cx.round.nodes.values().filter_map(read).collect();
    let by_zone = cx.rules.topology.as_ref().filter(|topology| topology.one_at_a_time);
    members.sort_by_cached_key(|it| {
        (
            !it.is_unhealthy,
            it.zone(by_zone),
            it.node.is_spared(),
            mix(it.node.node.seed, cx.release.seed),
        )
    });
    members
}

/// SplitMix64's finalizer, so that each release has an order of its own.
fn mix(node: u64, release: u64) -> u64 {
    let round = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let x = round(node.wrapping_add(release), 30, 0xbf58_476d_1ce4_e5b9);
    round(round(x, 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

fn read<'a>(
    cx: Context<'a>,
    ledger: &Ledger,
    target: Option<&Target>,
    node: &'a NodeView<'a>,
) -> Option<Member<'a>> {
    let plugin = &cx.release.name;
    let is_selected = target.is_some() && ledger.scope.selects(&node.node.labels);
    let installed = node.plugin(plugin);
    let (mut taken, mut unclaimed) = (None, Vec::new());
    for &task in
        node.tasks.iter().filter(|it| it.changes() == Some(plugin) && !node.is_standalone(it))
    {
        match node.stage(task) {
            TaskStage::Taken => taken = Some(task),
            TaskStage::Queued | TaskStage::Stored | TaskStage::Offered => unclaimed.push(task),
            TaskStage::Done => {}
        }
    }
    let outcome = early_failure(node, taken).or_else(|| drain_timeout(node, plugin));
    let outcome = outcome.map(Cow::Owned).or(node.outcome(plugin).map(Cow::Borrowed));
    if !is_selected
        && installed.is_none()
        && outcome.is_none()
        && taken.is_none()
        && unclaimed.is_empty()
    {
        return None;
    }
    let (is_unhealthy, is_harmed) = installed.map(|it| health(cx, node, it)).unwrap_or_default();
    let mut member = Member {
        node,
        is_selected,
        unsupported: None,
        installed,
        outcome,
        taken,
        unclaimed,
        is_unhealthy,
        is_harmed,
        silence: None,
        must_go_back: false,
        next: None,
        fix: None,
    };
    member.silence = silence::assess(cx, ledger, &member);
    if let Some(target) = target.filter(|it| is_selected && !member.has_exactly(it)) {
        let refusal =
            member.failure(ledger, Some(target)).filter(|it| it.phase == TaskPhase::Skipped);
        let refusal = refusal.map(|it| it.message.as_deref().unwrap_or_default().to_owned());
        member.unsupported = support::obstacle(cx.round, cx.release, target, node).or(refusal);
    }
    Some(member)
}

/// Gives [`Member::is_unhealthy`] and [`Member::is_harmed`]. A plugin that lost its health while
/// another was being changed gets the grace period to recover.
fn health(cx: Context, node: &NodeView, plugin: &PluginState) -> (bool, bool) {
    let is_down = plugin.health == Health::Unhealthy;
    let Some(lapse) = &plugin.lapse else { return (is_down, is_down) };
    if lapse.during.is_none() {
        let is_unhealthy = is_down || !cx.timers.passed(lapse.at, cx.observation_window());
        return (is_unhealthy, is_unhealthy);
    }
    let is_recent = !cx.timers.passed(lapse.at, cx.round.settings.grace);
    (is_down || is_recent, is_down && !is_recent && !silence::is_disturbed(cx, node))
}

/// A failure from a signed receipt, so that the breaker need not wait for the node's status. A
/// success counts only once that status has it.
fn early_failure(node: &NodeView, taken: Option<&SyncTask>) -> Option<Outcome> {
    let has_failed = |task: &&SyncTask| task.phase() == TaskPhase::Failed;
    let is_verified =
        |task: &&SyncTask| node.capability.is_some_and(|it| verify_receipt(task, it).is_ok());
    let forwarded = || node.forwarded_receipt(taken?).filter(has_failed);
    Outcome::of(taken.filter(has_failed).filter(is_verified).or_else(forwarded)?)
}

/// A drain that timed out. The operator finds that failure, so the node's status never has it.
fn drain_timeout(node: &NodeView, plugin: &PluginName) -> Option<Outcome> {
    let last = (node.tasks.iter())
        .rfind(|task| task.changes() == Some(plugin) && task.phase().is_final())
        .filter(|task| {
            task.reason() == Some(Reason::DrainTimeout) && !node.has_later_change(task)
        })?;
    // A failed task is kept longer than a later success, so the node's own outcome may be newer.
    let reported = node.outcome(plugin);
    Outcome::of_any(last).filter(|it| reported.is_none_or(|own| own.finished_at < it.finished_at))
}
