//! A node as one release sees it, and the task that it should get next.

use std::borrow::Cow;

use refit_api::{
    Health, Ledger, Outcome, PluginState, Reason, RevisionName, SyncTask, TaskPhase, Topology,
};

use super::{context::Context, target::Target};
use crate::observe::NodeView;

const NAMES_SHOWN: usize = 5;

pub(super) struct Member<'a> {
    pub(super) node: &'a NodeView<'a>,
    pub(super) is_selected: bool,
    /// Why the node cannot have the current revision.
    pub(super) unsupported: Option<String>,
    pub(super) installed: Option<&'a PluginState>,
    /// The outcome of the last task that the node answered, even if its status does not have it
    /// yet.
    pub(super) outcome: Option<Cow<'a, Outcome>>,
    /// The task that the node has taken, which can no longer be withdrawn.
    pub(super) taken: Option<&'a SyncTask>,
    pub(super) unclaimed: Vec<&'a SyncTask>,
    /// The plugin is unhealthy or was lately, since one that crashes in a loop looks healthy
    /// between its crashes.
    pub(super) is_unhealthy: bool,
    /// The plugin is unhealthy in that sense, and another release's change to the node does not
    /// explain it.
    pub(super) is_harmed: bool,
    pub(super) silence: Option<Silence>,
    /// It has a revision that it must go back from.
    pub(super) must_go_back: bool,
    pub(super) next: Option<NextTask<'a>>,
    /// The current revision, which may take the place of a rollback if it is the node's turn.
    pub(super) fix: Option<NextTask<'a>>,
}

/// How a node stands that has stopped answering since the release touched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Silence {
    /// It is too early to blame the revision. No node is updated meanwhile.
    Recent,
    /// It counts as a failure, and keeps its slot.
    Lost,
    /// It does not count: a user wrote it off, it is retiring, or another release's change silenced
    /// it.
    WrittenOff,
}

/// What a node should get next, before the steps, the gates and the budget are applied.
#[derive(Clone, Copy)]
pub(super) struct NextTask<'a> {
    /// `None` removes the plugin.
    pub(super) target: Option<Target<'a>>,
    pub(super) purpose: Purpose,
    pub(super) due: Due,
    pub(super) retries: u32,
}

/// Why a task is needed. Each variant lists the gates that such a task must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The current revision: the steps, the holds and the budget.
    Update,
    /// The stable revision for a node that has missed it: the holds and the budget.
    Join,
    /// Removal from a deselected node: `suspend`, windows and dependents.
    Deselect,
    /// Removal for a deleted release: windows and dependents.
    Delete,
    /// A rollback: no holds, and a window only if it disrupts a healthy node.
    Rollback,
}

impl Purpose {
    /// Whether it uses the separate budget of rollbacks and removals.
    pub(super) fn goes_back(self) -> bool {
        matches!(self, Self::Deselect | Self::Delete | Self::Rollback)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    Now,
    /// It failed, and will be tried again.
    Later,
    /// It failed, and waits for a control or a new revision.
    Never,
}

impl<'a> Member<'a> {
    pub(super) fn zone(&self, topology: Option<&Topology>) -> Option<&'a str> {
        self.node.node.labels.get(&topology?.key).map(String::as_str)
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.unclaimed.iter().any(|task| task.reason() == Some(Reason::Stalled))
    }

    pub(super) fn is_eligible(&self) -> bool {
        self.is_selected && self.unsupported.is_none()
    }

    /// Whether the node has the plugin, and is no longer selected.
    pub(super) fn is_leaving(&self) -> bool {
        !self.is_selected && self.installed.is_some()
    }

    pub(super) fn has(&self, revision: Option<&RevisionName>) -> bool {
        self.installed.is_some_and(|plugin| Some(&plugin.revision) == revision)
    }

    /// Whether the node has `target` in the right variant and with the right labels. Both can
    /// change with the node.
    pub(super) fn has_exactly(&self, target: &Target) -> bool {
        let variant = || target.content_for(self.node).0;
        self.installed.is_some_and(|it| {
            it.revision == *target.name()
                && it.variant == variant()
                && it.labels == target.labels_for(self.node)
        })
    }

