//! How what the watches and the jobs say enters a leader's cache, and wakes it for the next plan.

use std::time::Duration;

use anyhow::Context;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::runtime::watcher;
use refit_planner::{Cache, Change, Content, Key, Object, Report};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use tracing::warn;

use super::state::Term;
use crate::{
    jobs::Reporter,
    signer,
    watch::{Apis, KINDS, Update},
};

/// How many changes are read from the watches in one go, at most.
const CHANGES_AT_ONCE: usize = 1024;
const READS_AT_ONCE: usize = 32;
/// Tokio rounds a shorter sleep up to this, which every write in a small fleet would pay.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// Batches of what the watches and the jobs say. The stream never ends.
pub(super) type Inputs = BoxStream<'static, Vec<Input>>;

pub(super) enum Input {
    Update(watcher::Result<Update>),
    Report(Report),
}

impl Input {
    pub(super) fn is_alarming(&self, cache: &Cache) -> bool {
        match self {
            Self::Update(Ok(Update::Changed(change))) => cache.is_alarming(change),
            Self::Update(update) => update.is_err(),
            Self::Report(report) => report.is_alarming(),
        }
    }
}

/// Starts the watches. What jobs tell the [`Reporter`] comes in the same stream.
pub(super) fn open(apis: &Apis) -> (Inputs, Reporter) {
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let reports = stream::poll_fn(move |cx| reports.poll_recv(cx)).map(Input::Report);
    let inputs = stream::select(apis.watch().map(Input::Update), reports);
    (inputs.ready_chunks(CHANGES_AT_ONCE).boxed(), reporter)
}

impl Term<'_> {
    /// Fills a new cache with all that a first plan needs.
    pub(super) async fn list(&mut self, inputs: &mut Inputs) -> anyhow::Result<()> {
        self.cache = Cache::default();
        let mut listed = 0;
        while listed < KINDS {
            let batch = inputs.next().await.context("the watches have ended")?;
            let ends_a_list = |input: &&Input| matches!(input, Input::Update(Ok(Update::Listed)));
            listed += batch.iter().filter(ends_a_list).count();
            self.take_in(batch)?;
        }
        let apis = &self.writer.executor.apis;
        let reads = stream::iter(self.cache.fleet.unseen_tasks()).map(|name| apis.read_task(name));
        let found = reads.buffer_unordered(READS_AT_ONCE).try_collect::<Vec<_>>().await;
        for task in found.context("cannot read the tasks in flight")?.into_iter().flatten() {
            self.absorb(task);
        }
        Ok(())
    }

    /// Waits until there is news or it is `wake_at`, but at least until `earliest`, which is told
    /// whether the news is alarming. It takes in all that has arrived before it returns.
    pub(super) async fn wait(
        &mut self,
        inputs: &mut Inputs,
        wake_at: Option<Instant>,
        earliest: impl Fn(bool) -> Instant,
    ) -> watcher::Result<()> {
        loop {
            let wanted = (self.news.count > 0).then(Instant::now).or(wake_at);
            let batch = match wanted.map(|at| at.max(earliest(self.news.alarmed_at.is_some()))) {
                Some(at) if at <= Instant::now() => break,
                Some(at) if self.news.count > 0 && at < Instant::now() + SHORTEST_SLEEP => break,
                Some(at) => timeout_at(at, inputs.next()).await.ok().flatten(),
                None => inputs.next().await,
            };
            self.take_in(batch.unwrap_or_default())?;
        }
        self.take_in(inputs.next().now_or_never().flatten().unwrap_or_default())
    }

    pub(super) fn take_in(&mut self, batch: Vec<Input>) -> watcher::Result<()> {
        for input in batch {
            if input.is_alarming(&self.cache) {
                self.news.alarmed_at.get_or_insert_with(Instant::now);
            }
            match input {
                Input::Report(report) => {
                    self.cache.fleet.report(report);
                    self.news.count += 1;
                }
                Input::Update(update) => {
                    if let Update::Changed(change) = update? {
                        self.absorb(change);
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn absorb(&mut self, change: Change) {
        if !self.cache.is_news(&change) {
            return;
        }
        self.operator.metrics.count(&self.cache.fleet, &change);
        self.writer.penalties.lift(&change.key);
        match (&change.key, &change.content) {
            (_, Content::Object(Object::Secret(it))) if signer::asks_for_rotation(it) => {
                self.leader = None;
            }
            (Key(kind, name), Content::Unreadable(cause)) => {
                warn!(?kind, name, cause, "cannot read an object");
            }
            _ => {}
        }
        self.news.count += usize::from(self.cache.apply(change) || self.leader.is_none());
    }
}
