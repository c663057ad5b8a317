//! A model of the operator's loop around the real planner: its cache, its writes and its terms.

mod listing;

use std::time::Duration;

use refit_api::TaskPhase;
use refit_planner::{Action, Content, DrainState, Key, Kind, Plan, Report};
use refit_tasks::ApiError;

use crate::{
    api::{Change, EPOCH_FENCE, Row, Seen},
    tally::Situation,
    world::{Input, Link, Operator, Stretch, Time, World},
};

/// How long an object is left alone after a write to it has failed.
const PENALTY: Duration = Duration::from_millis(250);

impl Stretch {
    fn absorb(&mut self, Change { key, version, new, .. }: Change) {
        let content = new.as_ref().map_or(Content::Deleted, |row| Content::Object(row.to_object()));
        let change = refit_planner::Change { key, version, content };
        if !self.cache.is_news(&change) {
            return;
        }
        self.penalties.remove(&change.key);
        self.cache.apply(change);
        if let Some(Row::Task(task)) =
            new.filter(|row| matches!(row, Row::Task(it) if it.phase().is_final()))
        {
            self.cache.fleet.report(Report::Audited(vec![task.nonce().into()]));
        }
    }

    fn take_answer(
        &mut self,
        key: Key,
        is_deletion: bool,
        answer: Result<Change, ApiError>,
        now: Time,
    ) {
        self.unanswered -= 1;
        match answer {
            Ok(Change { new: None, .. }) => self.cache.forget(&key),
            Err(ApiError::NotFound) if is_deletion => self.cache.forget(&key),
            Ok(change) if self.cache.version(&key) < Some(change.version) => self.absorb(change),
            _ => _ = self.penalties.insert(key, now + PENALTY),
        }
    }
}

impl World {
    /// Ends the stretch, and begins the next after `gap`. Writes that are on their way go on.
    pub(crate) fn interrupt_operator(&mut self, gap: Duration, is_failover: bool) {
        let stretch = self.operator.stretch.take();
        self.agenda.cancel(stretch.and_then(|stretch| stretch.next_plan));
        self.operator.breaks += 1;
        self.operator.leaders += u64::from(is_failover);
        self.operator.link = Link::Up;
        let is_mid_task = self.api.tasks.values().any(|task| task.phase() == TaskPhase::Running);
        self.tally.count_if(is_failover && is_mid_task, Situation::FailoverMidTask);
        let (at, breaks) =
            ((self.now() + gap).max(self.network.api_down_until), self.operator.breaks);
        self.agenda.at(at, move |world| {
            if world.operator.breaks == breaks {
                world.begin_stretch();
            }
        });
    }

    /// The stretch that began after so many breaks, unless it has ended.
    fn stretch(&mut self, breaks: u64) -> Option<&mut Stretch> {
        self.operator.stretch.as_mut().filter(|_| self.operator.breaks == breaks)
    }

    fn input_at(&mut self, at: Time, input: Input) {
        let breaks = self.operator.breaks;
        self.agenda.at(at, move |world| {
            let Some(stretch) = world.stretch(breaks) else { return };
            if !matches!(&input, Input::Change(it) if it.new.is_some() && stretch.cache.version(&it.key) >= Some(it.version)) {
                stretch.inputs.push(input);
                world.plan_soon();
            }
        });
    }

    pub(crate) fn show_operator(&mut self, change: Change) {
        if change.key.0 == Kind::Task {
            self.operator.task_log.push((self.now(), change.clone()));
        }
        self.watch(change);
    }

    fn watch(&mut self, change: Change) {
        let Some(stretch) = &self.operator.stretch else { return };
        let at =
            self.watch_delivery(stretch.frontiers.get(&change.key.0).copied().unwrap_or_default());
        self.operator.stretch.as_mut().map(|stretch| stretch.frontiers.insert(change.key.0, at));
        self.input_at(at, Input::Change(change));
    }

