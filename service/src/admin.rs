//! The HTTP endpoints for the kubelet and Prometheus.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    net::SocketAddr,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus::{
    Registry, TEXT_FORMAT, TextEncoder,
    core::{Collector, MetricVec, MetricVecBuilder},
    proto::MetricFamily,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{Readiness, listen};

const CONNECTIONS: usize = 64;
const BUFFER: usize = 64 << 10;

/// What `/metrics` and `/readyz` answer from. `/healthz` says only that the runtime is running
/// tasks.
#[derive(Clone, Default)]
pub struct Admin {
    pub registry: Registry,
    pub readiness: Readiness,
}

impl Admin {
    /// Serves those three and `extra` in the background, for as long as the runtime lives.
    pub async fn serve(&self, address: SocketAddr, extra: Router) -> anyhow::Result<()> {
        let (listener, routes) = (listen(address, "metrics and probes").await?, self.routes());
        tokio::spawn(async { accept(listener.await, routes.merge(extra)).await });
        Ok(())
    }

    fn routes(&self) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .with_state(self.clone())
    }
}

/// Anyone may connect and then say nothing. The oldest connection makes way for a new one, so that
/// such clients neither use up the file descriptors nor keep the kubelet's probe out.
async fn accept(mut listener: TcpListener, routes: Router) -> Infallible {
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        // Unlike tokio's `accept`, axum's pauses and tries again after an error.
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() == CONNECTIONS {
            open.pop_front();
        }
        let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        let serving = http1::Builder::new().max_buf_size(BUFFER).serve_connection(stream, service);
        open.push_back(AbortOnDropHandle::new(tokio::spawn(serving)));
    }
}

/// Registers a metric that was just made, and hands it back.
pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Drops the series whose `label` names something that is gone. An empty value names nothing.
pub fn prune_series<T: MetricVecBuilder>(
    metric: &MetricVec<T>,
    label: &str,
    exists: impl Fn(&str) -> bool,
) {
    for series in metric.collect().iter().flat_map(MetricFamily::get_metric) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|it| (it.name(), it.value())).collect();
        if labels.get(label).is_some_and(|value| !value.is_empty() && !exists(value)) {
            metric.remove(&labels).ok();
        }
    }
}

async fn metrics(State(admin): State<Admin>) -> Response {
    match TextEncoder::new().encode_to_string(&admin.registry.gather()) {
        Ok(text) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn ready(State(admin): State<Admin>) -> (StatusCode, String) {
    match admin.readiness.waiting_for().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        gates => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {}\n", gates.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::body::{Body, to_bytes};
    use prometheus::IntGauge;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
        time::timeout,
    };
    use tower::ServiceExt;

    use super::*;

    async fn fetch(admin: &Admin, path: &str) -> (u16, String) {
        let request = http::Request::get(path).body(Body::empty()).unwrap();
        let (head, body) = admin.routes().oneshot(request).await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        (head.status.as_u16(), String::from_utf8_lossy(&body).into())
    }

    #[tokio::test]
    async fn readiness_names_what_it_waits_for() {
        let admin = Admin::default();
        let [cache, key] = ["the cache", "the key"].map(|name| admin.readiness.gate(name));
        let waiting = (503, "waiting for the cache, the key\n".into());
        assert_eq!(fetch(&admin, "/readyz").await, waiting);
        assert_eq!(fetch(&admin, "/healthz").await.0, 200);
        cache.set(true);
        assert_eq!(fetch(&admin, "/readyz").await, (503, "waiting for the key\n".into()));
        key.set(true);
        assert_eq!(fetch(&admin, "/readyz").await.0, 200);
    }

    #[tokio::test]
    async fn silent_clients_make_way_for_a_probe() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(accept(listener, Admin::default().routes()));
        let mut clients = Vec::new();
        for _ in 0..=CONNECTIONS {
            clients.push(TcpStream::connect(address).await.unwrap());
        }
        clients[CONNECTIONS].write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();

        let mut until_closed = async |client: usize| {
            let mut text = String::new();
            let read = timeout(Duration::from_secs(60), clients[client].read_to_string(&mut text));
            read.await.unwrap().unwrap();
            text
        };
        assert!(until_closed(CONNECTIONS).await.ends_with("ok\n"));
        assert_eq!(until_closed(0).await, "");
    }

    #[tokio::test]
    async fn a_registered_metric_is_served() {
        let admin = Admin::default();
        register(&admin.registry, IntGauge::new("refit_leader", "Leads.")).unwrap().set(1);
        assert!(fetch(&admin, "/metrics").await.1.ends_with("refit_leader 1\n"));
    }
}
