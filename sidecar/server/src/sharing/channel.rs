//! HTTPS between nodes, on the TCP port of the heartbeat address.
//!
//! Anyone with a key may connect, so the cost of a connection is bounded here. It is closed after
//! any answer except a range of a file, and only a response's body may take more than a few
//! seconds.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Extension, Router,
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use refit_api::Peer;
use refit_protocol::{NodeKey, VerifyingKey, key_of_peer};
use refit_service::listen;
use reqwest::{Client, Url, redirect};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

const CONNECTIONS: usize = 32;
/// For the handshake, and again for each request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// For the request's body and the response's head.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client that is gone, or has stopped reading.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER: usize = 64 << 10;

/// The key that a request's client has proved to have, as an [`Extension`]. It need not belong to
/// any node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller(pub(crate) VerifyingKey);

#[derive(Clone)]
pub(crate) struct Channel(Arc<NodeKey>);

impl Channel {
    pub(crate) fn new(key: Arc<NodeKey>) -> Self {
        Self(key)
    }

    /// A client that reaches only `peer`, with no proxy and no timeout, and the peer's root URL.
    pub(crate) fn client(&self, peer: &Peer, headers: HeaderMap) -> anyhow::Result<(Client, Url)> {
        let key = peer.public_key.parse().context("its key is not valid")?;
        let address: SocketAddr = peer.address.parse().context("its address is not valid")?;
        let client = Client::builder()
            .tls_backend_preconfigured(self.0.tls_client(&key))
            .no_proxy()
            // So that the peer never closes a connection just as it is used again.
            .pool_idle_timeout(HEAD_TIMEOUT / 2)
            .redirect(redirect::Policy::none())
            .default_headers(headers);
        Ok((client.build()?, format!("https://{address}/").parse()?))
    }

    /// Serves in the background.
    pub(crate) async fn serve(&self, address: SocketAddr, routes: Router) -> anyhow::Result<()> {
        let (listener, tls) = (listen(address, "peers").await?, Arc::new(self.0.tls_server()));
        let routes = routes.layer(middleware::from_fn(within_bounds));
        tokio::spawn(async { accept(listener.await, tls.into(), routes).await });
        Ok(())
    }
}

async fn accept(mut listener: TcpListener, tls: TlsAcceptor, routes: Router) -> Infallible {
    let connections = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        // Unlike tokio's, axum's `accept` retries after errors such as a lack of file descriptors.
        let (stream, client) = Listener::accept(&mut listener).await;
        // When full, hang up instead of queueing, so that the client tries its next source at once.
        let Ok(permit) = connections.clone().try_acquire_owned() else { continue };
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            if let Err(error) = answer(stream, tls, routes).await {
                debug!(%client, error = format!("{error:#}"), "a peer's connection broke");
            }
            drop(permit);
        });
    }
}

async fn answer(stream: TcpStream, tls: TlsAcceptor, routes: Router) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_TIMEOUT.as_millis() as u32)?;
    let stream = timeout(HEAD_TIMEOUT, tls.accept(stream)).await??;
    let caller = Caller(key_of_peer(stream.get_ref().1).context("it has no key")?);
    let service = TowerToHyperService::new(routes.layer(Extension(caller)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    http.max_buf_size(BUFFER);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

async fn within_bounds(request: Request, next: Next) -> Response {
    let response = timeout(HANDLER_TIMEOUT, next.run(request)).await;
    let mut response = response.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response());
    // A download may need several ranges, and only a caller with a ticket gets one.
    if response.status() != StatusCode::PARTIAL_CONTENT {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