    fn plan_soon(&mut self) {
        let at = self.now() + self.millis(0..60);
        self.plan_by(at);
    }

    fn plan_by(&mut self, at: Time) {
        if let Some(stretch) = &mut self.operator.stretch
            && stretch.next_plan.is_none_or(|next| at < next.at)
        {
            self.agenda.cancel(stretch.next_plan);
            stretch.next_plan = Some(self.agenda.at(at, Self::plan));
        }
    }

    fn plan(&mut self) {
        let now = self.now();
        let Some(stretch) = &mut self.operator.stretch else { return };
        stretch.next_plan = None;
        if stretch.unanswered > 0 {
            return;
        }
        for input in std::mem::take(&mut stretch.inputs) {
            match input {
                Input::Change(change) => stretch.absorb(change),
                Input::Report(report) => stretch.cache.fleet.report(report),
            }
        }
        let mut plan = stretch.planner.plan(&stretch.cache.fleet, stretch.origin + now);
        stretch.cache.fleet.follow(&plan);
        stretch.penalties.retain(|_, until| *until > now);
        let wake_at = plan.wake_at.map(|at| at.duration_since(stretch.origin).unsigned_abs());
        if let Some(at) = wake_at.into_iter().chain(stretch.penalties.values().copied()).min() {
            self.plan_by(at);
        }
        self.tally.count(Situation::Plan);
        self.check_plan(&plan);
        self.drain(&plan);
        // In a large fleet, bad news cuts a plan short.
        if plan.actions.len() > 1 && self.meets_trouble() {
            plan.actions.truncate(self.rng.usize(1..plan.actions.len()));
        }
        plan.actions.into_iter().for_each(|action| self.send(action));
    }

    fn drain(&mut self, plan: &Plan) {
        for task in plan.drains.iter().map(|drain| drain.task.clone()) {
            self.tally.count(Situation::Drain);
            let done_at = self.now() + self.millis(100..3000);
            self.input_at(done_at, Input::Report(Report::Drain { task, state: DrainState::Done }));
        }
    }

    fn send(&mut self, action: Action) {
        let (key, Operator { leaders: leader, breaks, link, .. }) =
            (action.target(), &self.operator);
        let (leader, breaks, link, sent) = (*leader, *breaks, *link, self.now());
        let Some(stretch) = self.stretch(breaks).filter(|it| !it.penalties.contains_key(&key))
        else {
            return;
        };
        stretch.unanswered += 1;
        let seen = Seen::in_cache(&stretch.cache, &key);
        self.check_decision(&action);
        let is_deletion = matches!(action, Action::DeleteTask(_));
        let serve = move |world: &mut World| world.serve_operator(leader, action, seen, sent);
        self.call(link, serve, move |world, answer| {
            let now = world.now();
            if let Some(stretch) = world.stretch(breaks) {
                stretch.take_answer(key, is_deletion, answer, now);
                world.plan_soon();
            }
        });
    }

    fn serve_operator(
        &mut self,
        leader: u64,
        action: Action,
        seen: Seen,
        sent: Time,
    ) -> Result<Change, ApiError> {
        let is_order = matches!(
            action,
            Action::WriteNodeCapability { .. } | Action::CreateNodeCapability { .. }
        );
        let (key, is_late) = (action.target(), self.now() > sent + Duration::from_millis(20));
        let answer = self.api.carry_out(action, seen);
        match &answer {
            Ok(change) if is_order => self.check_fence(leader, change),
            Err(ApiError::Refused(rule)) => {
                self.tally.count_if(&**rule == EPOCH_FENCE, Situation::FencedWrite);
            }
            _ => {}
        }
        if is_late || answer.is_err() {
            let refusal = answer.as_ref().err();
            self.note("operator", || {
                let verdict = refusal.map_or("stored".into(), |error| format!("{error:?}"));
                format!("leader {leader}'s write of {sent:.3?} to {:?} {}: {verdict}", key.0, key.1)
            });
        }
        answer
    }
}
