//! Listens on a port that another program may have.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::Context;
use tokio::{net::TcpListener, time::sleep};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// Fails at once for an address that can never work. If the port is only taken, the process runs on
/// without `purpose`, and the future waits until the port is free.
pub async fn listen(
    address: SocketAddr,
    purpose: &'static str,
) -> anyhow::Result<impl Future<Output = TcpListener> + use<>> {
    let mut listener = match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            tracing::warn!(%address, "serving no {purpose} until this TCP port is free");
            None
        }
        result => {
            Some(result.with_context(|| format!("cannot listen for {purpose} on {address}"))?)
        }
    };
    Ok(async move {
        loop {
            if let Some(listener) = listener {
                tracing::info!(%address, "serving {purpose}");
                return listener;
            }
            sleep(TRY_AGAIN_AFTER).await;
            listener = TcpListener::bind(address).await.ok();
        }
    })
}
