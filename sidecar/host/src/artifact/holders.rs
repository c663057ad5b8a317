//! Other nodes as sources of a download, and what has been learnt of each while it went on.

use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use refit_api::{Digest, NodeName};
use refit_web as web;
use reqwest::{Client, Response, Url, header};
use tokio::time::timeout;

use super::patience::Patience;
use crate::{Failure, failure::root_cause};

/// The longest that a task waits for all of its holders together.
const TOTAL_WAIT: Duration = Duration::from_millis(4500);

/// A node that is said to have the artifacts.
#[derive(Debug)]
pub struct Holder {
    pub name: NodeName,
    /// It must connect only to that node, and present this node's right to download.
    pub client: Client,
    /// Where it serves `DIGEST` and `DIGEST/signature`. It ends with a slash.
    pub artifacts: Url,
}

/// The holders of one task, in the order to ask them.
#[derive(Debug, Default)]
pub struct Holders {
    clients: Vec<HolderClient>,
    /// The operator knows of no node that got the artifacts from the task's URLs.
    are_unseen: bool,
}

impl Holders {
    /// `cap` is that of this node's own downloads, in bytes a second.
    pub fn new(holders: Vec<Holder>, cap: Option<u64>) -> Self {
        let share = TOTAL_WAIT / holders.len().max(1) as u32;
        let client = |holder| HolderClient {
            holder,
            patience: Patience::new(share, cap).into(),
            state: HolderState::Unheard.into(),
        };
        Self { clients: holders.into_iter().map(client).collect(), are_unseen: false }
    }

    /// For URLs that no node is known to have downloaded. The cache then serves only what this
    /// node got from one of them, since a digest may have been left over from another version.
    pub fn unseen() -> Self {
        Self { clients: Vec::new(), are_unseen: true }
    }

    pub(super) fn are_unseen(&self) -> bool {
        self.are_unseen
    }

    /// Those that have neither lied nor used up their share of patience.
    pub(super) fn promising(&self) -> impl Iterator<Item = &HolderClient> {
        self.clients.iter().filter(|it| *it.state.lock() != HolderState::Lied && !it.is_too_slow())
    }

    /// The holders that were only too slow, for when the mirrors have failed too. They now get the
    /// same stall timeout as a mirror.
    pub(super) fn last_resorts(&self) -> impl Iterator<Item = &HolderClient> {
        let slow = |it: &&HolderClient| *it.state.lock() == HolderState::Sent && it.is_too_slow();
        self.clients.iter().filter(slow).inspect(|it| *it.state.lock() = HolderState::LastResort)
    }
}

#[derive(Debug)]
pub(super) struct HolderClient {
    holder: Holder,
    patience: Mutex<Patience>,
    state: Mutex<HolderState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HolderState {
    Unheard,
    Sent,
    LastResort,
    Lied,
}

impl HolderClient {
    pub(super) fn name(&self) -> &NodeName {
        &self.holder.name
    }

    pub(super) fn distrust(&self) {
        *self.state.lock() = HolderState::Lied;
    }

    pub(super) async fn ask(&self, digest: &Digest, from: u64) -> Result<Response, Failure> {
        let request = self.holder.client.get(format!("{}{digest}", self.holder.artifacts));
        self.wait_for(request.header(header::RANGE, format!("bytes={from}-")).send()).await
    }

    pub(super) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        let Some(chunk) = self.wait_for(response.chunk()).await? else { return Ok(None) };
        self.patience.lock().earn(chunk.len());
        let mut state = self.state.lock();
        if *state == HolderState::Unheard {
            *state = HolderState::Sent;
        }
        Ok(Some(chunk))
    }

    pub(super) async fn signature(&self, digest: &Digest) -> Result<Vec<u8>, Failure> {
        let url = format!("{}{digest}/signature", self.holder.artifacts);
        let response = self.wait_for(self.holder.client.get(url).send()).await?;
        Ok(self.wait_for(async { Ok(web::document(response).await) }).await??)
    }

    fn is_too_slow(&self) -> bool {
        self.patience.lock().left().is_zero() && *self.state.lock() != HolderState::LastResort
    }

    /// Waits for the holder. Only this time counts against it, and not the time that the cap or the
    /// disk takes.
    async fn wait_for<T>(
        &self,
        answer: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let (began, state) = (Instant::now(), *self.state.lock());
        let limit = match state {
            HolderState::LastResort => web::STALL_TIMEOUT,
            _ => self.patience.lock().left(),
        };
        // A timeout of zero would still poll the future once.
        let answer = if limit.is_zero() { None } else { timeout(limit, answer).await.ok() };
        self.patience.lock().spend(began.elapsed());
        let answer = answer.ok_or_else(|| Failure::unavailable("it is silent or too slow"))?;
        answer.map_err(|error| Failure::unavailable(root_cause(error)))
    }
}
