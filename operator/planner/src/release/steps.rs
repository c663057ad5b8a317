//! Canary steps: how many more nodes the current one takes, and when it has passed.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use refit_api::{
    Amount, Approval, Controls, DecisionKind, Hold, HoldReason, Reason, Rollout, Selector, Step,
    Trial,
};

use super::{
    Context, bake, controls,
    goal::{Goal, Lane},
    member::Member,
    report,
    silence::Silence,
    state::State,
};
use crate::round::Orders;

/// How many failed downloads in a row hold the rollout, before the next node gets its turn.
const HOLDING_FETCHES: u32 = 3;

/// How many more nodes the step takes: of each platform, or of any.
pub(super) struct Quota {
    per_platform: bool,
    allowlist: Option<Selector>,
    left: BTreeMap<Option<String>, usize>,
}

impl Quota {
    fn new(step: &Step, cohort: &[Seat]) -> Self {
        let allowlist = step.node_selector.clone();
        let mut quota = Self { per_platform: step.per_platform, allowlist, left: BTreeMap::new() };
        let mut tallies = BTreeMap::<_, (usize, usize)>::new();
        for seat in cohort.iter().filter(|seat| quota.allows(seat.member)) {
            let (size, filled) = tallies.entry(quota.group(seat.member)).or_default();
            *size += 1;
            *filled += usize::from(seat.is_filled);
        }
        quota.left = (tallies.into_iter())
            .map(|(group, (size, filled))| {
                (group, step.nodes.map_or(size, |it| it.of(size)).saturating_sub(filled))
            })
            .collect();
        quota
    }

    fn allows(&self, member: &Member) -> bool {
        self.allowlist.as_ref().is_none_or(|selector| selector.matches(&member.node.node.labels))
    }

    fn group(&self, member: &Member) -> Option<String> {
        self.per_platform.then(|| member.node.platform()).flatten()
    }

    fn has_room(&self, member: &Member) -> bool {
        self.allows(member) && self.left.get(&self.group(member)).is_some_and(|left| *left > 0)
    }

    /// Takes a place for `member`, if there is one.
    pub(super) fn take(&mut self, member: &Member) -> bool {
        let has_room = self.has_room(member);
        if has_room {
            self.left.entry(self.group(member)).and_modify(|left| *left -= 1);
        }
        has_room
    }
}

/// A node that the steps are for: one that did not have the revision when they started.
struct Seat<'m, 'a> {
    member: &'m Member<'a>,
    /// Whether it has had its turn, in a way that says something about the revision.
    is_filled: bool,
    /// Whether it has yet to have its first try, and could have it.
    is_outstanding: bool,
}

