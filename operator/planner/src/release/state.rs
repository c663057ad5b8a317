//! The state machine of a rollout. No other file changes a verdict, the stable revision or the
//! breaker. `docs/rollouts.md` has the diagram.

use jiff::Timestamp;
use refit_api::{
    Breaker, BreakerReason, CheckStage, Control, ControlResult, Decision, DecisionKind, Evidence,
    HistoryEntry, Ledger, MAX_DECISIONS, MAX_HISTORY, Message, NodeName, Outline,
    PluginReleaseStatus, RevisionName, Stage, StepProgress, Trial, Unchecked, Undo, Verdict,
    WorkloadCheck,
};

use super::context::Context;

/// What a control did, or why it did nothing.
pub(super) type Answer = Result<String, String>;

/// What can happen to a revision.
#[derive(Clone, Copy)]
enum Transition {
    /// The spec asks for it in place of another, and it is not the stable one.
    Applied,
    /// Its steps have passed, and every online node has had its turn.
    Completed,
    /// More nodes need it, so its steps start again.
    Widened,
    /// Its nodes have confirmed that they are well.
    Confirmed,
    /// The spec asks for another.
    Replaced,
    /// The breaker or an abort stops it.
    Stopped,
    /// It harms a node after it was replaced, and no revision is stable.
    Harmed,
    /// A user goes back from it.
    RolledBack,
    /// A retry, or the trial of `resetAfter`, gives it another chance.
    Retried,
}

fn next(verdict: Verdict, transition: Transition) -> Verdict {
    use Verdict::{Passed, Rejected, Rolling, Stable, Superseded};
    match (verdict, transition) {
        (Superseded | Stable, Transition::Applied) => Rolling,
        (Rolling, Transition::Completed) => Passed,
        (Passed, Transition::Widened) => Rolling,
        (Passed, Transition::Confirmed) => Stable,
        (Rolling | Passed, Transition::Replaced) => Superseded,
        (Rolling | Passed, Transition::Stopped) => Rejected,
        (Superseded, Transition::Harmed) | (Stable, Transition::RolledBack) => Rejected,
        (Rejected, Transition::Retried) => Rolling,
        (unchanged, _) => unchanged,
    }
}

/// A release's stored decisions, as this round leaves them.
pub(super) struct State {
    status: PluginReleaseStatus,
    pub(super) ledger: Ledger,
    now: Timestamp,
}

impl State {
    pub(super) fn load(cx: Context, first_ledger: impl FnOnce() -> Ledger) -> Self {
        let mut status = cx.release.status.clone();
        let stored = cx.fleet.revisions.values().filter(|it| it.plugin == cx.release.name);
        status.migrate(stored.map(|it| &it.reference));
        let ledger = status.ledger.take().unwrap_or_else(first_ledger);
        let mut state = Self { status, ledger, now: cx.timers.now };
        state.outline_stable(cx);
        state
    }

    /// Makes `new` the current revision. `needs_steps` is false only for a return to the stable
    /// one. `is_installed` tells which revisions the history should not forget yet.
    pub(super) fn apply(
        &mut self,
        new: HistoryEntry,
        needs_steps: bool,
        is_installed: impl Fn(&RevisionName) -> bool,
    ) {
        self.transition(self.revision().cloned(), Transition::Replaced);
        self.begin_attempt(&format!("superseded by {}", new.revision));
        let name = new.revision.clone();
        let HistoryEntry { verdict, reason, message, undo, .. } =
            self.take_entry(&name).unwrap_or(new.clone());
        let cause = format!("it was rejected before: {}", message.as_deref().unwrap_or_default());
        self.status.history.push(HistoryEntry { verdict, reason, message, undo, ..new });
        self.status.revision = Some(name.clone());
        self.ledger.trial = Trial::Unused;
        self.start_steps(self.ledger.serial);

        if self.is_on_stable() {
            self.widen_undo(Undo::Requested);
            self.ledger.steps.stage = if needs_steps { Stage::Steps } else { Stage::Rest };
        } else if self
            .transition(Some(name), Transition::Applied)
            .is_some_and(|it| it.verdict == Verdict::Rejected)
        {
            self.open_breaker(reason.unwrap_or(BreakerReason::Aborted), &cause);
        }
        if self.status.history.len() > MAX_HISTORY {
            let older = self.history()[..MAX_HISTORY].iter().map(|entry| &entry.revision);
            let spare =
                older.filter(|it| Some(*it) != self.stable()).min_by_key(|it| is_installed(it));
            spare.cloned().and_then(|name| self.take_entry(&name));
        }
    }

