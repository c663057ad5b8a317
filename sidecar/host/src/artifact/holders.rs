//! Other nodes as sources of a download, and what has been learnt of each while it went on.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use refit_api::{Digest, NodeName};
use reqwest::{Client, Url, header};
use tokio::time::timeout;

use super::{Excerpt, partial::Piece, patience::Patience, transfer::parse_range, unavailable, web};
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
    pub fn new(holders: Vec<Holder>) -> Self {
        let share = PATIENCE / holders.len().max(1) as u32;
        let contact = |holder| Contact {
            holder,
            patience: Patience::new(share).into(),
            standing: Standing::Unheard.into(),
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
        self.contacts.iter().filter(|it| *it.standing.lock() != Standing::Lied && !it.is_too_slow())
    }

    /// For when the origin has failed too: those that were only slow, each with no more haste than
    /// a mirror would be shown.
    pub(super) fn last_resorts(&self) -> impl Iterator<Item = &Contact> {
        let slow = |it: &&Contact| *it.standing.lock() == Standing::Sent && it.is_too_slow();
        self.contacts.iter().filter(slow).inspect(|it| *it.standing.lock() = Standing::LastResort)
    }
}

#[derive(Debug)]
pub(super) struct Contact {
    holder: Holder,
    patience: Mutex<Patience>,
    standing: Mutex<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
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
        *self.standing.lock() = Standing::Lied;
    }

    /// Only proven bytes earn patience, so no lie outlasts the holder's share of it.
    pub(super) fn credit(&self, proven: usize) {
        self.patience.lock().earn(proven);
    }

    /// Reads what it gives for the `span` bytes before `end`, or for the file's last ones. What is
    /// wrong with an answer, be it an endless one, shows when the piece is not proven.
    pub(super) async fn piece(
        &self,
        digest: &Digest,
        end: Option<u64>,
        span: u64,
        piece: &mut Piece,
    ) -> Result<(), Failure> {
        let range = match end {
            Some(end) => format!("bytes={}-{}", end.saturating_sub(span), end - 1),
            None => format!("bytes=-{span}"),
        };
        let request = self.holder.client.get(format!("{}{digest}", self.holder.artifacts));
        piece.bytes.clear();
        let read = async {
            let mut response = request.header(header::RANGE, range).send().await?;
            if !response.status().is_success() {
                return Ok(Err(web::refusal(response.status())));
            }
            let header = |name| response.headers().get(name)?.to_str().ok();
            piece.start = header("content-range").and_then(parse_range).map_or(0, |it| it.0);
            piece.mark =
                header(Excerpt::MARK).and_then(|it| hex::decode(it).ok()).unwrap_or_default();
            // No lie: its cache is dropping the file just now, or a power cut has taken the marks.
            if piece.start > 0 && piece.mark.is_empty() {
                return Ok(Err(unavailable("it has no marks for the file")));
            }
            while piece.bytes.len() as u64 <= span
                && let Some(chunk) = response.chunk().await?
            {
                piece.bytes.extend_from_slice(&chunk);
            }
            Ok(Ok(()))
        };
        let outcome = self.wait_for(read).await;
        let mut standing = self.standing.lock();
        if *standing == Standing::Unheard && !piece.bytes.is_empty() {
            *standing = Standing::Sent;
        }
        outcome?
    }

    pub(super) async fn signature(&self, digest: &Digest) -> Result<Vec<u8>, Failure> {
        let url = format!("{}{digest}/signature", self.holder.artifacts);
        let response = self.wait_for(self.holder.client.get(url).send()).await?;
        self.wait_for(async { Ok(web::document(response).await) }).await?
    }

    fn is_too_slow(&self) -> bool {
        self.patience.lock().left().is_zero() && *self.standing.lock() != Standing::LastResort
    }

    /// Only this counts against a holder, and not the time that the cap or the disk takes.
    async fn wait_for<T>(
        &self,
        answer: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let (began, standing) = (Instant::now(), *self.standing.lock());
        let limit = match standing {
            Standing::LastResort => web::STALL_TIMEOUT,
            _ => self.patience.lock().left(),
        };
        // Even a timeout of zero would give it a moment.
        let answer = if limit.is_zero() { None } else { timeout(limit, answer).await.ok() };
        self.patience.lock().spend(began.elapsed());
        let answer = answer.ok_or_else(|| unavailable("it is silent or too slow"))?;
        answer.map_err(|error| unavailable(root_cause(error)))
    }
}
