//! A node as one release sees it.

use std::borrow::Cow;

use refit_api::{
    Health, Ledger, Outcome, PluginName, PluginState, Reason, RevisionName, SyncTask, TaskPhase,
    Topology,
};
use refit_protocol::verify_receipt;

use super::{
    Context,
    goal::Target,
    silence::{self, Silence},
    support,
};
use crate::node::{NodeView, Stage};

pub(super) struct Member<'a> {
    pub(super) node: &'a NodeView<'a>,
    pub(super) selected: bool,
    /// Why the node cannot have the desired revision.
    pub(super) lack: Option<String>,
    pub(super) installed: Option<&'a PluginState>,
    /// Of the last task that the node answered, even if its status does not say so yet.
    pub(super) outcome: Option<Cow<'a, Outcome>>,
    /// The task that the node has taken, which can no longer be withdrawn.
    pub(super) taken: Option<&'a SyncTask>,
    pub(super) unclaimed: Vec<&'a SyncTask>,
    pub(super) troubled: bool,
    pub(super) silence: Option<Silence>,
}

/// The nodes that the release selects or has dealings with, in the order of the rollout.
pub(super) fn gather<'a>(
    cx: &Context<'a, '_>,
    ledger: &Ledger,
    target: Option<&Target>,
) -> Vec<Member<'a>> {
    let nodes = cx.round.nodes.values();
    let mut members: Vec<_> =
        nodes.filter_map(|node| Member::new(cx, ledger, target, node)).collect();
    let by_zone = cx.rules.topology.as_ref().filter(|topology| topology.one_at_a_time);
    members.sort_by_cached_key(|it| {
        (!it.troubled, it.zone(by_zone), mix(it.node.node.seed, cx.release.seed))
    });
    members
}

