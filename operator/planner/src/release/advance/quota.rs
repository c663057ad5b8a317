//! Which nodes a step is for, and how many more of them it takes.

use std::{borrow::Cow, collections::BTreeMap};

use refit_api::{Amount, Rollout, Selector, Stage, Step, Trial};

use crate::release::member::{Member, Purpose, Silence};
use crate::release::{context::Context, state::State};

/// A trial is the first step, cut down to one node.
pub(super) fn current_step<'a>(cx: Context<'a>, state: &State) -> Option<Cow<'a, Step>> {
    let steps = &state.ledger.steps;
    let step = cx.rules.steps.get(steps.passed as usize).filter(|_| steps.stage == Stage::Steps);
    if state.ledger.trial != Trial::Running {
        return step.map(Cow::Borrowed);
    }
    let model = step.cloned().or_else(|| Rollout::default().steps.into_iter().next())?;
    Some(Cow::Owned(Step { nodes: Some(Amount::Count(1)), per_platform: false, ..model }))
}

/// Whether the first step is running. Any failure in it opens the breaker.
pub(super) fn is_first_step(cx: Context, state: &State) -> bool {
    state.ledger.steps.passed == 0 && current_step(cx, state).is_some()
}

/// A node that the steps are for: one that did not have the revision when they started.
pub(super) struct Candidate<'m, 'a> {
    pub(super) member: &'m Member<'a>,
    /// Whether it has had its turn, and the result says whether the revision works.
    pub(super) is_done: bool,
    /// Whether it has yet to have its first try, and could have it soon.
    pub(super) is_waiting: bool,
}

pub(super) fn candidates<'m, 'a>(
    state: &State,
    members: &'m [Member<'a>],
) -> Vec<Candidate<'m, 'a>> {
    let (revision, ledger) = (state.revision(), &state.ledger);
    let candidate = |member: &'m Member<'a>| {
        let (has_it, is_installing) = (member.has(revision), member.installing(revision).is_some());
        let is_ours =
            member.installation().is_some_and(|it| it.attempt.serial >= ledger.steps.from);
        if !member.is_eligible() || has_it && !is_ours && !is_installing && member.next.is_none() {
            return None;
        }
        let is_blamed = state.evidence_of(member.node.name).is_some();
        let is_telling = member.silence.is_some() || member.node.is_online() && !member.is_harmed;
        let is_done = member
            .next
            .is_none_or(|it| it.retries > 0 || is_blamed && it.purpose != Purpose::Update)
            && member.silence != Some(Silence::WrittenOff)
            && (is_installing || is_blamed || has_it && is_telling);
        // A node that goes back, or joins, needs the revision afterwards.
        let is_waiting = !is_done
            && !member.has_stalled()
            && (member.awaits_first_try() || member.is_working() && member.node.is_online());
        Some(Candidate { member, is_done, is_waiting })
    };
    members.iter().filter_map(candidate).collect()
}

/// How many more nodes the step takes: of each platform, or of any. The default takes none.
#[derive(Clone, Default)]
pub(crate) struct Quota {
    per_platform: bool,
    allowlist: Option<Selector>,
    /// Whether it leaves out the nodes that should not be the first canary.
    spares: bool,
    left: BTreeMap<Option<String>, usize>,
}

impl Quota {
    pub(super) fn new(step: &Step, is_first: bool, candidates: &[Candidate]) -> Self {
        let (per_platform, allowlist) = (step.per_platform, step.node_selector.clone());
        let mut quota = Self { per_platform, allowlist, spares: false, left: BTreeMap::new() };
        let mut tallies = BTreeMap::<_, (usize, usize)>::new();
        for candidate in candidates.iter().filter(|it| quota.allows(it.member)) {
            let (size, done) = tallies.entry(quota.group(candidate.member)).or_default();
            *size += 1;
            *done += usize::from(candidate.is_done);
        }
        let left = |(size, done)| step.nodes.map_or(size, |it| it.of(size)).saturating_sub(done);
        // The spared nodes get their turn only if the step needs more nodes than all the others.
        let others = || {
            candidates.iter().filter(|it| quota.allows(it.member) && !it.member.node.is_spared())
        };
        let is_one_each = step.nodes == Some(Amount::Count(1));
        quota.spares = is_first && others().any(|it| it.is_waiting || it.is_done && is_one_each);
        quota.left = tallies.into_iter().map(|(group, tally)| (group, left(tally))).collect();
        quota
    }

    pub(super) fn allows(&self, member: &Member) -> bool {
        self.allowlist.as_ref().is_none_or(|selector| selector.matches(&member.node.node.labels))
    }

    fn group(&self, member: &Member) -> Option<String> {
        self.per_platform.then(|| member.node.platform()).flatten()
    }

    pub(super) fn has_room(&self, member: &Member) -> bool {
        self.allows(member)
            && !(self.spares && member.node.is_spared())
            && self.left.get(&self.group(member)).is_some_and(|left| *left > 0)
    }

    /// Takes a place for `member`, if there is one.
    pub(crate) fn take(&mut self, member: &Member) -> bool {
        let has_room = self.has_room(member);
        if has_room {
            self.left.entry(self.group(member)).and_modify(|left| *left -= 1);
        }
        has_room
    }
}

/// The step, from 1, in which each node that still needs the revision will get it if all goes well.
/// It ends at a step whose allowlist has no node, as the rollout would.
pub(crate) fn forecast<'a>(
    cx: Context,
    state: &State,
    members: &[Member<'a>],
) -> BTreeMap<&'a str, u32> {
    let mut candidates = candidates(state, members);
    candidates.iter_mut().for_each(|it| it.is_waiting &= it.member.is_next(Purpose::Update));
    let passed = state.ledger.steps.passed_of(cx.rules.steps.len());
    let mut steps = BTreeMap::new();
    for (number, step) in (1..).zip(cx.rules.steps.iter().map(Some).chain([None])).skip(passed) {
        let mut quota = step.map(|step| Quota::new(step, number == 1, &candidates));
        let mut online = members.iter().filter(|it| it.is_eligible() && it.node.is_online());
        if quota.as_ref().is_some_and(|quota| !online.any(|it| quota.allows(it))) {
            break;
        }
        for candidate in candidates.iter_mut().filter(|it| it.is_waiting) {
            if quota.as_mut().is_none_or(|quota| quota.take(candidate.member)) {
                (candidate.is_done, candidate.is_waiting) = (true, false);
                steps.insert(&**candidate.member.node.name, number);
            }
        }
    }
    steps
}
