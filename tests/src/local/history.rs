//! Every state that a release's tasks have been in, so that a test can judge a whole rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use refit_api::{Operation, SyncTask, TaskPhase};
use tokio::task::JoinSet;

/// The changes to one release's tasks, in the order in which the API server stored them.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<Change>);

#[derive(Clone, Debug)]
struct Change {
    task: SyncTask,
    deleted: bool,
    seen: Timestamp,
}

impl Change {
    fn now(task: SyncTask, deleted: bool) -> Self {
        Self { task, deleted, seen: Timestamp::now() }
    }
}

impl History {
    /// Every state of every task, with the moment at which it was seen.
    pub fn sightings(&self) -> impl Iterator<Item = (Timestamp, &SyncTask)> {
        self.0.iter().map(|change| (change.seen, &change.task))
    }

    /// Every task that ever existed, oldest first, as it was last seen.
    pub fn tasks(&self) -> Vec<&SyncTask> {
        let mut tasks: Vec<&SyncTask> = Vec::new();
        for Change { task, .. } in &self.0 {
            match tasks.iter_mut().find(|known| known.uid() == task.uid()) {
                Some(known) => *known = task,
                None => tasks.push(task),
            }
        }
        tasks
    }

    /// The tasks that were to install a version.
    pub fn installs(&self, version: &str) -> Vec<&SyncTask> {
        let installs = |task: &&SyncTask| {
            task.spec.revision.as_ref().is_some_and(|revision| revision.version == version)
        };
        self.tasks().into_iter().filter(installs).collect()
    }

    /// The tasks that were to remove the plugin.
    pub fn removals(&self) -> Vec<&SyncTask> {
        self.tasks().into_iter().filter(|task| task.spec.operation == Operation::Remove).collect()
    }

    /// The nodes that claimed a task for a version, and so may have changed their hosts.
    pub fn touched_by(&self, version: &str) -> BTreeSet<String> {
        let claimed = |task: &&SyncTask| {
            task.status.as_ref().is_some_and(|status| status.claimed_at.is_some())
        };
        let installs = self.installs(version).into_iter();
        installs.filter(claimed).map(|task| task.spec.node_name.to_string()).collect()
    }

    /// The most tasks that were ever claimable or claimed at one time.
    pub fn most_in_flight(&self) -> usize {
        let mut in_flight = BTreeMap::new();
        let counts = self.0.iter().map(|Change { task, deleted, .. }| {
            let active = matches!(task.phase(), TaskPhase::Pending | TaskPhase::Running);
            in_flight.insert(task.uid(), active && !deleted);
            in_flight.values().filter(|active| **active).count()
        });
        counts.max().unwrap_or_default()
    }
}

/// Keeps a [`History`] from a watch.
pub(super) struct Recorder {
    tasks: Api<SyncTask>,
    selector: String,
    history: Arc<Mutex<History>>,
    /// Dropping the set ends the watch.
    _watch: JoinSet<()>,
}

impl Recorder {
    pub(super) async fn start(tasks: Api<SyncTask>, release: &str) -> Result<Self> {
        let selector = format!("spec.plugin={release}");
        let mut events = watcher(tasks.clone(), Config::default().fields(&selector)).boxed();
        // Once the first list is in, no later change can be missed.
        while !matches!(events.try_next().await?.context("the watch ended")?, Event::InitDone) {}

        let history = Arc::<Mutex<History>>::default();
        let log = history.clone();
        let mut watch = JoinSet::new();
        watch.spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(task) | Event::InitApply(task)) => {
                        log.lock().0.push(Change::now(task, false));
                    }
                    Ok(Event::Delete(task)) => log.lock().0.push(Change::now(task, true)),
                    Ok(Event::Init | Event::InitDone) => {}
                    // A test may have stopped the API server.
                    Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
                }
            }
        });
        Ok(Self { tasks, selector, history, _watch: watch })
    }

    /// The tasks as they are now.
    pub(super) async fn list(&self) -> Result<Vec<SyncTask>> {
        Ok(self.tasks.list(&ListParams::default().fields(&self.selector)).await?.items)
    }

    /// The history, or an error if the watch has not yet seen these states of the tasks.
    pub(super) fn through(&self, tasks: &[SyncTask]) -> Result<History> {
        let history = self.history.lock();
        let version = |task: &SyncTask| task.resource_version()?.parse::<u64>().ok();
        for task in tasks {
            // After an outage the watch lists again, and skips the states in between.
            let mut seen = history.0.iter().map(|change| &change.task);
            let is_seen = seen.any(|it| it.uid() == task.uid() && version(it) >= version(task));
            ensure!(is_seen, "it has yet to see {} at {:?}", task.id(), version(task));
        }
        Ok(history.clone())
    }
}
