//! What the loop works with, and what it is waiting for.

use futures::{future::BoxFuture, stream::FuturesUnordered};
use refit_api::Digest;
use refit_host::{Plugins, Progress};
use refit_service::{Connection, Gate};
use refit_tasks::{Agent, Event, Identity, Ready, Record, Refusal, Settings};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Host, api::NodeApi, forwarding::Forwarding, membership::Membership, mesh::Mesh,
    metrics::Metrics, sharing::Sharing, store::Store,
};

pub(crate) struct Parts<H> {
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    pub(crate) sharing: Sharing,
    pub(crate) forwarding: Forwarding,
    pub(crate) connection: Connection,
    pub(crate) api: NodeApi,
    pub(crate) host: H,
    pub(crate) mesh: Mesh,
    pub(crate) membership: Membership,
    pub(crate) record: Store<Record>,
    pub(crate) metrics: Metrics,
    pub(crate) registered: Gate,
}

/// What to tell the task machine, and for an install what to keep for the host.
pub(super) type Preparation<H> =
    Result<(Ready, Option<<H as Host>::Prepared>), refit_host::Failure>;

pub(super) struct Driver<H: Host> {
    pub(super) parts: Parts<H>,
    pub(super) agent: Agent,
    pub(super) started: Instant,
    pub(super) plugins: watch::Receiver<Plugins>,
    pub(super) answers: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Kept out of `answers`, so that it can be dropped, which cancels the download.
    pub(super) preparing: Option<BoxFuture<'static, Preparation<H>>>,
    pub(super) collecting: Option<BoxFuture<'static, Digest>>,
    pub(super) progress: Progress,
    pub(super) prepared: Option<H::Prepared>,
    pub(super) cancel_install: CancellationToken,
    /// For the offer that is being handled.
    pub(super) refuse: Option<oneshot::Sender<Refusal>>,
}
