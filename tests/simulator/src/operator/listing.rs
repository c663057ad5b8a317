//! How a stretch begins: the list of tasks may be stale, and leaves out those that succeeded.

use std::{collections::BTreeMap, time::Duration};

use refit_api::{SETTINGS, SyncTask, TaskPhase};
use refit_planner::{Cache, Key, Kind, Leader, Object, Planner, Report};
use serde_json::{from_value, json};

use crate::{
    api::{Change, Row, Seen},
    tally::Situation,
    world::{Input, Link, Operator, Stretch, World},
};

impl World {
    pub(super) fn begin_stretch(&mut self) {
        let lag =
            if self.one_in(3) && !self.is_calm { self.millis(0..10_000) } else { Duration::ZERO };
        let recent = self.operator.task_log.iter().filter(|(at, _)| *at + lag > self.now());
        let missed: Vec<_> = recent.map(|(_, change)| change.clone()).collect();
        self.tally.count_if(!missed.is_empty(), Situation::StaleList);

        let mut stretch = self.new_stretch(self.operator.leaders);
        let current: BTreeMap<_, _> =
            self.api.list().into_iter().map(|it| (it.key.clone(), it)).collect();
        let mut listed = current.clone();
        for change in missed.iter().rev() {
            listed.insert(change.key.clone(), change.undone());
        }
        for change in listed.into_values().filter(|it| it.new.is_some() && success(it).is_none()) {
            stretch.absorb(change);
        }
        let unseen =
            stretch.cache.fleet.unseen_tasks().map(|name| Key(Kind::Task, name.to_string()));
        for key in Vec::from_iter(unseen) {
            current.get(&key).into_iter().for_each(|change| stretch.absorb(change.clone()));
        }
        self.operator.stretch = Some(stretch);
        let leader = self.operator.leaders;
        self.note("operator", || format!("leader {leader} has listed, {lag:?} behind on tasks"));

        missed.into_iter().for_each(|change| self.watch(change));
        let earlier: Vec<_> = current.values().filter_map(success).cloned().collect();
        let audited = earlier.iter().map(|task| task.nonce().into()).collect();
        let at = self.now() + self.millis(0..5000);
        self.input_at(at, Input::Report(Report::EarlierTasks(earlier)));
        self.input_at(at, Input::Report(Report::Audited(audited)));
        self.plan_soon();
    }

    /// A leader whose machine was suspended believes that it still has the Lease, since its clock
    /// stood still. It gets as far as one plan.
    pub(crate) fn wake_deposed_leader(&mut self) {
        let leader = self.operator.leaders - 1;
        let mut stretch = self.new_stretch(leader);
        self.api.list().into_iter().for_each(|change| stretch.absorb(change));
        for action in stretch.planner.plan(&stretch.cache.fleet, self.api_clock()).actions {
            let (seen, sent) = (Seen::in_cache(&stretch.cache, &action.target()), self.now());
            self.history.classify(&stretch.cache.fleet, &action);
            self.call(
                Link::Up,
                move |world| world.serve_operator(leader, action, seen, sent),
                |_, _| {},
            );
        }
    }

    fn new_stretch(&self, epoch: u64) -> Stretch {
        let Operator { key, settings, .. } = &self.operator;
        let leader = Leader { name: format!("operator-{epoch}"), epoch, key: key.clone() };
        let guardrails = json!({"metadata": {"name": SETTINGS.0}, "data": {SETTINGS.1: "{}"}});
        let mut cache = Cache::default();
        cache.fleet.insert(Object::ConfigMap(from_value(guardrails).expect("it is a ConfigMap")));
        Stretch {
            planner: Planner::new(settings.clone(), leader, self.api_clock()),
            cache,
            unanswered: 0,
            inputs: Vec::new(),
            penalties: BTreeMap::new(),
            frontiers: BTreeMap::new(),
            origin: self.api_clock() - self.now(),
            next_plan: None,
        }
    }
}

fn success(change: &Change) -> Option<&SyncTask> {
    match &change.new {
        Some(Row::Task(task)) if task.phase() == TaskPhase::Succeeded => Some(task),
        _ => None,
    }
}
