//! Fills a slot of the cache from one mirror, and picks up where an earlier attempt ended.

use std::{io, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use refit_api::{Digest, Reason};
use reqwest::{Response, StatusCode, header};
use tokio::sync::mpsc;

use super::{
    News, Progress,
    cache::Slot,
    limits,
    registry::Repository,
    unavailable, unwritable,
    web::{self, Get, Web},
};
use crate::{
    Failure,
    failure::size,
    site::{blocking, joined},
};

/// Requests to one mirror. The task's next attempt carries on from there.
const REQUESTS: usize = 32;
const PAUSE: Duration = Duration::from_millis(100);
/// Chunks between the socket and the disk, of up to about 400 KiB each.
const BACKLOG: usize = 8;

/// A slot that the threads which hash and write can borrow.
pub(super) type SharedSlot = Arc<Mutex<Slot>>;

pub(super) async fn on_disk<T: Send + 'static>(
    slot: &SharedSlot,
    work: impl FnOnce(&mut Slot) -> T + Send + 'static,
) -> T {
    let slot = slot.clone();
    blocking(move || work(&mut slot.lock())).await
}

pub(super) enum Mirror<'a> {
    Web(&'a Web, Get<'a>),
    Registry(Repository<'a>),
}

impl Mirror<'_> {
    /// Always asks the mirror itself, since the signed URL that it redirects to expires.
    async fn ask(&self, digest: &Digest, from: u64) -> Result<Response, Failure> {
        match self {
            Self::Web(web, get) => web.get(Get { from, ..*get }).await,
            Self::Registry(repository) => repository.blob(digest, from).await,
        }
    }
}

pub(super) struct Transfer<'a> {
    pub(super) mirror: Mirror<'a>,
    pub(super) slot: &'a SharedSlot,
    pub(super) digest: &'a Digest,
    pub(super) progress: &'a Progress,
}

/// How one answer ended.
enum End {
    /// There is more to come.
    Cut(Failure),
    /// The mirror cannot go on from what the slot has.
    OutOfRange,
    /// The mirror has no more. `resumed` says whether the slot has bytes from before this answer.
    Last { resumed: bool },
}

