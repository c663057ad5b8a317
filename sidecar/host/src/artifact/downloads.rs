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
    bytes_per_second: Option<NonZeroU64>,
    listener: Option<Arc<dyn Fn(News) + Send + Sync>>,
}

impl Progress {
    /// `None` and zero set no cap.
    pub fn capped(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second: bytes_per_second.and_then(NonZeroU64::new), ..Self::default() }
    }

    pub fn reporting(self, listener: impl Fn(News) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(super) fn throttle(&self) -> Throttle {
        Throttle(self.bytes_per_second.map(|cap| Pace::new(cap, Instant::now())))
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

/// Holds one transfer to the cap, if there is one.
pub(super) struct Throttle(Option<Pace>);

impl Throttle {
    /// Waits until the cap allows some of `bytes`, and says how many.
    pub(super) async fn admit(&mut self, bytes: usize) -> usize {
        let Some(pace) = &mut self.0 else { return bytes };
        let piece = pace.piece().min(bytes);
        tokio::time::sleep_until(pace.admit(piece, Instant::now()).into()).await;
        piece
    }
}
