//! Serves the cache's files by digest, to nodes that have a ticket from the operator.

use std::{io, ops::Range, sync::Arc};

use axum::{
    Extension, Router,
    body::{Body, Bytes},
    extract::{FromRequestParts, Path, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{TryStreamExt, stream};
use prometheus::IntCounter;
use refit_api::{Digest, Ticket};
use refit_host::{Excerpt, Host, Throttle};
use refit_protocol::{TicketError, VerifyingKey, verify_ticket};
use refit_service::ApiClock;
use tokio::{
    fs::File,
    io::AsyncReadExt,
    sync::{Semaphore, watch},
};
use tokio_util::io::ReaderStream;

use super::Caller;

/// Beneath a peer's root URL.
pub(super) const ARTIFACTS: &str = "artifacts/";
/// The header that holds a [`Ticket`], as JSON.
pub(super) const TICKET: &str = "refit-ticket";
/// Fewer than the channel's connections, so that downloads leave transfers for other requests.
const TRANSFERS: usize = 16;
const CHUNK: usize = 128 << 10;

type CurrentThrottle = Arc<dyn Fn() -> Throttle + Send + Sync>;

#[derive(Clone)]
pub(super) struct ArtifactServer {
    host: Host,
    clock: ApiClock,
    operator_keys: watch::Receiver<Vec<VerifyingKey>>,
    served: IntCounter,
    throttle: CurrentThrottle,
    transfers: Arc<Semaphore>,
}

impl ArtifactServer {
    pub(super) fn routes(
        host: Host,
        clock: ApiClock,
        operator_keys: watch::Receiver<Vec<VerifyingKey>>,
        served: IntCounter,
        throttle: CurrentThrottle,
    ) -> Router {
        let transfers = Arc::new(Semaphore::new(TRANSFERS));
        Router::new()
            .route(&format!("/{ARTIFACTS}{{digest}}"), get(artifact))
            .route(&format!("/{ARTIFACTS}{{digest}}/signature"), get(signature))
            .with_state(Self { host, clock, operator_keys, served, throttle, transfers })
    }
}

/// A digest that the caller has a ticket for. No other caller learns whether it is held.
struct Permitted(Digest);

impl FromRequestParts<ArtifactServer> for Permitted {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        server: &ArtifactServer,
    ) -> Result<Self, Response> {
        let path = Path::<Digest>::from_request_parts(request, server).await;
        let Path(digest) = path.map_err(IntoResponse::into_response)?;
        let caller = Extension::<Caller>::from_request_parts(request, server).await;
        let Extension(Caller(bearer)) = caller.map_err(IntoResponse::into_response)?;
        let forbidden = |why: String| (StatusCode::FORBIDDEN, why).into_response();
        let ticket = request.headers.get(TICKET);
        let ticket = ticket.and_then(|it| serde_json::from_slice::<Ticket>(it.as_bytes()).ok());
        let ticket = ticket.ok_or_else(|| forbidden("the request has no ticket".into()))?;
        let verify = |digest: &Digest| {
            let now = server.clock.now();
            verify_ticket(&ticket, &server.operator_keys.borrow(), &bearer, digest, now)
        };
        let mut verdict = verify(&digest);
        // A ticket for an image is good for its parts.
        if verdict == Err(TicketError::OtherDigest)
            && let Some(image) = server.host.image_of(&digest, &ticket.digests).await
        {
            verdict = verify(&image);
        }
        verdict.map_err(|flaw| forbidden(flaw.to_string()))?;
        Ok(Self(digest))
    }
}

async fn artifact(
    State(server): State<ArtifactServer>,
    Permitted(digest): Permitted,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let permit =
        server.transfers.try_acquire_owned().map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let range = headers.get(header::RANGE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let excerpt = server.host.cached(&digest, range).await.map_err(unreadable)?;
    let Excerpt { file, size, range } = excerpt.ok_or(StatusCode::NOT_FOUND)?;
    let (response, len) = match range {
        None => (Response::builder(), size),
        Some(range) if range.is_empty() => return Err(StatusCode::RANGE_NOT_SATISFIABLE),
        Some(Range { start, end }) => {
            let response = Response::builder()
                .status(StatusCode::PARTIAL_CONTENT)
                .header(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1));
            (response, end - start)
        }
    };
    let file = File::from_std(file).take(len);
    let throttle = (server.throttle)();
    let in_pieces = move |chunk: Bytes| {
        stream::unfold((chunk, throttle.clone()), async |(mut rest, throttle)| {
            (!rest.is_empty()).then_some(())?;
            Some((io::Result::Ok(throttle.take(&mut rest).await), (rest, throttle)))
        })
    };
    let chunks = ReaderStream::with_capacity(file, CHUNK).map_ok(in_pieces).try_flatten();
    let chunks = chunks.inspect_ok(move |chunk| {
        let _taken_while_the_body_lasts = &permit;
        server.served.inc_by(chunk.len() as u64);
    });
    let response = response.header(header::CONTENT_LENGTH, len);
    response.body(Body::from_stream(chunks)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn signature(
    State(server): State<ArtifactServer>,
    Permitted(digest): Permitted,
) -> Result<Vec<u8>, StatusCode> {
    server.host.cached_signature(&digest).await.map_err(unreadable)?.ok_or(StatusCode::NOT_FOUND)
}

fn unreadable(error: io::Error) -> StatusCode {
    tracing::warn!(%error, "cannot read the cache for a peer");
    StatusCode::INTERNAL_SERVER_ERROR
}
