//! Offers of statements between peers, as one POST on the channel.

use std::time::Duration;

use anyhow::ensure;
use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use refit_api::{Forwarded, MAX_STATEMENT_LENGTH, NodeCapability, Peer};
use refit_protocol::VerifyingKey;
use refit_tasks::{MAX_OFFERED, Refusal};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tracing::{debug, info, warn};

use crate::{
    api::describe,
    sharing::{Caller, Channel},
};

const PATH: &str = "/statements";
/// A statement is JSON within JSON, which can double it.
const MAX_BODY: usize = MAX_OFFERED * (2 * MAX_STATEMENT_LENGTH + 1024);
const WAITING_OFFERS: usize = 8;
/// How long a carrier may take to store an offer, before the sender should try another.
const STORE_TIMEOUT: Duration = Duration::from_secs(4);
const OFFER_TIMEOUT: Duration = Duration::from_secs(5);

/// A peer's offer. Dropping `refuse` accepts it.
pub(crate) struct Offer {
    pub(crate) caller: VerifyingKey,
    pub(crate) statements: Vec<Forwarded>,
    pub(crate) refuse: oneshot::Sender<Refusal>,
}

pub(crate) struct Forwarding {
    pub(crate) offers: mpsc::Receiver<Offer>,
    channel: Option<Channel>,
    stored: watch::Sender<Vec<Forwarded>>,
}

#[derive(Clone)]
struct RouteState {
    offers: mpsc::Sender<Offer>,
    stored: watch::Receiver<Vec<Forwarded>>,
}

impl Forwarding {
    /// Also gives the routes to serve on the channel. With no channel, every offer fails.
    pub(crate) fn new(channel: Option<Channel>) -> (Self, Router) {
        let (sender, offers) = mpsc::channel(WAITING_OFFERS);
        let stored = watch::Sender::default();
        let state = RouteState { offers: sender, stored: stored.subscribe() };
        let route = post(receive).layer(DefaultBodyLimit::max(MAX_BODY));
        (Self { offers, channel, stored }, Router::new().route(PATH, route).with_state(state))
    }

    pub(crate) fn observe(&self, node: &NodeCapability) {
        let stored = node.status.as_ref().map(|status| status.forwarded.clone());
        self.stored.send_replace(stored.unwrap_or_default());
    }

    /// Says whether the peer has stored the statements.
    pub(crate) fn offer(
        &self,
        peer: Peer,
        statements: Vec<Forwarded>,
    ) -> impl Future<Output = bool> + use<> {
        let channel = self.channel.clone();
        async move {
            let Some(channel) = channel else { return false };
            let (result, peer) = (send(&channel, &peer, &statements).await, peer.name);
            match &result {
                Ok(()) => info!(%peer, statements = statements.len(), "a peer carries our word"),
                Err(error) => warn!(%peer, error = describe(&**error), "cannot forward"),
            }
            result.is_ok()
        }
    }

    /// One try is enough, since the peer also drops what is not renewed.
    pub(crate) fn release(&self, peer: Peer) {
        let Some(channel) = self.channel.clone() else { return };
        tokio::spawn(async move {
            if let Err(error) = send(&channel, &peer, &[]).await {
                debug!(peer = %peer.name, error = describe(&*error), "cannot release a carrier");
            }
        });
    }
}

async fn send(channel: &Channel, peer: &Peer, statements: &[Forwarded]) -> anyhow::Result<()> {
    let (client, root) = channel.client(peer, HeaderMap::new())?;
    let mut answer =
        client.post(root.join(PATH)?).json(statements).timeout(OFFER_TIMEOUT).send().await?;
    let status = answer.status();
    // Only the first piece, so that a peer cannot fill this node's memory.
    let why = answer.chunk().await?.unwrap_or_default();
    ensure!(status.is_success(), "{status}: {:.200}", String::from_utf8_lossy(&why));
    Ok(())
}

/// Answers with success only once the API server has the statements, so that the sender needs no
/// second carrier.
async fn receive(
    State(mut state): State<RouteState>,
    Extension(Caller(caller)): Extension<Caller>,
    Json(statements): Json<Vec<Forwarded>>,
) -> Result<StatusCode, (StatusCode, String)> {
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, why.to_owned());
    let (refuse, refusal) = oneshot::channel();
    let offer = Offer { caller, statements: statements.clone(), refuse };
    state.offers.try_send(offer).map_err(|_| unavailable("too many offers are waiting"))?;
    if let Ok(refusal) = refusal.await {
        return Err((status_of(refusal), refusal.to_string()));
    }
    let stored = state.stored.wait_for(|stored| statements.iter().all(|it| stored.contains(it)));
    match timeout(STORE_TIMEOUT, stored).await {
        Ok(Ok(_)) => Ok(StatusCode::NO_CONTENT),
        _ => Err(unavailable("this node has not stored the statements yet")),
    }
}

fn status_of(refusal: Refusal) -> StatusCode {
    match refusal {
        Refusal::Stranger | Refusal::NotSigned => StatusCode::FORBIDDEN,
        Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::Full | Refusal::CutOff => StatusCode::SERVICE_UNAVAILABLE,
    }
}