impl Transfer<'_> {
    /// Succeeds once the slot has the digest. Goes on for as long as each answer gets further.
    pub(super) async fn run(&self) -> Result<(), Failure> {
        let (mut furthest, mut has_started_over) = (self.len(), false);
        for _ in 0..REQUESTS {
            let end = self.request().await?;
            let len = self.len();
            match end {
                _ if self.slot.lock().content.is_whole() => return Ok(()),
                End::Cut(failure) if len <= furthest => return Err(failure),
                End::Cut(_) => {
                    furthest = len;
                    tokio::time::sleep(PAUSE).await;
                }
                End::Last { .. } if len == 0 => return Err(unavailable("the download is empty")),
                // The earlier bytes may be another mirror's, damaged, or of an older file.
                End::OutOfRange | End::Last { resumed: true } if !has_started_over => {
                    self.drop_head().await?;
                    (furthest, has_started_over) = (0, true);
                }
                End::OutOfRange => {
                    return Err(unavailable(format!("it cannot resume after {}", size(len))));
                }
                End::Last { .. } => {
                    let mismatch = self.mismatch();
                    return self.drop_head().await.and(Err(mismatch));
                }
            }
        }
        Err(unavailable(format!("cut short {REQUESTS} times, the last after {}", size(furthest))))
    }

    fn len(&self) -> u64 {
        self.slot.lock().content.head().len()
    }

    fn mismatch(&self) -> Failure {
        let content = &self.slot.lock().content;
        let (size, actual, wanted) =
            (size(content.head().len()), content.head().digest(), self.digest);
        let message = match content.tail_start() {
            Some(_) => format!("its first {size} are not those of {wanted}"),
            None => format!("its {size} have the digest {actual}, not {wanted}"),
        };
        Failure::new(Reason::DigestMismatch, message)
    }

    async fn request(&self) -> Result<End, Failure> {
        let from = self.len();
        let response = self.mirror.ask(self.digest, from).await?;
        let range = response.headers().get(header::CONTENT_RANGE);
        let range = range.and_then(|range| parse_range(range.to_str().ok()?));
        let (start, total) = match (response.status(), range) {
            (StatusCode::OK, _) => (0, response.content_length()),
            (StatusCode::PARTIAL_CONTENT, Some((start, total))) if start == from => (from, total),
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) if from > 0 => {
                return Ok(End::OutOfRange);
            }
            (status, _) => return Err(web::refusal(status)),
        };
        check_size(total.unwrap_or_default())?;
        // Holders have supplied the rest.
        let until = self.slot.lock().content.tail_start().unwrap_or(u64::MAX);
        let total = total.map(|total| total.min(until));
        on_disk(self.slot, move |slot| {
            if start < from {
                slot.content.drop_head().map_err(unwritable)?;
            }
            slot.reserve(total.unwrap_or_default().saturating_sub(start))
        })
        .await?;

        let cut = self.receive(response, start..until).await?;
        let len = self.len();
        let is_short = total.is_some_and(|total| len < total);
        Ok(match cut.or(is_short.then(|| unavailable("the server sent only a part"))) {
            Some(cause) => End::Cut(cause.about(&format!("cut short after {}", size(len)))),
            None => End::Last { resumed: start > 0 },
        })
    }

    /// Reads the socket here while another thread hashes and writes. Gives what cut it short.
    async fn receive(
        &self,
        response: Response,
        gap: Range<u64>,
    ) -> Result<Option<Failure>, Failure> {
        let (chunks, mut backlog) = mpsc::channel::<Bytes>(BACKLOG);
        let slot = self.slot.clone();
        let writer = tokio::task::spawn_blocking(move || -> io::Result<()> {
            let content = &mut slot.lock().content;
            let mut chunks = std::iter::from_fn(|| backlog.blocking_recv());
            // On a full disk, the partial file is part of the trouble.
            chunks
                .try_for_each(|chunk| content.append(&chunk))
                .or_else(|error| content.clear().and(Err(error)))
        });
        let cut = self.forward(response, gap, chunks).await;
        joined(writer).await.map_err(unwritable)?;
        if cut.is_err() {
            self.drop_head().await?;
        }
        cut
    }

    async fn drop_head(&self) -> Result<(), Failure> {
        on_disk(self.slot, |slot| slot.content.drop_head()).await.map_err(unwritable)
    }

    async fn forward(
        &self,
        mut response: Response,
        mut gap: Range<u64>,
        chunks: mpsc::Sender<Bytes>,
    ) -> Result<Option<Failure>, Failure> {
        let mut throttle = self.progress.throttle();
        while !gap.is_empty() {
            let mut chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                end => return Ok(end.err().map(web::broken)),
            };
            chunk.truncate((gap.end - gap.start).try_into().unwrap_or(usize::MAX));
            gap.start += chunk.len() as u64;
            check_size(gap.start)?;
            while !chunk.is_empty() {
                let piece = throttle.admit(chunk.len()).await;
                if chunks.send(chunk.split_to(piece)).await.is_err() {
                    // The writer has failed, and says why.
                    return Ok(None);
                }
                self.progress.tell(News::FromOrigin(piece as u64));
            }
        }
        Ok(None)
    }
}

/// The first byte and the whole length, from `bytes 5-9/10` or `bytes 5-9/*`.
pub(super) fn parse_range(content_range: &str) -> Option<(u64, Option<u64>)> {
    let (start, rest) = content_range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

fn check_size(bytes: u64) -> Result<(), Failure> {
    if bytes <= limits::DOWNLOAD {
        return Ok(());
    }
    Err(Failure::bad_artifact(format!("it is larger than the limit of {}", size(limits::DOWNLOAD))))
}
