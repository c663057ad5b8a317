//! What the operator holds in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use refit_planner::{Cache, Fleet, Key, Kind, Planner, Report, Settings};
use refit_protocol::OperatorKey;

use super::{
    agenda::{Ticket, Time},
    network::Link,
};
use crate::api::Change;

pub(crate) struct Operator {
    pub(crate) link: Link,
    pub(crate) key: Arc<OperatorKey>,
    pub(crate) settings: Settings,
    /// How many leaders there have been.
    pub(crate) leaders: u64,
    /// How many stretches have ended. An answer to an earlier one finds nobody.
    pub(crate) breaks: u64,
    pub(crate) stretch: Option<Stretch>,
    /// Every change to a task, from which a stale list is made.
    pub(crate) task_log: Vec<(Time, Change)>,
}

/// One unbroken stretch of watching.
pub(crate) struct Stretch {
    pub(crate) planner: Planner,
    pub(crate) cache: Cache,
    /// Nothing is planned, and nothing else enters the cache, until every write has its answer.
    pub(crate) unanswered: usize,
    pub(crate) inputs: Vec<Input>,
    pub(crate) penalties: BTreeMap<Key, Time>,
    /// Each kind has a watch of its own, with its own lag.
    pub(crate) frontiers: BTreeMap<Kind, Time>,
    /// The planner's time is monotonic, whatever the API server's clock does later.
    pub(crate) origin: Timestamp,
    pub(crate) next_plan: Option<Ticket>,
}

pub(crate) enum Input {
    Change(Change),
    Report(Report),
}

impl Operator {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let key = OperatorKey::from_bytes(&[rng.u8(..); 32]).expect("a key is any 32 bytes").into();
        let settings = Settings {
            grace: Duration::from_secs(30),
            node_retention: Duration::from_secs(60),
            sharing: rng.bool(),
            ..Settings::default()
        };
        Self {
            link: Link::Up,
            key,
            settings,
            leaders: 0,
            breaks: 0,
            stretch: None,
            task_log: Vec::new(),
        }
    }

    /// What the leader knows.
    pub(crate) fn view(&self) -> Option<&Fleet> {
        self.stretch.as_ref().map(|stretch| &stretch.cache.fleet)
    }
}
