//! A leader's term: list, then plan and write in turns until the Lease or the process ends.

use std::{pin::pin, time::Duration};

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use kube::runtime::watcher;
use refit_api::TaskPhase::{Pending, Running};
use refit_planner::{Action, Cache, Change, Content, Key, Leader, Object, Planner, Report};
use refit_service::{Connection, backoff};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    events::Recorder,
    executor::Executor,
    jobs::{Audit, InventoryMetrics, Jobs, Prometheus},
    lease::Held,
    metrics::Metrics,
    options::Options,
    pace, signer,
    watch::{Apis, KINDS, Update, Watched},
    writer::{Sent, Writer},
};

/// How many changes are read from the watches in one go, at most.
const CHANGES_AT_ONCE: usize = 1024;
const READS_AT_ONCE: usize = 32;
/// Tokio rounds a shorter sleep up to this, which every write in a small fleet would pay.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);
/// A watch that lasted this long ended for a new cause, and is opened again without delay.
const SOUND_WATCH: Duration = Duration::from_secs(60);

pub(crate) struct Operator {
    pub(crate) options: Options,
    pub(crate) connection: Connection,
    pub(crate) metrics: Metrics,
    pub(crate) prometheus: Prometheus,
    pub(crate) audit: Audit,
    pub(crate) inventory: InventoryMetrics,
    pub(crate) shutdown: CancellationToken,
}

struct Term<'a> {
    operator: &'a Operator,
    writer: Writer,
    leader: Option<Leader>,
    cache: Cache,
    news: News,
}

/// What has arrived since the last plan.
#[derive(Default)]
struct News {
    /// How many inputs a plan could depend on.
    count: usize,
    /// When the first was seen that could stop a rollout.
    alarmed_at: Option<Instant>,
}

enum Input {
    Update(watcher::Result<Update>),
    Report(Report),
}

impl Input {
    fn is_alarming(&self, cache: &Cache) -> bool {
        match self {
            Self::Update(Ok(Update::Changed(change))) => cache.is_alarming(change),
            Self::Update(update) => update.is_err(),
            Self::Report(report) => report.is_alarming(),
        }
    }
}

impl Operator {
    pub(crate) async fn lead(&self, lease: Held<'_>) {
        let executor = Executor {
            apis: Apis::new(&self.connection.client, &self.options.namespace),
            recorder: Recorder::new(&self.connection, &self.options.identity),
        };
        let writer = Writer::new(executor, lease.fence());
        let (cache, news) = Default::default();
        let mut term = Term { operator: self, writer, leader: None, cache, news };
        tokio::select! {
            () = lease.keep() => warn!("lost the Lease"),
            () = term.run() => match timeout(HANDOVER_DEADLINE, lease.release()).await {
                Ok(Ok(())) => info!("handed over the Lease"),
                _ => warn!("could not hand over the Lease, which will expire"),
            },
        }
        self.metrics.step_down();
    }
}