    /// Nodes have been added, or need another variant. They go through the steps.
    pub(super) fn widen(&mut self) {
        self.ledger.serial += 1;
        self.start_steps(self.ledger.serial);
        self.transition(self.revision().cloned(), Transition::Widened);
    }

    /// Passes the current step, or the trial that comes before the first. `nodes` is how many the
    /// steps have covered so far.
    pub(super) fn pass_step(&mut self, nodes: u32, was_skipped: bool) {
        let Ledger { steps, trial, .. } = &mut self.ledger;
        (steps.nodes_passed, steps.bake) = (steps.nodes_passed.max(nodes), Default::default());
        steps.baselines.retain(|it| it.stage == CheckStage::Unchanged);
        if *trial == Trial::Running {
            *trial = Trial::Used;
        } else {
            steps.passed += 1;
            steps.skipped.extend(was_skipped.then_some(steps.passed));
        }
    }

    /// No step is left. The rollout `is_complete` once the rest of the nodes have had their turn.
    pub(super) fn finish_steps(&mut self, is_complete: bool) {
        if is_complete || self.ledger.steps.stage == Stage::Complete {
            self.ledger.steps.stage = Stage::Complete;
            self.transition(self.revision().cloned(), Transition::Completed);
        } else {
            self.ledger.steps.stage = Stage::Rest;
        }
    }

    pub(super) fn promote(&mut self, cx: Context) {
        self.transition(self.revision().cloned(), Transition::Confirmed);
        self.ledger.stable_scope = Some(self.ledger.scope.clone());
        self.set_stable(cx, self.revision().cloned());
    }

    /// Opens the breaker. That rejects the revision, unless it is stable, and `undo` then says
    /// which nodes go back.
    pub(super) fn stop(&mut self, reason: BreakerReason, cause: &str, undo: Undo) {
        self.open_breaker(reason, cause);
        self.reject(self.revision().cloned(), Transition::Stopped, reason, cause);
        if !self.is_on_stable() {
            self.widen_undo(undo);
        }
    }

    pub(super) fn reject_superseded(&mut self, revision: &RevisionName, cause: &str) {
        if self.verdict(Some(revision)) == Some(Verdict::Superseded) {
            self.reject(
                Some(revision.clone()),
                Transition::Harmed,
                BreakerReason::CanaryFailed,
                cause,
            );
        }
    }

    /// Makes `target` the stable revision. Rejects the current one, and every stable one since
    /// `target`.
    pub(super) fn roll_back(&mut self, cx: Context, target: RevisionName, cause: &str) {
        if self.stable() != Some(&target) {
            let later = self.history().iter().rev().take_while(|it| it.revision != target);
            let passed_over = later.map(|it| &it.revision).chain(self.stable()).cloned();
            for it in Vec::from_iter(passed_over) {
                self.reject(Some(it), Transition::RolledBack, BreakerReason::RolledBack, cause);
            }
            self.set_stable(cx, Some(target));
        }
        self.stop(BreakerReason::RolledBack, cause, Undo::Requested);
    }

    /// Forgives what has failed, and writes off the silent nodes. After an open breaker the steps
    /// are taken again, and the nodes that still have the revision count towards them.
    pub(super) fn retry(&mut self) {
        if self.breaker().is_open() {
            self.start_steps(self.ledger.steps.from);
        }
        self.begin_attempt("refit.dev/retry was given");
        self.write_off_silent_nodes();
        self.transition(self.revision().cloned(), Transition::Retried);
    }

