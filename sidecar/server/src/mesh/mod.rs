//! Heartbeats with this node's peers over UDP, behind a small handle.

mod driver;
mod health;
mod key_file;
mod metrics;
mod state;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::{Json, Router, routing::get};
use prometheus::Registry;
use refit_api::{NodeCapability, Span, Suspicion};
use refit_heartbeat::{Announcement, Settings};
use refit_protocol::{NodeKey, Notice, Verified};
use tokio::sync::watch;

pub(crate) use self::key_file::load_or_create_key;
use self::{driver::Driver, health::Health, metrics::Metrics, state::State};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "heartbeats")]
pub(crate) struct Options {
    /// The UDP port for heartbeats, on the node's IP.
    #[arg(long, env = "REFIT_GOSSIP_PORT", default_value_t = 19792)]
    gossip_port: u16,
    /// How often to send each peer a heartbeat.
    #[arg(long, env = "REFIT_HEARTBEAT_INTERVAL", default_value = "5s")]
    heartbeat_interval: Span,
    /// How long a peer may be silent before it is suspected.
    #[arg(long, env = "REFIT_HEARTBEAT_TIMEOUT", default_value = "12s")]
    heartbeat_timeout: Span,
    /// How long a peer stays suspected before it is evicted.
    #[arg(long, env = "REFIT_SUSPICION_WINDOW", default_value = "20s")]
    suspicion_window: Span,
}

/// A handle to the running mesh. No method waits for the network. Any method may send on the
/// `suspicions` and `bulletin` channels, and so deadlocks if the caller holds a borrow of one.
#[derive(Clone)]
pub(crate) struct Mesh(Arc<Driver>);

impl Mesh {
    /// Binds the socket. Beats start once [`Self::observe`] has named some peers.
    pub(crate) fn start(
        options: &Options,
        node_name: &str,
        node_ip: IpAddr,
        key: Arc<NodeKey>,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let settings = Settings::new(
            options.heartbeat_interval.duration(),
            options.heartbeat_timeout.duration(),
            options.suspicion_window.duration(),
        )?;
        let address = SocketAddr::new(node_ip, options.gossip_port);
        let driver = Driver::start(address, State::new(node_name, key, settings))?;
        registry.register(Box::new(Metrics::new(driver.clone())?))?;
        Ok(Self(driver))
    }

    /// A mesh that sends and hears nothing, as if UDP were blocked.
    pub(crate) fn unplugged(
        options: &Options,
        node_name: &str,
        node_ip: IpAddr,
        key: Arc<NodeKey>,
    ) -> Self {
        let address = SocketAddr::new(node_ip, options.gossip_port);
        Self(Driver::unplugged(address, State::new(node_name, key, Settings::default())).into())
    }

    /// The address that peers should send to.
    pub(crate) fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Takes the peers, the operator's keys and the bulletin from this node's own object.
    pub(crate) fn observe(&self, node: &NodeCapability) {
        self.0.change(|state, now| state.observe(now, node));
    }

    /// Call this before the first [`Self::observe`]: a suspicion of a lower incarnation is void.
    pub(crate) fn set_incarnation(&self, incarnation: u64) {
        self.announce(Announcement::Incarnation(incarnation));
    }

    pub(crate) fn set_api_reachable(&self, reachable: bool) {
        self.announce(Announcement::ApiReachable(reachable));
    }

    /// Starts the close watch. The packets are sent before this returns, so peers hear of the task
    /// even if it then cuts the network.
    pub(crate) fn task_claimed(&self) {
        self.announce(Announcement::TaskClaimed);
    }

    /// The receipt is stored in the API, so the close watch ends in a minute.
    pub(crate) fn task_finished(&self) {
        self.announce(Announcement::TaskFinished);
    }

    /// Asks the peers to count no silence for this long.
    pub(crate) fn away_for(&self, span: Duration) {
        self.0.change(|state, now| {
            state.mesh.detector.announce(now, Announcement::AwayUntil(now + span))
        });
    }

    /// Says goodbye to the peers, and stops.
    pub(crate) fn leave(&self) {
        self.0.change(|state, now| state.mesh.detector.leave(now));
    }

    /// What belongs in `status.suspicions`, sorted by node. It signals only real changes.
    pub(crate) fn suspicions(&self) -> watch::Receiver<Vec<Suspicion>> {
        self.0.suspicions.subscribe()
    }

    /// The newest verified bulletin, from the operator or from a peer.
    pub(crate) fn bulletin(&self) -> watch::Receiver<Option<Verified<Notice>>> {
        self.0.bulletin.subscribe()
    }

    /// Waits until a peer's digest shows that this node should read its object again, which is at
    /// most once a minute. Cancelling the wait loses nothing.
    pub(crate) async fn stale(&self) {
        self.0.stale.notified().await;
    }

    /// `/health`.
    pub(crate) fn routes(&self) -> Router {
        let driver = self.0.clone();
        Router::new().route("/health", get(async move || Json(driver.read(Health::of))))
    }

    fn announce(&self, announcement: Announcement) {
        self.0.change(|state, now| state.mesh.detector.announce(now, announcement));
    }
}