impl Term<'_> {
    /// Returns on shutdown, with no write in flight.
    async fn run(&mut self) {
        let mut delays = backoff();
        loop {
            let began = Instant::now();
            let Err(error) = self.watch_and_act().await else { return };
            warn!(error = format!("{error:#}"), "listing the cluster again");
            if began.elapsed() > SOUND_WATCH {
                delays = backoff();
            }
            let delay = sleep(delays.next().unwrap_or_default());
            if self.operator.shutdown.run_until_cancelled(delay).await.is_none() {
                return;
            }
        }
    }

    /// One unbroken stretch of watching. After any break, nothing from before it is trusted: not
    /// the cache, and not the time that bakes and deadlines had run.
    async fn watch_and_act(&mut self) -> anyhow::Result<()> {
        let Operator { options, connection, metrics, shutdown, .. } = self.operator;
        let (reporter, mut reports) = mpsc::unbounded_channel();
        let reports = stream::poll_fn(move |cx| reports.poll_recv(cx)).map(Input::Report);
        let mut updates =
            stream::select(self.writer.executor.apis.watch().map(Input::Update), reports)
                .ready_chunks(CHANGES_AT_ONCE);
        self.cache = Cache::default();
        let mut listed = 0;
        while listed < KINDS {
            let Some(Some(batch)) = shutdown.run_until_cancelled(updates.next()).await else {
                return Ok(());
            };
            listed += batch
                .iter()
                .filter(|update| matches!(update, Input::Update(Ok(Update::Listed))))
                .count();
            self.take_in(batch)?;
        }
        self.read_unseen_tasks().await.context("cannot read the tasks in flight")?;

        for release in self.cache.fleet.releases.values().filter(|it| it.is_foreign) {
            warn!(release = &*release.name, "its status is a newer operator's; upgrade this one");
        }
        let leader = self.leader().await.context("cannot begin a term")?;
        metrics.step_up(leader.epoch);
        // From here time is monotonic, whatever the API server's clock does.
        let (start, started) = (connection.clock.now(), Instant::now());
        let mut planner = Planner::new(options.settings(), leader, start);
        let mut jobs = Jobs::new(self.operator, &self.writer.fence, reporter);
        while !shutdown.is_cancelled() {
            anyhow::ensure!(self.leader.is_some(), "a new signing key was asked for");
            let (began, news) = (Instant::now(), std::mem::take(&mut self.news));
            let fleet = &mut self.cache.fleet;
            let plan = planner.plan(fleet, start + started.elapsed());
            jobs.follow(fleet, &plan);
            fleet.follow(&plan);
            metrics.show(fleet);
            let overrun =
                self.writer.dispatched_at.zip(news.alarmed_at).map(|(at, seen)| at - seen);
            metrics.time_breakers(fleet, &plan.actions, overrun.unwrap_or_default());
            let open = fleet
                .tasks
                .values()
                .filter(|task| matches!(task.phase(), Pending | Running))
                .count();
            let (cost, planned_at) = (began.elapsed(), Instant::now());

            let due = plan.wake_at.map(|at| started + at.duration_since(start).unsigned_abs());
            let again_at = self.execute(plan.actions, &mut updates).await?;
            let earliest =
                |is_alarmed| planned_at + pace::rest(cost, open + news.count, is_alarmed);
            let wait = self.wait(&mut updates, due.into_iter().chain(again_at).min(), earliest);
            shutdown.run_until_cancelled(wait).await.transpose()?;
        }
        Ok(())
    }

    async fn read_unseen_tasks(&mut self) -> kube::Result<()> {
        let tasks = &self.writer.executor.apis.tasks;
        let reads = stream::iter(self.cache.fleet.unseen_tasks()).map(|name| tasks.get_opt(name));
        let found: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).try_collect().await?;
        found.into_iter().flatten().for_each(|task| self.absorb(task.into_change()));
        Ok(())
    }

    /// Until there is news or it is `wake_at`, but not before `earliest`, which is told whether the
    /// news is alarming. What has arrived is taken in first.
    async fn wait(
        &mut self,
        updates: &mut (impl Stream<Item = Vec<Input>> + Unpin),
        wake_at: Option<Instant>,
        earliest: impl Fn(bool) -> Instant,
    ) -> watcher::Result<()> {
        loop {
            let wanted = (self.news.count > 0).then(Instant::now).or(wake_at);
            let batch = match wanted.map(|at| at.max(earliest(self.news.alarmed_at.is_some()))) {
                Some(at) if at <= Instant::now() => break,
                Some(at) if self.news.count > 0 && at < Instant::now() + SHORTEST_SLEEP => break,
                Some(at) => timeout_at(at, updates.next()).await.ok().flatten(),
                None => updates.next().await,
            };
            self.take_in(batch.unwrap_or_default())?;
        }
        self.take_in(updates.next().now_or_never().flatten().unwrap_or_default())
    }

    async fn leader(&mut self) -> anyhow::Result<Leader> {
        if let Some(leader) = &self.leader {
            return Ok(leader.clone());
        }
        anyhow::ensure!(self.writer.fence.is_open(), "the Lease has run out");
        let (secrets, name) = (&self.writer.executor.apis.secrets, &self.operator.options.identity);
        let leader = signer::begin_term(secrets, name, &self.cache.fleet).await?;
        info!(epoch = leader.epoch, "leading");
        Ok(self.leader.insert(leader).clone())
    }

    fn take_in(&mut self, batch: Vec<Input>) -> watcher::Result<()> {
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

    fn absorb(&mut self, change: Change) {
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

    /// Gives the moment to plan again for what is left. The watches are read meanwhile, since the
    /// API server drops one that is not, and since bad news must stop the dispatches at once.
    async fn execute(
        &mut self,
        actions: Vec<Action>,
        updates: &mut (impl Stream<Item = Vec<Input>> + Unpin),
    ) -> watcher::Result<Option<Instant>> {
        self.news.count += usize::from(self.writer.tell_refusals(&actions, &mut self.cache));
        let (outdated, mut arrived) = (self.operator.shutdown.child_token(), Vec::new());
        let Sent { written, deleted, again_at } = {
            let mut sending = pin!(self.writer.send(actions, &self.cache, &outdated));
            let mut is_broken = false;
            loop {
                tokio::select! {
                    biased;
                    sent = &mut sending => break sent,
                    Some(batch) = updates.next(), if !is_broken => {
                        is_broken = batch.iter().any(|it| matches!(it, Input::Update(Err(_))));
                        if batch.iter().any(|input| input.is_alarming(&self.cache)) {
                            self.news.alarmed_at.get_or_insert_with(Instant::now);
                            outdated.cancel();
                        }
                        arrived.extend(batch);
                    }
                }
            }
        };
        written.into_iter().for_each(|change| self.absorb(change));
        deleted.iter().for_each(|key| self.cache.forget(key));
        self.take_in(arrived).map(|()| again_at)
    }
}