    /// Closes the breaker for one node, which must pass before the steps begin again.
    pub(super) fn start_trial(&mut self) {
        self.begin_attempt("breaker.resetAfter allows one new trial");
        self.start_steps(self.ledger.serial);
        self.ledger.trial = Trial::Running;
        self.transition(self.revision().cloned(), Transition::Retried);
    }

    /// Lets every task that has failed be tried again.
    pub(super) fn forgive(&mut self) {
        self.ledger.serial += 1;
        (self.ledger.attempt_from, self.ledger.attempt_started_at) = (self.ledger.serial, self.now);
    }

    pub(super) fn write_off_silent_nodes(&mut self) {
        self.ledger.written_off_before = self.ledger.serial;
        self.ledger.lost_nodes.clear();
    }

    /// Applies a transition to the revision's verdict. Only a rejected or superseded revision keeps
    /// its cause and its `undo`.
    fn transition(
        &mut self,
        revision: Option<RevisionName>,
        transition: Transition,
    ) -> Option<&mut HistoryEntry> {
        let entry =
            self.status.history.iter_mut().find(|it| Some(&it.revision) == revision.as_ref())?;
        entry.verdict = next(entry.verdict, transition);
        if !matches!(entry.verdict, Verdict::Rejected | Verdict::Superseded) {
            (entry.reason, entry.message, entry.undo) = Default::default();
        }
        Some(entry)
    }

    fn reject(
        &mut self,
        revision: Option<RevisionName>,
        transition: Transition,
        reason: BreakerReason,
        cause: &str,
    ) {
        let entry =
            self.transition(revision, transition).filter(|it| it.verdict == Verdict::Rejected);
        if let Some(entry) = entry.filter(|it| it.reason.is_none()) {
            (entry.reason, entry.message) = (Some(reason), Some(brief(cause)));
        }
    }

    /// Widens `undo` for every revision that is not stable. With no stable revision it widens only
    /// the current one, since undoing the others would remove the plugin.
    fn widen_undo(&mut self, undo: Undo) {
        let PluginReleaseStatus { history, revision, stable_revision, .. } = &mut self.status;
        for entry in history.iter_mut().filter(|it| it.verdict != Verdict::Stable) {
            if stable_revision.is_some() || Some(&entry.revision) == revision.as_ref() {
                entry.undo = entry.undo.max(undo);
            }
        }
    }

    fn open_breaker(&mut self, reason: BreakerReason, cause: &str) {
        if self.ledger.trial == Trial::Running {
            self.ledger.trial = Trial::Used;
        }
        if self.breaker().reason != Some(reason) {
            self.audit(DecisionKind::BreakerOpened, &format!("{reason}: {cause}"));
        }
        self.status.breaker = Breaker::open(reason, cause);
    }

    fn begin_attempt(&mut self, why: &str) {
        if std::mem::take(&mut self.status.breaker).is_open() {
            self.audit(DecisionKind::BreakerClosed, why);
        }
        self.forgive();
        self.ledger.evidence.clear();
    }

    fn start_steps(&mut self, from: u64) {
        self.ledger.steps = StepProgress { from, ..StepProgress::default() };
        self.status.unchecked.clear();
    }

    fn set_stable(&mut self, cx: Context, revision: Option<RevisionName>) {
        self.status.stable_revision = revision;
        self.ledger.stable_generation = self.ledger.serial.max(self.ledger.stable_generation + 1);
        self.outline_stable(cx);
    }

    fn outline_stable(&mut self, cx: Context) {
        if let Some(stored) = self.stable().and_then(|name| cx.fleet.revisions.get(name)) {
            self.ledger.stable_outline = Some(Outline::of(&stored.reference, &stored.content));
        }
    }

    fn take_entry(&mut self, revision: &RevisionName) -> Option<HistoryEntry> {
        self.status.history.extract_if(.., |it| it.revision == *revision).next()
    }
}

