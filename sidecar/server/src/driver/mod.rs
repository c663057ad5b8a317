//! The loop that gives the task machine its events. It decides nothing.

mod requests;
mod state;

use std::time::Duration;

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use jiff::Unit;
use kube::runtime::watcher;
use refit_api::{NodeCapability, REBOOT_ALLOWANCE};
use refit_host::{Lapse, Plugins, Progress};
use refit_service::Connection;
use refit_tasks::{Agent, Event, Installed, Now, OnHost};
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::state::Driver;
pub(crate) use self::state::Parts;
use crate::{Host, api::describe, forwarding::Offer};

/// How long a stopping sidecar waits for its last status write. Its peers are told before that.
const STOP_DEADLINE: Duration = Duration::from_secs(2);

/// Runs until `stop`, and then announces the stop.
pub(crate) async fn run(parts: Parts<impl Host>, stop: CancellationToken) {
    let mut driver = Driver::new(parts);
    driver.serve(stop).await;
    // A goodbye would end the absence that was announced for the reboot.
    if !*driver.parts.host.rebooting().borrow() {
        driver.parts.mesh.leave();
    }
    if timeout(STOP_DEADLINE, driver.announce_stop()).await.is_err() {
        tracing::warn!("stopping without having told the API server");
    }
}

impl<H: Host> Driver<H> {
    fn new(parts: Parts<H>) -> Self {
        let mut plugins = parts.host.plugins();
        let host = on_host(&plugins.borrow());
        plugins.mark_changed();
        let started = Instant::now();
        let record = parts.record.load().unwrap_or_default();
        let now = now(started, &parts.connection);
        let (identity, settings) = (parts.identity.clone(), parts.settings.clone());
        Self {
            agent: Agent::new(identity, settings, record, host, fastrand::u64(..), now),
            parts,
            started,
            plugins,
            answers: FuturesUnordered::new(),
            preparing: None,
            collecting: None,
            progress: Progress::default(),
            prepared: None,
            cancel_install: CancellationToken::new(),
            refuse: None,
        }
    }

