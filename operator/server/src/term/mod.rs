//! A leader's term: list, then plan and write in turns until the Lease or the process ends.

mod intake;
mod state;

use std::{pin::pin, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use kube::runtime::watcher;
use refit_api::TaskPhase::{Pending, Running};
use refit_planner::{Action, Leader, Planner};
use refit_service::backoff;
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use self::{
    intake::{Input, Inputs},
    state::Term,
};
use crate::{
    events::Recorder,
    executor::Executor,
    jobs::Jobs,
    lease::HeldLease,
    operator::Operator,
    pace, signer,
    watch::Apis,
    writer::{Sent, Writer},
};

const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);
/// After a watch that lasted this long, the backoff starts again from its shortest delay.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(60);

impl Operator {
    pub(crate) async fn lead(&self, lease: HeldLease<'_>) {
        let executor = Executor {
            apis: Apis::new(&self.connection.client, &self.options.namespace),
            recorder: Recorder::new(&self.connection, &self.options.identity),
        };
        let writer = Writer::new(executor, lease.fence());
        let (cache, news) = Default::default();
        let mut term = Term { operator: self, writer, leader: None, cache, news };
        // These share a task, so that a leader whose plan never ends loses the Lease.
        tokio::select! {
            biased;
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
            if began.elapsed() > BACKOFF_RESET_AFTER {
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
        let (mut inputs, reporter) = intake::open(&self.writer.executor.apis);
        match shutdown.run_until_cancelled(self.list(&mut inputs)).await {
            Some(listed) => listed?,
            None => return Ok(()),
        }
        for release in self.cache.fleet.releases.values().filter(|it| it.is_unreadable) {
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
            let again_at = self.execute(plan.actions, pace::send_for(cost), &mut inputs).await?;
            // Plans can follow each other with nothing to wait for, and the Lease needs its turn.
            yield_now().await;
            let earliest =
                |is_alarmed| planned_at + pace::rest(cost, open + news.count, is_alarmed);
            let wait = self.wait(&mut inputs, due.into_iter().chain(again_at).min(), earliest);
            shutdown.run_until_cancelled(wait).await.transpose()?;
        }
        Ok(())
    }

    async fn leader(&mut self) -> anyhow::Result<Leader> {
        if let Some(leader) = &self.leader {
            return Ok(leader.clone());
        }
        self.writer.fence.ensure_open()?;
        let (secrets, name) = (&self.writer.executor.apis.secrets, &self.operator.options.identity);
        let leader = signer::begin_term(secrets, name, &self.cache.fleet).await?;
        info!(epoch = leader.epoch, "leading");
        Ok(self.leader.insert(leader).clone())
    }

    /// Sends the actions, and gives the moment to plan again for those that are left. The watches
    /// are read meanwhile, since the API server drops a watch that is not read, and since bad news
    /// must stop the dispatches at once.
    async fn execute(
        &mut self,
        actions: Vec<Action>,
        send_for: Duration,
        inputs: &mut Inputs,
    ) -> watcher::Result<Option<Instant>> {
        self.news.count += usize::from(self.writer.tell_refusals(&actions, &mut self.cache));
        let (outdated, mut arrived) = (self.operator.shutdown.child_token(), Vec::new());
        let Sent { written, deleted, again_at } = {
            let mut sending = pin!(self.writer.send(actions, &self.cache, &outdated, send_for));
            let mut is_broken = false;
            loop {
                tokio::select! {
                    biased;
                    sent = &mut sending => break sent,
                    Some(batch) = inputs.next(), if !is_broken => {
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