/// Passes the steps that are done. Gives the quota of the current one, or `None` after the last.
pub(super) fn advance<'a>(
    cx: &Context,
    state: &mut State,
    members: &[Member<'a>],
    goals: &[Option<Goal<'a>>],
    mut is_promoted: bool,
    holds: &mut Vec<Hold>,
    orders: &mut Orders<'a>,
) -> Option<Quota> {
    if state.breaker.is_open() {
        return None;
    }
    holds.extend(fetch_hold(state, members, goals));
    let is_held =
        holds.iter().any(|it| matches!(it.reason, HoldReason::NodeSilent | HoldReason::Fetching));
    let revision = state.revision.clone();
    let proofs = || members.iter().filter(|it| it.is_healthy_on(revision.as_ref()));
    let is_working =
        members.iter().any(|it| it.installing(revision.as_ref()).is_some() && it.silence.is_none());
    let cohort = cohort(state, members, goals);

    while let Some(step) = current(cx, state) {
        let quota = Quota::new(&step, &cohort);
        let has_takers =
            cohort.iter().any(|seat| seat.is_outstanding && quota.has_room(seat.member));
        // Also for a step that adds no node, or the nodes after it would go with no approval.
        if step.approval == Approval::Manual
            && cohort.iter().any(|seat| !seat.is_filled)
            && let Some(hold) = approval(cx, state, &mut is_promoted)
        {
            holds.push(hold);
            return Some(quota);
        }
        if is_held || is_working || has_takers {
            return Some(quota);
        }
        let (sound, has_seats) = (sound(state, &cohort, &quota), !quota.left.is_empty());
        if !proofs().any(|member| quota.allows(member)) || sound.is_empty() && has_seats {
            holds.extend((!cohort.is_empty()).then(|| no_canary(&step)));
            return Some(quota);
        }
        let filled = cohort.iter().filter(|seat| seat.is_filled).count() as u32;
        if (filled > state.ledger.nodes_passed || has_seats && !step.analysis.is_empty())
            && let Some(hold) = bake::hold(cx, state, &step, members, &sound, orders)
        {
            holds.push(hold);
            return Some(quota);
        }
        state.ledger.nodes_passed = state.ledger.nodes_passed.max(filled);
        match state.ledger.trial {
            Trial::Running => state.ledger.trial = Trial::Used,
            Trial::Unused | Trial::Used => state.ledger.steps_passed += 1,
        }
    }
    state.ledger.all_steps_passed = true;
    let is_over = !is_held && !is_working && !cohort.iter().any(|seat| seat.is_outstanding);
    state.ledger.complete |= is_over && proofs().next().is_some();
    None
}

/// A trial is the first step, cut down to one node.
pub(super) fn current<'r>(cx: &Context<'_, 'r>, state: &State) -> Option<Cow<'r, Step>> {
    let ledger = &state.ledger;
    let step =
        cx.rules.steps.get(ledger.steps_passed as usize).filter(|_| !ledger.all_steps_passed);
    if ledger.trial != Trial::Running {
        return step.map(Cow::Borrowed);
    }
    let model = step.cloned().or_else(|| Rollout::default().steps.into_iter().next())?;
    Some(Cow::Owned(Step { nodes: Some(Amount::Count(1)), per_platform: false, ..model }))
}

/// While it lasts, any failure opens the breaker.
pub(super) fn is_first(cx: &Context, state: &State) -> bool {
    state.ledger.steps_passed == 0 && current(cx, state).is_some()
}

/// The step, from 1, in which each node that still needs the revision will get it if all goes well.
/// It ends at a step whose allowlist has no node, as the rollout would.
pub(super) fn forecast<'a>(
    cx: &Context,
    state: &State,
    members: &[Member<'a>],
    goals: &[Option<Goal<'a>>],
) -> BTreeMap<&'a str, u32> {
    let mut cohort = cohort(state, members, goals);
    let passed = if state.ledger.all_steps_passed {
        cx.rules.steps.len()
    } else {
        state.ledger.steps_passed as usize
    };
    let mut steps = BTreeMap::new();
    for (number, step) in (1..).zip(cx.rules.steps.iter().map(Some).chain([None])).skip(passed) {
        let mut quota = step.map(|step| Quota::new(step, &cohort));
        let is_candidate = |it: &Member| it.is_eligible() && it.node.is_online();
        if quota
            .as_ref()
            .is_some_and(|quota| !members.iter().any(|it| is_candidate(it) && quota.allows(it)))
        {
            break;
        }
        for seat in cohort.iter_mut().filter(|seat| seat.is_outstanding) {
            if quota.as_mut().is_none_or(|quota| quota.take(seat.member)) {
                (seat.is_filled, seat.is_outstanding) = (true, false);
                steps.insert(&**seat.member.node.name, number);
            }
        }
    }
    steps
}

fn approval(cx: &Context, state: &mut State, is_promoted: &mut bool) -> Option<Hold> {
    let number = state.ledger.steps_passed + 1;
    if state.ledger.step_approved < number && std::mem::take(is_promoted) {
        state.ledger.step_approved = number;
        state.decide(cx, DecisionKind::Approved, &format!("step {number} may start"));
    }
    (state.ledger.step_approved < number).then(|| {
        let command = controls::command(cx, state, Controls::PROMOTE);
        Hold::new(
            HoldReason::Approval,
            format!("step {number} waits for approval; give it with: {command}"),
        )
    })
}

fn cohort<'m, 'a>(
    state: &State,
    members: &'m [Member<'a>],
    goals: &[Option<Goal<'a>>],
) -> Vec<Seat<'m, 'a>> {
    let (revision, ledger) = (state.revision.as_ref(), &state.ledger);
    let seat = |(member, goal): (&'m Member<'a>, &Option<Goal<'a>>)| {
        let is_ours =
            member.installation().is_some_and(|it| it.attempt.serial >= ledger.steps_from);
        let is_installing = member.installing(revision).is_some();
        if !member.is_eligible()
            || member.has(revision) && !is_ours && !is_installing && goal.is_none()
        {
            return None;
        }
        let is_sound = member.has(revision) && member.node.is_online() && !member.troubled;
        let is_blamed = ledger.evidence.iter().any(|evidence| evidence.node == *member.node.name);
        let is_filled = goal.as_ref().is_none_or(|goal| goal.retries > 0)
            && member.silence != Some(Silence::WrittenOff)
            && (is_installing
                || is_sound
                || is_blamed
                || member.has(revision) && member.silence.is_some());
        let is_outstanding = !member.has_stalled()
            && goal
                .as_ref()
                .is_some_and(|goal| goal.lane == Lane::Forward && goal.is_outstanding(member));
        Some(Seat { member, is_filled, is_outstanding })
    };
    members.iter().zip(goals).filter_map(seat).collect()
}

/// The nodes that can speak for the step, the last to be updated first.
fn sound<'m, 'a>(state: &State, cohort: &[Seat<'m, 'a>], quota: &Quota) -> Vec<&'m Member<'a>> {
    let mut sound: Vec<_> = (cohort.iter().map(|seat| seat.member))
        .filter(|it| it.has(state.revision.as_ref()) && quota.allows(it))
        .filter(|it| it.node.is_online() && it.silence.is_none() && !it.troubled)
        .collect();
    sound.sort_by_key(|member| Reverse(member.installation().map(|it| it.finished_at)));
    sound
}

fn no_canary(step: &Step) -> Hold {
    let among =
        if step.node_selector.is_some() { " that the step's nodeSelector matches" } else { "" };
    let message =
        format!("no online node{among} is healthy on the revision, and none is left to try it");
    Hold::new(HoldReason::NoCanary, message)
}

/// While no node of its architecture has the download, a failed one is likelier the origin's fault
/// than the node's, and the other nodes are spared the same.
fn fetch_hold(state: &State, members: &[Member], goals: &[Option<Goal>]) -> Option<Hold> {
    let revision = state.revision.as_ref();
    let arch = |member: &Member| member.node.system().map(|system| system.arch);
    let mut fetched: Vec<_> = (members.iter())
        .filter(|it| {
            it.has(revision)
                || it.installing(revision).is_some_and(|task| task.claimed_at().is_some())
        })
        .map(arch)
        .collect();
    fetched.dedup();
    let retrying = members.iter().zip(goals).filter(|(member, goal)| {
        goal.as_ref().is_some_and(|it| {
            it.lane == Lane::Forward && (1..=HOLDING_FETCHES).contains(&it.retries)
        }) && member.outcome.as_ref().is_some_and(|it| it.reason == Some(Reason::FetchFailed))
            && member.node.is_online()
            && !fetched.contains(&arch(member))
    });
    let retrying: Vec<_> = retrying.map(|(member, _)| member).collect();
    let cause = retrying.first()?.outcome.as_ref()?.message.as_deref().unwrap_or_default();
    let names = report::name_some(retrying)?;
    let message = format!("the download failed on {names} and is being tried again: {cause}");
    Some(Hold::new(HoldReason::Fetching, message))
}