    async fn serve(&mut self, stop: CancellationToken) {
        let (api, mesh) = (self.parts.api.clone(), self.parts.mesh.clone());
        let (mut node, mut is_watching) = (api.watch(), false);
        let mut reachable = self.parts.connection.reachable.clone();
        let (mut suspicions, mut bulletin) = (mesh.suspicions(), mesh.bulletin());
        let mut rebooting = self.parts.host.rebooting();
        // A resumed change may have asked for its reboot already.
        rebooting.mark_changed();
        let mut kept_off = self.parts.host.kept_off();
        kept_off.mark_changed();
        let probe = api.clone().probe_while_unreachable(reachable.clone());
        let _probing = AbortOnDropHandle::new(tokio::spawn(probe));
        self.handle(Event::Peers(self.parts.membership.last_peers())).await;
        loop {
            // Yield now and then. The runtime has one thread, and answers that are ready at once
            // would otherwise starve the host's tasks.
            tokio::task::coop::consume_budget().await;
            let deadline = self.deadline();
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                Ok(()) = rebooting.changed() => {
                    let is_rebooting = *rebooting.borrow();
                    mesh.away_for(if is_rebooting { REBOOT_ALLOWANCE } else { Duration::ZERO });
                    self.handle(Event::Rebooting(is_rebooting)).await;
                }
                Ok(()) = kept_off.changed() => {
                    let event = Event::KeptOff(kept_off.borrow().clone());
                    self.handle(event).await;
                }
                Ok(()) = self.plugins.changed() => self.tell_host().await,
                Ok(()) = reachable.changed() => mesh.set_api_reachable(*reachable.borrow()),
                Ok(()) = bulletin.changed() => {
                    let event = Event::Bulletin(bulletin.borrow().clone());
                    self.handle(event).await;
                }
                Some((node, digest)) = self.parts.sharing.bad_holders.recv() => {
                    self.handle(Event::BadHolder { node, digest }).await;
                }
                Some(answer) = self.answers.next() => {
                    if self.plugins.has_changed().unwrap_or_default() {
                        self.tell_host().await;
                    }
                    self.handle(answer).await;
                }
                Some(result) = OptionFuture::from(self.preparing.as_mut()) => {
                    let event = self.keep_prepared(result);
                    self.handle(event).await;
                }
                Some(hash) = OptionFuture::from(self.collecting.as_mut()) => {
                    self.collecting = None;
                    self.handle(Event::Collected(hash)).await;
                }
                Some(seen) = node.next() => {
                    is_watching = seen.is_ok();
                    self.tell_node(seen).await;
                }
                Ok(()) = suspicions.changed() => {
                    let event = Event::Suspicions(suspicions.borrow().clone());
                    self.handle(event).await;
                }
                Some(()) = deadline => {
                    self.handle(Event::Deadline { fetched_bytes: self.progress.bytes() }).await;
                }
                // A peer has a newer bulletin, so read the node's object again. A new watch does
                // that, and also replaces a stuck one. A failing watch reads again anyway, and must
                // keep its backoff.
                () = mesh.stale() => if is_watching {
                    node = api.watch();
                },
                // This comes last, so that a flood of offers cannot starve the other branches.
                Some(Offer { caller, statements, refuse }) = self.parts.forwarding.offers.recv() => {
                    self.refuse = Some(refuse);
                    self.handle(Event::Offer { caller, statements }).await;
                    self.refuse = None;
                }
            }
        }
    }

    async fn announce_stop(&mut self) {
        self.handle(Event::Stop).await;
        while !self.agent.is_stopped() {
            let deadline = self.deadline();
            let event = tokio::select! {
                Some(answer) = self.answers.next() => answer,
                Some(()) = deadline => Event::Deadline { fetched_bytes: 0 },
                else => return,
            };
            self.handle(event).await;
        }
    }

    fn deadline(&self) -> OptionFuture<Sleep> {
        self.agent.deadline().map(|uptime| sleep_until(self.started + uptime)).into()
    }

    async fn tell_host(&mut self) {
        let host = on_host(&self.plugins.borrow_and_update());
        self.parts.metrics.show_plugins(&host);
        self.handle(Event::Host(host)).await;
    }

    async fn tell_node(&mut self, seen: watcher::Result<Option<NodeCapability>>) {
        match seen {
            Ok(Some(node)) => {
                self.handle(Event::Node(Some(node.clone().into()))).await;
                self.parts.sharing.observe(&node.spec);
                self.parts.forwarding.observe(&node);
                if let Some(incarnation) = self.agent.incarnation() {
                    self.parts.membership.observe(&node, incarnation).await;
                }
            }
            Ok(None) => {
                tracing::info!("waiting for the operator to create this node's NodeCapability");
                self.parts.registered.set(false);
                self.handle(Event::Node(None)).await;
            }
            Err(error) => {
                tracing::warn!(error = describe(&error), "cannot watch this node's NodeCapability");
                self.parts.mesh.set_api_reachable(*self.parts.connection.reachable.borrow());
                self.parts.membership.use_saved_peers(&self.parts.identity.node);
            }
        }
    }

    async fn handle(&mut self, event: Event) {
        for request in self.agent.handle(event, now(self.started, &self.parts.connection)) {
            self.start(request).await;
        }
        self.parts.sharing.set_has_task(self.agent.has_task());
        if self.agent.is_published() {
            self.parts.registered.set(true);
        }
    }
}

fn now(started: Instant, connection: &Connection) -> Now {
    let api = connection.clock.now();
    Now { uptime: started.elapsed(), api: api.round(Unit::Millisecond).unwrap_or(api) }
}

fn on_host(plugins: &Plugins) -> OnHost {
    let numbered = |lapse: &Lapse| (lapse.serial, lapse.message.clone());
    let installed = |it: &refit_host::Installed| Installed {
        revision: it.revision.clone(),
        variant: it.variant,
        labels: it.labels.clone(),
        health: it.health,
        lapse: it.lapse.as_ref().map(numbered),
        drift: it.drift.as_ref().map(numbered),
    };
    plugins.iter().map(|(name, it)| (name.clone(), installed(it))).collect()
}
