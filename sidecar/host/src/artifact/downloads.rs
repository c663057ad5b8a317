//! How a node downloads, and how far it has come.

use std::{
    num::NonZeroU64,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use parking_lot::Mutex;
use refit_api::{Digest, NodeName};

use super::pace::Pace;

/// Proxies are not here: they come from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
#[derive(Clone, Debug)]
pub struct Downloads {
    /// How much of what was downloaded to keep.
    pub cache_bytes: u64,
    /// Certificate authorities in PEM, to trust beside the host's own.
    pub ca_file: Option<PathBuf>,
}

impl Default for Downloads {
    fn default() -> Self {
        Self { cache_bytes: 1 << 30, ca_file: None }
    }
}

/// What happens in the course of a download.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    /// So many more bytes have come from a mirror.
    FromOrigin(u64),
    FromHolder(u64),
    /// The holder sent bytes that are not of the file with this digest.
    Lie {
        holder: NodeName,
        digest: Digest,
    },
}

/// Counts the bytes downloaded so far, over all sources, and may cap how fast they come.
#[derive(Clone, Default)]
pub struct Progress {
    bytes: Arc<AtomicU64>,
    bytes_per_second: Option<u64>,
    listener: Option<Arc<dyn Fn(News) + Send + Sync>>,
}

impl Progress {
    /// `None` and zero set no cap.
    pub fn capped(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, ..Self::default() }
    }

    pub fn reporting(self, listener: impl Fn(News) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(super) fn throttle(&self) -> Throttle {
        Throttle::new(self.bytes_per_second)
    }

    pub(super) fn tell(&self, news: News) {
        if let News::FromOrigin(bytes) | News::FromHolder(bytes) = news {
            self.bytes.fetch_add(bytes, Ordering::Relaxed);
        }
        if let Some(listener) = &self.listener {
            listener(news);
        }
    }
}

/// Holds transfers to a cap, if there is one. Its clones share that cap.
#[derive(Clone, Default)]
pub struct Throttle(Option<Arc<Mutex<Pace>>>);

impl Throttle {
    /// `None` and zero set no cap.
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        let cap = bytes_per_second.and_then(NonZeroU64::new);
        Self(cap.map(|cap| Arc::new(Pace::new(cap, Instant::now()).into())))
    }

    /// Splits one piece off the front of `chunk`, and returns it once the cap allows.
    pub async fn take(&self, chunk: &mut Bytes) -> Bytes {
        let Some(pace) = &self.0 else { return std::mem::take(chunk) };
        let piece = pace.lock().piece().min(chunk.len());
        let due = pace.lock().admit(piece, Instant::now());
        tokio::time::sleep_until(due.into()).await;
        chunk.split_to(piece)
    }
}
