//! Leader election on a Lease, and the fence that stops a leader that may have lost it.
//!
//! Only durations on this process's own clock are compared, never the times in the Lease.

use std::{future::pending, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use refit_api::LEASE;
use refit_service::{ApiClock, Connection, Gate, watch_backoff};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::options::Options;

#[derive(Clone)]
pub(crate) struct Candidate {
    api: Api<Lease>,
    clock: ApiClock,
    identity: String,
    duration: Duration,
}

/// The Lease, while this process holds it.
pub(crate) struct HeldLease<'a> {
    candidate: &'a Candidate,
    safe_until: watch::Sender<Instant>,
}

/// Says whether a write may still be sent. A process that was frozen finds it shut on waking.
#[derive(Clone)]
pub(crate) struct Fence(watch::Receiver<Instant>);

impl Fence {
    pub(crate) fn is_open(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }

    pub(crate) fn ensure_open(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.is_open(), "the Lease has run out");
        Ok(())
    }
}

impl Candidate {
    pub(crate) fn new(connection: &Connection, options: &Options) -> Self {
        Self {
            api: Api::namespaced(connection.client.clone(), &options.namespace),
            clock: connection.clock.clone(),
            identity: options.identity.clone(),
            duration: options.lease_duration.duration(),
        }
    }

    /// A replica is ready only while it can read the Lease. A watch would not tell, since one whose
    /// packets are dropped is merely quiet.
    pub(crate) async fn report_readiness(self, readiness: Gate) {
        let interval = self.duration / 3;
        loop {
            let answer =
                timeout(interval.max(Duration::from_secs(5)), self.api.get_opt(LEASE)).await;
            let is_ready = matches!(answer, Ok(Ok(_)));
            readiness.set(is_ready);
            sleep(if is_ready { interval } else { Duration::from_secs(1) }).await;
        }
    }

    /// Waits until the Lease is free, or has not changed for its duration, and takes it.
    pub(crate) async fn win(&self) -> HeldLease<'_> {
        let config = watcher::Config::default().fields(&format!("metadata.name={LEASE}"));
        let mut events = pin!(watcher(self.api.clone(), config).backoff(watch_backoff()));
        let (mut lease, mut free_at) = (None::<Lease>, None);
        loop {
            let is_free = async {
                match free_at {
                    Some(moment) => sleep_until(moment).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                Some(event) = events.next() => match event {
                    Ok(watcher::Event::Apply(seen) | watcher::Event::InitApply(seen)) => {
                        free_at = Some(Instant::now() + self.wait_for(&seen));
                        lease = Some(seen);
                    }
                    // The last holder may still be leading, so `free_at` is kept.
                    Ok(watcher::Event::Delete(_) | watcher::Event::Init) => lease = None,
                    Ok(watcher::Event::InitDone) => {
                        free_at.get_or_insert_with(Instant::now);
                    }
                    Err(error) => warn!(%error, "cannot watch the Lease"),
                },
                () = is_free => match self.claim(lease.clone()).await {
                    Ok(safe_until) => {
                        return HeldLease { candidate: self, safe_until: watch::Sender::new(safe_until) };
                    }
                    Err(error) => {
                        info!(%error, "did not get the Lease");
                        free_at = Some(Instant::now() + self.renewal_interval());
                    }
                },
            }
        }
    }

    fn wait_for(&self, lease: &Lease) -> Duration {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        match holder(lease) {
            Some(holder) if holder != self.identity => {
                Duration::from_secs(seconds.unwrap_or_default().unsigned_abs().into())
            }
            _ => Duration::ZERO,
        }
    }

    fn renewal_interval(&self) -> Duration {
        self.duration / 5
    }

    /// Writes our name over `seen`. Leading stops well before any other replica would take over,
    /// which leaves time for writes in flight to land first.
    async fn claim(&self, seen: Option<Lease>) -> kube::Result<Instant> {
        let sent = Instant::now();
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            renew_time: Some(MicroTime(self.clock.now())),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        match seen {
            Some(lease) => self.api.replace(LEASE, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(LEASE.into()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        };
        Ok(sent + self.duration * 2 / 3)
    }

    /// `None` if another replica has the Lease.
    async fn renew(self) -> kube::Result<Option<Instant>> {
        let lease = self.api.get_opt(LEASE).await?;
        if lease.as_ref().is_some_and(|lease| !self.holds(lease)) {
            return Ok(None);
        }
        self.claim(lease).await.map(Some)
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl HeldLease<'_> {
    pub(crate) fn fence(&self) -> Fence {
        Fence(self.safe_until.subscribe())
    }

    /// Renews the Lease, and returns when it is lost or could not be renewed in time.
    pub(crate) async fn keep(&self) {
        while self.fence().is_open() {
            sleep(self.candidate.renewal_interval()).await;
            let deadline = *self.safe_until.borrow();
            // Spawned, since the leader's task also plans, and each step of the read and the write
            // would wait for a whole plan.
            let renewal = AbortOnDropHandle::new(tokio::spawn(self.candidate.clone().renew()));
            match timeout_at(deadline, renewal).await {
                Ok(Ok(Ok(Some(safe_until)))) if self.fence().is_open() => {
                    self.safe_until.send_replace(safe_until);
                }
                Ok(Ok(Err(error))) => warn!(%error, "cannot renew the Lease"),
                _ => break,
            }
        }
    }

    /// Lets the next replica take over at once.
    pub(crate) async fn release(self) -> kube::Result<()> {
        let api = &self.candidate.api;
        if let Some(lease) = api.get_opt(LEASE).await?.filter(|lease| self.candidate.holds(lease)) {
            let lease = Lease { spec: Some(LeaseSpec::default()), ..lease };
            api.replace(&lease.name_any(), &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
