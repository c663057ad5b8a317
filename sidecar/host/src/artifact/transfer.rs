//! Downloads a file into the cache from one source, and resumes where an earlier attempt ended.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use refit_api::{Digest, Reason};
use refit_web::{self as web, Get, Repository, Web};
use reqwest::{Response, StatusCode, header};
use tokio::sync::mpsc;

use super::{News, Progress, cache::CacheFile, holders::HolderClient};
use crate::{
    Failure,
    failure::size,
    site::{blocking, joined},
};

const MAX_BYTES: u64 = 8 << 30;
/// The most requests to one source. The task's next attempt resumes from there.
const REQUESTS: usize = 32;
const PAUSE: Duration = Duration::from_millis(100);
/// Chunks between the socket and the disk, of up to about 400 KiB each.
const BACKLOG: usize = 8;

/// Shared with the threads that hash and write.
pub(super) type SharedCacheFile = Arc<Mutex<CacheFile>>;

pub(super) async fn on_disk<T: Send + 'static>(
    cache_file: &SharedCacheFile,
    work: impl FnOnce(&mut CacheFile) -> T + Send + 'static,
) -> T {
    let cache_file = cache_file.clone();
    blocking(move || work(&mut cache_file.lock())).await
}

pub(super) enum Source<'a> {
    Holder(&'a HolderClient),
    Web(&'a Web, Get<'a>),
    Registry(Repository<'a>),
    /// With the tag or the digest to ask for.
    Manifests(Repository<'a>, String),
}

impl Source<'_> {
    /// Always asks the mirror itself, since the signed URL that it redirects to expires.
    async fn ask(&self, digest: &Digest, from: u64) -> Result<Response, Failure> {
        match self {
            Self::Holder(holder) => holder.ask(digest, from).await,
            Self::Web(web, get) => Ok(web.get(Get { from, ..*get }).await?),
            Self::Registry(repository) => Ok(repository.blob(digest, from).await?),
            Self::Manifests(repository, name) => Ok(repository.manifest(name).await?),
        }
    }

    async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        match self {
            Self::Holder(holder) => holder.chunk(response).await,
            _ => Ok(response.chunk().await.map_err(web::broken)?),
        }
    }
}

pub(super) struct Transfer<'a> {
    pub(super) source: Source<'a>,
    pub(super) cache_file: &'a SharedCacheFile,
    pub(super) digest: &'a Digest,
    pub(super) progress: &'a Progress,
}

/// How one answer ended.
enum End {
    /// There is more to come.
    Cut(Failure),
    /// The source cannot resume from the bytes that the file has.
    OutOfRange,
    /// The source has no more. `resumed` says whether the file has bytes from before this answer.
    Last { resumed: bool },
}

