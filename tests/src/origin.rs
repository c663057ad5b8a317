//! A web server for artifacts that can also misbehave.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::server::HttpServer;

/// Serves what was published, and 404 for the rest, until it is dropped.
#[derive(Debug)]
pub struct Origin {
    server: HttpServer,
    paths: Paths,
    uplink: Uplink,
}

/// What a release needs in order to name an artifact.
#[derive(Clone, Debug)]
pub struct Published {
    pub url: String,
    pub digest: String,
}

impl Published {
    /// An entry of a release's `artifacts`, with this as its only source.
    pub fn artifact(&self, name: &str) -> Value {
        json!({"name": name, "sources": [{"urls": [self.url], "digest": self.digest}]})
    }
}

type Paths = Arc<Mutex<HashMap<String, Entry>>>;

type Uplink = Arc<OnceLock<Mutex<Link>>>;

/// The limited bandwidth that all responses share.
#[derive(Debug)]
struct Link {
    bytes_per_second: u32,
    free_at: Instant,
    carried: u64,
}

impl Link {
    /// Queues more bytes on the link, and returns when they will have crossed it.
    fn carry(&mut self, bytes: usize) -> Instant {
        // A timer that fires a little late must not lower the rate.
        let start = self.free_at.max(Instant::now() - Duration::from_millis(20));
        self.free_at = start + Duration::from_secs(bytes as u64) / self.bytes_per_second;
        self.carried += bytes as u64;
        self.free_at
    }
}

#[derive(Debug, Default)]
struct Entry {
    content: Option<Bytes>,
    truncated: bool,
    requests: usize,
}

impl Origin {
    pub fn start(listener: TcpListener) -> Result<Self> {
        let (paths, uplink) = (Paths::default(), Uplink::default());
        let router = Router::new().fallback(answer).with_state((paths.clone(), uplink.clone()));
        Ok(Self { server: HttpServer::start(listener, router)?, paths, uplink })
    }

    pub fn loopback() -> Result<Self> {
        Self::start(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)
    }

    /// The URL of a path that starts with `/`, published or not.
    pub fn url(&self, path: &str) -> String {
        self.server.url() + path
    }

    /// Serves `content`, whole, at a path that starts with `/`.
    pub fn publish(&self, path: &str, content: impl Into<Bytes>) -> Published {
        let content = content.into();
        let published = Published { url: self.url(path), digest: sha256(&content) };
        self.edit(path, |entry| (entry.content, entry.truncated) = (Some(content), false));
        published
    }

    /// From now on, promises the whole of a path's content and hangs up halfway.
    pub fn truncate(&self, path: &str) {
        self.edit(path, |entry| entry.truncated = true);
    }

    /// From now on, answers 404 for a path.
    pub fn withdraw(&self, path: &str) {
        self.edit(path, |entry| entry.content = None);
    }

    /// From now on, sends no more than this for all whole responses together.
    pub fn limit(&self, bytes_per_second: u32) {
        let link = Link { bytes_per_second, free_at: Instant::now(), carried: 0 };
        self.uplink.set(link.into()).expect("an origin is limited only once");
    }

    /// How much it has sent since [`Self::limit`].
    pub fn limited_bytes(&self) -> u64 {
        self.uplink.get().map_or(0, |link| link.lock().carried)
    }

    /// How often a path was asked for, whatever the answer.
    pub fn requests(&self, path: &str) -> usize {
        self.edit(path, |entry| entry.requests)
    }

    fn edit<T>(&self, path: &str, edit: impl FnOnce(&mut Entry) -> T) -> T {
        edit(self.paths.lock().entry(path.to_owned()).or_default())
    }
}

/// A digest as releases and images write it.
pub fn sha256(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, content)))
}

async fn answer(
    State((paths, uplink)): State<(Paths, Uplink)>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let mut paths = paths.lock();
    let entry = paths.entry(uri.path().to_owned()).or_default();
    entry.requests += 1;
    let Some(content) = entry.content.clone() else { return StatusCode::NOT_FOUND.into_response() };
    let body = |content: Bytes| match uplink.get() {
        Some(_) => paced(content, uplink.clone()),
        None => content.into_response(),
    };
    let range = headers.get(header::RANGE).and_then(|range| range.to_str().ok());
    let from = range.and_then(|it| it.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    match from.filter(|from| (1..content.len()).contains(from)) {
        _ if entry.truncated => first_half(&content),
        None => body(content),
        Some(from) => {
            let range = format!("bytes {from}-{}/{}", content.len() - 1, content.len());
            let headers = [(header::CONTENT_RANGE, range)];
            (StatusCode::PARTIAL_CONTENT, headers, body(content.slice(from..))).into_response()
        }
    }
}

fn paced(content: Bytes, uplink: Uplink) -> Response {
    const PIECE: usize = 64 << 10;
    let len = content.len();
    let pieces = stream::iter((0..len).step_by(PIECE)).then(move |start| {
        let piece = content.slice(start..len.min(start + PIECE));
        let crossed = uplink.get().map_or_else(Instant::now, |link| link.lock().carry(piece.len()));
        async move {
            sleep_until(crossed).await;
            io::Result::Ok(piece)
        }
    });
    ([(header::CONTENT_LENGTH, len)], Body::from_stream(pieces)).into_response()
}

fn first_half(content: &Bytes) -> Response {
    let half = stream::iter([Ok(content.slice(..content.len() / 2))]);
    let cut = stream::once(async {
        // Gives the server a turn to send the first half.
        tokio::task::yield_now().await;
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    });
    ([(header::CONTENT_LENGTH, content.len())], Body::from_stream(half.chain(cut))).into_response()
}