    pub(super) fn reports(&self, health: Health) -> bool {
        self.installed.is_some_and(|plugin| plugin.health == health)
    }

    pub(super) fn is_answering(&self) -> bool {
        self.node.is_online() && self.silence.is_none()
    }

    pub(super) fn is_well(&self) -> bool {
        self.is_answering() && self.reports(Health::Healthy) && !self.is_unhealthy
    }

    /// Whether it is running a task, and has not fallen silent.
    pub(super) fn is_working(&self) -> bool {
        self.taken.is_some() && self.silence.is_none()
    }

    /// Whether its task takes a slot. One that was never claimed has changed nothing, so it takes
    /// none while the node is offline.
    pub(super) fn is_in_flight(&self) -> bool {
        self.silence != Some(Silence::WrittenOff)
            && self.taken.is_some_and(|task| task.claimed_at().is_some() || self.node.is_online())
    }

    /// Whether it has yet to have the first try of its next task, and could have it.
    pub(super) fn awaits_first_try(&self) -> bool {
        self.next.is_some_and(|next| next.retries == 0) && self.is_answering()
    }

    pub(super) fn is_next(&self, purpose: Purpose) -> bool {
        self.next.is_some_and(|next| next.purpose == purpose)
    }

    /// The taken task, if it installs `revision`.
    pub(super) fn installing(&self, revision: Option<&RevisionName>) -> Option<&'a SyncTask> {
        self.taken.filter(|task| task.revision().is_some() && task.revision() == revision)
    }

    /// The revision that a rollback would undo. A node that is running a task is left to finish it,
    /// unless it is silent and must be told through its peers.
    pub(super) fn revision_to_undo(&self) -> Option<&'a RevisionName> {
        match self.taken {
            Some(task) => task.revision().filter(|_| self.silence.is_some()),
            None => self.installed.map(|plugin| &plugin.revision),
        }
    }

    /// The outcome that gave the node the revision that it has.
    pub(super) fn installation(&self) -> Option<&Outcome> {
        let outcome = self.outcome.as_deref();
        outcome.filter(|it| it.phase == TaskPhase::Succeeded && self.has(it.revision.as_ref()))
    }

    /// The outcome, unless it is from before the last new revision or retry.
    pub(super) fn outcome_in(&self, ledger: &Ledger) -> Option<&Outcome> {
        self.outcome.as_deref().filter(|it| it.attempt.serial >= ledger.attempt_from)
    }

    /// The node's failure or refusal to install `target`, or to remove the plugin if that is
    /// `None`. A failure before the claim is forgotten once the URLs or the capabilities change.
    pub(super) fn failure(&self, ledger: &Ledger, target: Option<&Target>) -> Option<&Outcome> {
        let is_basis_unknown =
            target.and_then(|it| it.downloads).is_some_and(|it| it.has_hidden_login());
        self.outcome_in(ledger).filter(|outcome| {
            outcome.phase != TaskPhase::Succeeded
                && outcome.revision.as_ref() == target.map(Target::name)
                && (outcome.claimed
                    || is_basis_unknown
                    || outcome.attempt.basis == Target::basis(target, self.node))
        })
    }
}

/// How many nodes may be unavailable. Deselected nodes count towards it only for going back.
pub(super) fn max_unavailable(cx: Context, members: &[Member], goes_back: bool) -> usize {
    let counts = |it: &&Member| it.is_eligible() || goes_back && it.installed.is_some();
    cx.rules.max_unavailable.of(members.iter().filter(counts).count()).max(1)
}

/// Such as `a, b, c, d, e and 3 more`, or `None` for no nodes.
pub(super) fn names<'m, 'a: 'm>(
    members: impl IntoIterator<Item = &'m Member<'a>>,
) -> Option<String> {
    let mut names: Vec<&str> = members.into_iter().map(|member| &**member.node.name).collect();
    names.sort_unstable();
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => {
            Some(format!("{} and {} more", shown.join(", "), rest.len()))
        }
        _ => (!names.is_empty()).then(|| names.join(", ")),
    }
}

pub(super) fn count(nodes: usize) -> String {
    if nodes == 1 { "1 node".into() } else { format!("{nodes} nodes") }
}