impl Transfer<'_> {
    /// Succeeds once the file has the digest. Asks again for as long as each answer gets further.
    pub(super) async fn run(&self) -> Result<(), Failure> {
        let (mut furthest, mut has_started_over) = (self.len(), false);
        for _ in 0..REQUESTS {
            let end = self.request().await?;
            let len = self.len();
            match end {
                _ if self.cache_file.lock().content.is_whole() => return Ok(()),
                End::Cut(failure) if len <= furthest => return Err(failure),
                End::Cut(_) => {
                    furthest = len;
                    tokio::time::sleep(PAUSE).await;
                }
                End::Last { .. } if len == 0 => {
                    return Err(Failure::unavailable("the download is empty"));
                }
                // The earlier bytes may be another source's, damaged, or of an older file.
                End::OutOfRange | End::Last { resumed: true } if !has_started_over => {
                    self.clear().await?;
                    (furthest, has_started_over) = (0, true);
                }
                End::OutOfRange => {
                    return Err(Failure::unavailable(format!(
                        "it cannot resume after {}",
                        size(len)
                    )));
                }
                End::Last { .. } => {
                    let mismatch = self.mismatch();
                    return self.clear().await.and(Err(mismatch));
                }
            }
        }
        Err(Failure::unavailable(format!(
            "cut short {REQUESTS} times, the last after {}",
            size(furthest)
        )))
    }

    fn len(&self) -> u64 {
        self.cache_file.lock().content.size
    }

    fn mismatch(&self) -> Failure {
        let content = &self.cache_file.lock().content;
        let (size, actual, wanted) = (size(content.size), content.digest(), self.digest);
        let message = format!("its {size} have the digest {actual}, not {wanted}");
        Failure::new(Reason::DigestMismatch, message)
    }

    async fn request(&self) -> Result<End, Failure> {
        let from = self.len();
        let response = self.source.ask(self.digest, from).await?;
        let range = response.headers().get(header::CONTENT_RANGE);
        let range = range.and_then(|range| parse_range(range.to_str().ok()?));
        let (start, total) = match (response.status(), range) {
            (StatusCode::OK, _) => (0, response.content_length()),
            (StatusCode::PARTIAL_CONTENT, Some((start, total))) if start == from => (from, total),
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) if from > 0 => {
                return Ok(End::OutOfRange);
            }
            (status, _) => return Err(web::refusal(status).into()),
        };
        check_size(total.unwrap_or_default())?;
        on_disk(self.cache_file, move |cache_file| {
            if start < from {
                cache_file.content.clear().map_err(Failure::unwritable)?;
            }
            cache_file.reserve(total.unwrap_or_default().saturating_sub(start))
        })
        .await?;

        let cut = self.receive(response, start).await?;
        let len = self.len();
        let is_short = total.is_some_and(|total| len < total);
        Ok(match cut.or(is_short.then(|| Failure::unavailable("the server sent only a part"))) {
            Some(cause) => End::Cut(cause.about(&format!("cut short after {}", size(len)))),
            None => End::Last { resumed: start > 0 },
        })
    }

    /// Reads the socket here while another thread hashes and writes. Gives what cut it short.
    async fn receive(&self, response: Response, start: u64) -> Result<Option<Failure>, Failure> {
        let (chunks, mut backlog) = mpsc::channel::<Bytes>(BACKLOG);
        let cache_file = self.cache_file.clone();
        let writer = tokio::task::spawn_blocking(move || -> io::Result<()> {
            let content = &mut cache_file.lock().content;
            let mut chunks = std::iter::from_fn(|| backlog.blocking_recv());
            // Empty the file after an error, to give the space back on a full disk.
            chunks
                .try_for_each(|chunk| content.append(&chunk))
                .or_else(|error| content.clear().and(Err(error)))
        });
        let cut = self.forward(response, start, chunks).await;
        joined(writer).await.map_err(Failure::unwritable)?;
        if cut.is_err() {
            self.clear().await?;
        }
        cut
    }

    async fn clear(&self) -> Result<(), Failure> {
        on_disk(self.cache_file, |cache_file| cache_file.content.clear())
            .await
            .map_err(Failure::unwritable)
    }

    async fn forward(
        &self,
        mut response: Response,
        mut len: u64,
        chunks: mpsc::Sender<Bytes>,
    ) -> Result<Option<Failure>, Failure> {
        let throttle = self.progress.throttle();
        let news = if matches!(self.source, Source::Holder(_)) {
            News::FromHolder
        } else {
            News::FromOrigin
        };
        loop {
            let mut chunk = match self.source.chunk(&mut response).await {
                Ok(Some(chunk)) => chunk,
                end => return Ok(end.err()),
            };
            len += chunk.len() as u64;
            check_size(len)?;
            while !chunk.is_empty() {
                let piece = throttle.take(&mut chunk).await;
                let size = piece.len() as u64;
                if chunks.send(piece).await.is_err() {
                    // The writer has failed, and says why.
                    return Ok(None);
                }
                self.progress.tell(news(size));
            }
        }
    }
}

/// The first byte and the whole length, from `bytes 5-9/10` or `bytes 5-9/*`.
fn parse_range(content_range: &str) -> Option<(u64, Option<u64>)> {
    let (start, rest) = content_range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

fn check_size(bytes: u64) -> Result<(), Failure> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(Failure::bad_artifact(format!("it is larger than the limit of {}", size(MAX_BYTES))))
}