/// Reading the state, and the notes that go with a transition.
impl State {
    pub(super) fn revision(&self) -> Option<&RevisionName> {
        self.status.revision.as_ref()
    }

    pub(super) fn stable(&self) -> Option<&RevisionName> {
        self.status.stable_revision.as_ref()
    }

    pub(super) fn breaker(&self) -> &Breaker {
        &self.status.breaker
    }

    pub(super) fn history(&self) -> &[HistoryEntry] {
        &self.status.history
    }

    pub(super) fn entry(&self, revision: Option<&RevisionName>) -> Option<&HistoryEntry> {
        self.status.entry(revision?)
    }

    pub(super) fn verdict(&self, revision: Option<&RevisionName>) -> Option<Verdict> {
        self.entry(revision).map(|entry| entry.verdict)
    }

    pub(super) fn evidence_of(&self, node: &str) -> Option<&Evidence> {
        self.ledger.evidence.iter().find(|evidence| *evidence.node == *node)
    }

    pub(super) fn is_on_stable(&self) -> bool {
        self.is_current(self.stable())
    }

    pub(super) fn is_current(&self, revision: Option<&RevisionName>) -> bool {
        revision.is_some() && revision == self.revision()
    }

    /// Whether every node goes back from the revision, and not only those that it has harmed.
    pub(super) fn undoes_everywhere(&self, cx: Context, revision: Option<&RevisionName>) -> bool {
        self.entry(revision).is_some_and(|entry| match entry.undo {
            Undo::Harmed => false,
            Undo::All => cx.rolls_back_on_failure() && self.stable().is_some(),
            Undo::Requested => true,
        })
    }

    pub(super) fn to_status(&self) -> PluginReleaseStatus {
        PluginReleaseStatus { ledger: Some(self.ledger.clone()), ..self.status.clone() }
    }

    pub(super) fn answer(&mut self, control: Control, value: &str, result: Answer) {
        let (accepted, Ok(message) | Err(message)) = (result.is_ok(), result);
        self.status.controls.retain(|it| it.control != control);
        let (value, message) = (value.into(), message.into());
        self.status.controls.push(ControlResult { control, value, accepted, message });
    }

    pub(super) fn unchecked(&self) -> &[Unchecked] {
        &self.status.unchecked
    }

    pub(super) fn note_unchecked(&mut self, check: WorkloadCheck, node: &NodeName, why: &str) {
        if self.status.unchecked.iter().all(|it| it.check != check) {
            self.status.unchecked.push(Unchecked {
                check,
                node: node.clone(),
                message: brief(why),
            });
        }
    }

    /// Replaces any earlier note, since a problem after a change matters more than one before it.
    pub(super) fn note_excused(&mut self, check: WorkloadCheck, node: &NodeName, why: &str) {
        self.status.unchecked.retain(|it| it.check != check);
        self.note_unchecked(check, node, why);
    }

    /// Answers `refit.dev/promote`.
    pub(super) fn approve(&mut self, what: &str) {
        self.audit(DecisionKind::Approved, what);
        let value = self.ledger.controls.promote.clone().unwrap_or_default();
        self.answer(Control::Promote, &value, Ok(format!("approved: {what}")));
    }

    fn audit(&mut self, kind: DecisionKind, why: &str) {
        let Some(revision) = self.revision().cloned() else { return };
        let decisions = &mut self.ledger.decisions;
        let number = decisions.last().map_or(1, |last| last.number + 1);
        decisions.push(Decision { number, kind, revision, message: brief(why), at: self.now });
        decisions.drain(..decisions.len().saturating_sub(MAX_DECISIONS));
    }
}

/// Shortens a cause. The whole of it is in the breaker's message and the failures.
fn brief(cause: &str) -> Message {
    let (start, rest) = cause.split_at(cause.floor_char_boundary(256));
    if rest.is_empty() { start.into() } else { format!("{start}…").into() }
}
