//! What each node should get next, whatever the budget and the steps allow.

use std::time::Duration;

use refit_api::{
    Content, Disruption, Health, Ledger, OnFailure, Reason, Recall, RevisionName, TaskPhase,
};

use super::{Context, member::Member, removal, silence::Silence, state::State, support};
use crate::{Downloads, StoredRevision, fleet::stable_hash, node::NodeView};

/// A change that fails for a passing cause is tried again after 1, 4, 16... seconds, this often.
const MAX_RETRIES: u32 = 6;

/// A revision that can be installed.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) revision: &'a StoredRevision,
    pub(super) downloads: Option<&'a Downloads>,
}

impl<'a> Target<'a> {
    pub(super) fn stored(cx: &Context<'a, '_>, name: &RevisionName) -> Option<Self> {
        let fleet = cx.round.fleet;
        Some(Self { revision: fleet.revisions.get(name)?, downloads: fleet.downloads.get(name) })
    }

    pub(super) fn name(&self) -> &RevisionName {
        &self.revision.reference.name
    }

    /// The first variant that matches the node, else the base.
    pub(super) fn content_for(&self, node: &NodeView) -> (Option<u32>, &'a Content) {
        let base = &self.revision.content;
        let mut variants = (0..).zip(&base.variants);
        let found = node.system().and_then(|system| {
            variants.find(|(_, it)| it.when.matches(system, &node.node.runtime))
        });
        found.map_or((None, base), |(index, variant)| (Some(index), &variant.content))
    }

    /// A hash of what an unclaimed task, or a failure before the claim, depends on.
    pub(super) fn basis(target: Option<&Self>, node: &NodeView) -> String {
        let downloads =
            target.and_then(|it| it.downloads).filter(|it| !it.is_empty()).map_or(0, |it| it.hash);
        let variant = target.and_then(|target| target.content_for(node).0);
        let traits =
            node.status().map(|it| (&it.capabilities, &it.public_key, &it.sidecar_version));
        format!("{:016x}", downloads ^ stable_hash(format!("{traits:?}/{variant:?}")))
    }
}

/// Which gates a change must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// The desired revision: the steps, the holds and the budget.
    Forward,
    /// The stable revision for a new node: the holds and the budget.
    Join,
    /// Removal from a deselected node: `suspend`, windows and dependents.
    Leave,
    /// Removal for a deleted release: windows and dependents.
    Delete,
    /// Rollback: no hold, and a window only to disrupt a healthy node.
    Back,
}

impl Lane {
    /// Whether only the tasks in flight that go back count against its budget.
    pub(super) fn goes_back(self) -> bool {
        matches!(self, Self::Leave | Self::Delete | Self::Back)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Now,
    /// It failed, and will be tried again.
    Later,
    /// It failed, and waits for `retry` or a new revision.
    Never,
}

pub(super) struct Goal<'a> {
    /// `None` removes the plugin.
    pub(super) target: Option<Target<'a>>,
    pub(super) lane: Lane,
    pub(super) turn: Turn,
    pub(super) retries: u32,
}

impl<'a> Goal<'a> {
    pub(super) fn new(
        cx: &Context,
        ledger: &Ledger,
        member: &Member,
        target: Option<&Target<'a>>,
        lane: Lane,
    ) -> Self {
        let goal = |turn, retries| Self { target: target.copied(), lane, turn, retries };
        let Some(setback) = member.setback(ledger, target) else { return goal(Turn::Now, 0) };
        let may_pass = lane.goes_back()
            || !setback.claimed
                && matches!(
                    setback.reason,
                    Some(Reason::FetchFailed | Reason::Conflict | Reason::WriteFailed)
                );
        let retries = setback.attempt.retries;
        if setback.phase == TaskPhase::Skipped || !may_pass || retries >= MAX_RETRIES {
            return goal(Turn::Never, retries.saturating_add(1));
        }
        let is_due =
            cx.round.timers.passed(setback.finished_at, Duration::from_secs(4_u64.pow(retries)));
        goal(if is_due { Turn::Now } else { Turn::Later }, retries + 1)
    }

    /// Undoing a revision disturbs the node as much as installing it did.
    pub(super) fn disruption(&self, cx: &Context, member: &Member) -> Disruption {
        let stable = cx.release.status.stable_revision.as_ref();
        let is_undoing = self.target.is_none_or(|target| Some(target.name()) == stable);
        let undone = member
            .installed
            .filter(|_| is_undoing)
            .and_then(|it| member.node.content_of(cx.round, it));
        let installed = self.target.map(|target| target.content_for(member.node).1);
        undone
            .into_iter()
            .chain(installed)
            .map(|content| content.disruption)
            .max()
            .unwrap_or_default()
    }

