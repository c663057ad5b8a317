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
const PATIENCE: Duration = Duration::from_millis(4500);

/// A node that is said to have the artifacts.
#[derive(Debug)]
pub struct Holder {
    pub name: NodeName,
    /// It must reach that node and no other, and show it the right to ask.
    pub client: Client,
    /// Where it serves `DIGEST` and `DIGEST/signature`. It ends with a slash.
    pub artifacts: Url,
}

/// The holders of one task, in the order to ask them.
#[derive(Debug, Default)]
pub struct Holders {
    contacts: Vec<Contact>,
    /// The operator knows of no node that got the artifacts from the task's URLs.
    are_unseen: bool,
}

impl Holders {
    /// `cap` is that of this node's own downloads, in bytes a second.
    pub fn new(holders: Vec<Holder>, cap: Option<u64>) -> Self {
        let share = PATIENCE / holders.len().max(1) as u32;
        let contact = |holder| Contact {
            holder,
            patience: Patience::new(share, cap).into(),
            status: Status::Unheard.into(),
        };
        Self { contacts: holders.into_iter().map(contact).collect(), are_unseen: false }
    }

    /// For URLs that no node is known to have downloaded. The cache then serves only what this
    /// node got from one of them, since a digest may have been left over from another version.
    pub fn unseen() -> Self {
        Self { contacts: Vec::new(), are_unseen: true }
    }

    pub(super) fn are_unseen(&self) -> bool {
        self.are_unseen
    }

    /// Those that have neither lied nor used up their share of patience.
    pub(super) fn promising(&self) -> impl Iterator<Item = &Contact> {
        self.contacts.iter().filter(|it| *it.status.lock() != Status::Lied && !it.is_too_slow())
    }

    /// For when the origin has failed too: those that were only slow, each with no more haste than
    /// a mirror would be shown.
    pub(super) fn last_resorts(&self) -> impl Iterator<Item = &Contact> {
        let slow = |it: &&Contact| *it.status.lock() == Status::Sent && it.is_too_slow();
        self.contacts.iter().filter(slow).inspect(|it| *it.status.lock() = Status::LastResort)
    }
}

#[derive(Debug)]
pub(super) struct Contact {
    holder: Holder,
    patience: Mutex<Patience>,
    status: Mutex<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Unheard,
    Sent,
    LastResort,
    Lied,
}

impl Contact {
    pub(super) fn name(&self) -> &NodeName {
        &self.holder.name
    }

    pub(super) fn distrust(&self) {
        *self.status.lock() = Status::Lied;
    }

    pub(super) async fn ask(&self, digest: &Digest, from: u64) -> Result<Response, Failure> {
        let request = self.holder.client.get(format!("{}{digest}", self.holder.artifacts));
        self.wait_for(request.header(header::RANGE, format!("bytes={from}-")).send()).await
    }

    pub(super) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        let Some(chunk) = self.wait_for(response.chunk()).await? else { return Ok(None) };
        self.patience.lock().earn(chunk.len());
        let mut status = self.status.lock();
        if *status == Status::Unheard {
            *status = Status::Sent;
        }
        Ok(Some(chunk))
    }

    pub(super) async fn signature(&self, digest: &Digest) -> Result<Vec<u8>, Failure> {
        let url = format!("{}{digest}/signature", self.holder.artifacts);
        let response = self.wait_for(self.holder.client.get(url).send()).await?;
        Ok(self.wait_for(async { Ok(web::document(response).await) }).await??)
    }

    fn is_too_slow(&self) -> bool {
        self.patience.lock().left().is_zero() && *self.status.lock() != Status::LastResort
    }

    /// Only this counts against a holder, and not the time that the cap or the disk takes.
    async fn wait_for<T>(
        &self,
        answer: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let (began, status) = (Instant::now(), *self.status.lock());
        let limit = match status {
            Status::LastResort => web::STALL_TIMEOUT,
            _ => self.patience.lock().left(),
        };
        // Even a timeout of zero would give it a moment.
        let answer = if limit.is_zero() { None } else { timeout(limit, answer).await.ok() };
        self.patience.lock().spend(began.elapsed());
        let answer = answer.ok_or_else(|| Failure::unavailable("it is silent or too slow"))?;
        answer.map_err(|error| Failure::unavailable(root_cause(error)))
    }
}