/// SplitMix64's finalizer, so that each release has an order of its own.
fn mix(node: u64, release: u64) -> u64 {
    let round = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let x = round(node.wrapping_add(release), 30, 0xbf58_476d_1ce4_e5b9);
    round(round(x, 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// Unhealthy, or lately so: a plugin that crashes in a loop looks healthy between its crashes.
pub(super) fn is_troubled(cx: &Context, plugin: &PluginState) -> bool {
    let window = cx.rules.breaker.observation_window.duration();
    plugin.health == Health::Unhealthy
        || plugin.lapse.as_ref().is_some_and(|lapse| !cx.round.timers.passed(lapse.at, window))
}

/// The breaker does not wait for a node's status to repeat what its signed receipt says.
/// A success counts only once the node has reported it itself.
fn early_failure(node: &NodeView, taken: Option<&SyncTask>) -> Option<Outcome> {
    let stored = taken.filter(|task| {
        task.phase() == TaskPhase::Failed
            && node.record.is_some_and(|it| verify_receipt(task, it).is_ok())
    });
    let forwarded =
        || node.forwarded_receipt(taken?).filter(|task| task.phase() == TaskPhase::Failed);
    Outcome::of(stored.or_else(forwarded)?)
}

/// The one failure that the operator finds, and the node knows nothing of.
fn undrained(node: &NodeView, plugin: &PluginName, reported: Option<&Outcome>) -> Option<Outcome> {
    let last = node
        .tasks
        .iter()
        .rfind(|task| task.changes() == Some(plugin) && task.phase().is_final())
        .filter(|task| task.reason() == Some(Reason::DrainTimeout) && !node.has_gone_on(task))?;
    // It is kept for longer than the success that may have followed it.
    Outcome::of_any(last).filter(|it| reported.is_none_or(|own| own.finished_at < it.finished_at))
}

impl<'a> Member<'a> {
    fn new(
        cx: &Context<'a, '_>,
        ledger: &Ledger,
        target: Option<&Target>,
        node: &'a NodeView<'a>,
    ) -> Option<Self> {
        let plugin = &cx.release.name;
        let selected = target.is_some() && ledger.scope.selects(&node.node.labels);
        let installed = node.status().and_then(|status| status.plugin(plugin));
        let (mut taken, mut unclaimed) = (None, Vec::new());
        for &task in
            node.tasks.iter().filter(|task| task.changes() == Some(plugin) && !node.is_chore(task))
        {
            match node.stage(task) {
                Stage::Taken => taken = Some(task),
                Stage::Queued | Stage::Stored | Stage::Offered => unclaimed.push(task),
                Stage::Done => {}
            }
        }
        let reported = node.status().and_then(|status| status.outcome(plugin));
        let outcome = early_failure(node, taken).or_else(|| undrained(node, plugin, reported));
        let outcome = outcome.map(Cow::Owned).or(reported.map(Cow::Borrowed));
        let is_involved =
            installed.is_some() || outcome.is_some() || taken.is_some() || !unclaimed.is_empty();
        if !selected && !is_involved {
            return None;
        }
        let troubled = installed.is_some_and(|plugin| is_troubled(cx, plugin));
        let mut member = Self {
            node,
            selected,
            lack: None,
            installed,
            outcome,
            taken,
            unclaimed,
            troubled,
            silence: None,
        };
        member.lack =
            target.filter(|_| selected).and_then(|target| member.lack_for(cx, ledger, target));
        member.silence = silence::assess(cx, ledger, &member);
        Some(member)
    }

    fn lack_for(&self, cx: &Context, ledger: &Ledger, target: &Target) -> Option<String> {
        if self.has_exactly(target) {
            return None;
        }
        let refusal = || {
            let outcome = self.setback(ledger, Some(target))?;
            let message = outcome.message.as_deref().unwrap_or_default();
            (outcome.phase == TaskPhase::Skipped).then(|| message.to_owned())
        };
        support::lack(cx.round, cx.release, target, self.node).or_else(refusal)
    }

    pub(super) fn zone(&self, topology: Option<&Topology>) -> Option<&'a str> {
        self.node.node.labels.get(&topology?.key).map(String::as_str)
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.unclaimed.iter().any(|task| task.reason() == Some(Reason::Stalled))
    }

    pub(super) fn is_eligible(&self) -> bool {
        self.selected && self.lack.is_none()
    }

    pub(super) fn has(&self, revision: Option<&RevisionName>) -> bool {
        self.installed.is_some_and(|plugin| Some(&plugin.revision) == revision)
    }

    /// In the variant that the node should have, which changes with its OS and runtime.
    pub(super) fn has_exactly(&self, target: &Target) -> bool {
        self.has(Some(target.name()))
            && self
                .installed
                .is_some_and(|plugin| plugin.variant == target.content_for(self.node).0)
    }

    /// Whether the node has the plugin, and is no longer selected.
    pub(super) fn is_leaving(&self) -> bool {
        !self.selected && self.installed.is_some()
    }

    pub(super) fn is_healthy_on(&self, revision: Option<&RevisionName>) -> bool {
        self.has(revision) && self.installed.is_some_and(|plugin| plugin.health == Health::Healthy)
    }

    /// The taken task, if it installs `revision`.
    pub(super) fn installing(&self, revision: Option<&RevisionName>) -> Option<&'a SyncTask> {
        self.taken.filter(|task| task.revision().is_some() && task.revision() == revision)
    }

    /// The outcome that gave the node the revision that it has.
    pub(super) fn installation(&self) -> Option<&Outcome> {
        let outcome = self.outcome.as_deref()?;
        (outcome.phase == TaskPhase::Succeeded && self.has(outcome.revision.as_ref()))
            .then_some(outcome)
    }

    /// The node's failure or refusal, in this attempt, to install `target` (or with none, to remove
    /// the plugin). One from before the claim is void once the URLs or the capabilities change.
    pub(super) fn setback(&self, ledger: &Ledger, target: Option<&Target>) -> Option<&Outcome> {
        self.outcome.as_deref().filter(|outcome| {
            outcome.phase != TaskPhase::Succeeded
                && outcome.attempt.serial >= ledger.attempt_from
                && outcome.revision.as_ref() == target.map(Target::name)
                && (outcome.claimed || outcome.attempt.basis == Target::basis(target, self.node))
        })
    }

    /// A failure that, if it comes again, says more about the node than about the revision.
    pub(super) fn known_fault(&self) -> Option<Reason> {
        let reason = self.outcome.as_ref()?.reason?;
        matches!(reason, Reason::WriteFailed | Reason::Interrupted | Reason::DigestMismatch)
            .then_some(reason)
    }

    /// A node that answered before its claim and then went offline has touched nothing.
    pub(super) fn is_in_flight(&self) -> bool {
        self.silence != Some(Silence::WrittenOff)
            && self.taken.is_some_and(|task| task.claimed_at().is_some() || self.node.is_online())
    }
}