    /// Whether the node has yet to have its first try, and could have it.
    pub(super) fn is_outstanding(&self, member: &Member) -> bool {
        self.retries == 0 && member.node.is_online() && member.silence.is_none()
    }
}

/// One entry for each of `members`.
pub(super) fn assign<'a>(
    cx: &Context,
    state: &State,
    members: &[Member],
    target: &Target<'a>,
    stable: Option<&Target<'a>>,
) -> Vec<Option<Goal<'a>>> {
    let ledger = &state.ledger;
    let stable = stable.filter(|_| !state.is_on_stable());
    let assign = |member: &Member| {
        member.node.liveness?;
        let goal = |target, lane| Goal::new(cx, ledger, member, target, lane);
        let stable = stable
            .filter(|it| support::unfit(it.content_for(member.node).1, member.node).is_none());
        if removal::is_due(cx, ledger, member) {
            return member.taken.is_none().then(|| goal(None, Lane::Leave));
        }
        if is_recalled(cx, state, member) {
            return Some(goal(stable, Lane::Back));
        }
        if member.taken.is_some() || !member.selected {
            return None;
        }
        // A node that was ill before the revision and still is cannot speak against it. Back on the
        // stable revision it may get well, and then it can.
        let outcome =
            member.outcome.as_deref().filter(|it| it.attempt.serial >= ledger.attempt_from);
        if let Some(stable) = stable.filter(|_| cx.rules.on_failure == OnFailure::Rollback)
            && member.troubled
            && outcome.is_some_and(|it| it.attempt.excused && it.claimed)
        {
            return (!member.has(Some(stable.name()))).then(|| goal(Some(stable), Lane::Back));
        }
        let joining = stable.filter(|stable| is_joining(ledger, member, stable));
        let joining = joining.map(|stable| goal(Some(stable), Lane::Join));
        joining.filter(|goal| goal.turn != Turn::Never).or_else(|| {
            let is_wanted =
                !state.breaker.is_open() && member.lack.is_none() && needs(ledger, member, target);
            is_wanted.then(|| goal(Some(target), Lane::Forward))
        })
    };
    members.iter().map(assign).collect()
}

/// A retry also reinstalls the revision where it is unhealthy.
fn needs(ledger: &Ledger, member: &Member, target: &Target) -> bool {
    let is_broken = member.installed.is_some_and(|plugin| plugin.health == Health::Unhealthy);
    let is_from_before =
        member.outcome.as_ref().is_none_or(|it| it.attempt.serial < ledger.attempt_from);
    !member.has_exactly(target) || is_broken && is_from_before
}

/// A node with no plugin, of the kind that the stable revision passed its steps for.
fn is_joining(ledger: &Ledger, member: &Member, stable: &Target) -> bool {
    let tried = member.outcome.as_deref().filter(|it| it.attempt.serial >= ledger.attempt_from);
    member.installed.is_none()
        && tried.is_none_or(|outcome| outcome.revision.as_ref() == Some(stable.name()))
        && ledger.stable_scope.as_ref().is_some_and(|scope| support::admits(scope, member.node))
}

fn is_recalled(cx: &Context, state: &State, member: &Member) -> bool {
    if !state.rolls_back(cx) {
        return false;
    }
    let (revision, stable) = (state.revision.as_ref(), state.stable_revision.as_ref());
    // A node at work is left to finish, unless it is silent and must be told through its peers.
    let has_it = match member.taken {
        Some(_) => member.silence.is_some() && member.installing(revision).is_some(),
        None => member.has(revision),
    };
    let blamed = state.ledger.evidence.iter().find(|evidence| evidence.node == *member.node.name);
    let can_return = stable.is_some_and(|stable| cx.round.fleet.revisions.contains_key(stable));
    match state.ledger.recall {
        Recall::NoNodes => false,
        Recall::SilentNodes => {
            has_it
                && (member.silence == Some(Silence::Lost)
                    || blamed.is_some_and(|it| it.reason == Reason::NodeSilent))
        }
        // Revisions that were superseded before they were stable are taken back with this one.
        Recall::AllNodes if can_return => {
            has_it || member.taken.is_none() && member.installed.is_some() && !member.has(stable)
        }
        Recall::AllNodes => has_it && (blamed.is_some() || member.troubled),
    }
}
