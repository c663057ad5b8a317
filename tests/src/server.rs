//! An HTTP server on a thread of its own, which a test that blocks cannot stall.

use std::net::{SocketAddr, TcpListener};

use anyhow::Result;
use axum::Router;
use axum::serve::ListenerExt;
use tokio::runtime;
use tokio::sync::oneshot;

/// Serves until it is dropped, which also cuts its open connections.
#[derive(Debug)]
pub(crate) struct HttpServer {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl HttpServer {
    pub(crate) fn start(listener: TcpListener, router: Router) -> Result<Self> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _runtime = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(axum::serve(listener, router).into_future());
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { address, _stop: stop })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
