//! The connection to the API server. It fails quickly and never retries: callers decide that.

use std::time::Duration;

use anyhow::Context;
use axum::body::{Body, to_bytes};
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use prometheus::Registry;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tower::{BoxError, ServiceBuilder, service_fn};

use crate::{
    ApiClock,
    traffic::{Call, Traffic},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel probes a quiet connection, so an idle watch costs the API server no request.
const PROBE_AFTER: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_secs(3);
/// How long data or probes may go unacknowledged before the connection counts as broken.
const DEAD_AFTER: Duration = Duration::from_secs(19);
/// Long enough to carry a rollout, and short enough that an idle node holds only its watch.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(90);

/// A client, and what its traffic reveals about the API server.
#[derive(Clone)]
pub struct Connection {
    pub client: kube::Client,
    pub clock: ApiClock,
    /// Whether the last call got an answer, of any status. It is false before the first.
    pub reachable: watch::Receiver<bool>,
}

impl Connection {
    /// Uses `KUBECONFIG` or else the pod's service account, and never a proxy. It sends nothing yet.
    ///
    /// A call fails unless it has its whole answer within `deadline`; a watch, its headers. A 429
    /// is held back for its `Retry-After`, up to `deadline` again, so that no caller retries sooner.
    pub async fn open(
        user_agent: &'static str,
        deadline: Duration,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let config =
            Config::infer().await.context("no API server: set KUBECONFIG, or run in a pod")?;
        Self::to(config, user_agent, deadline, registry)
    }

    /// Like [`Self::open`], with the server and the credentials of `config`.
    pub fn to(
        mut config: Config,
        user_agent: &'static str,
        deadline: Duration,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(user_agent)));
        let tls = config
            .rustls_https_connector_with_connector(tcp())
            .context("the API server's TLS settings are unusable")?;
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_IDLE_FOR)
            .build::<_, kube::client::Body>(tls);

        let traffic = Traffic::new(registry)?;
        let (clock, reachable) = (traffic.clock(), traffic.reachable());
        let transport = service_fn(move |request: Request<kube::client::Body>| {
            let call = traffic.begin(request.method().clone());
            let is_watch = is_watch(request.uri());
            let response = http.request(request);
            let response = async { Ok(response.await?.map(Body::new)) };
            complete(call, response, is_watch, deadline)
        });
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer().context("the API credentials are unusable")?)
            .layer(config.extra_headers_layer()?)
            .service(transport);
        Ok(Self { client: kube::Client::new(service, config.default_namespace), clock, reachable })
    }
}

/// Whether the API server says that no object has this name. kube's own test takes any 404 for
/// that, also one from a proxy or from a server that does not serve the kind yet.
pub fn is_gone(error: &kube::Error, name: &str) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == name)
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(PROBE_AFTER));
    tcp.set_keepalive_interval(Some(PROBE_EVERY));
    tcp.set_tcp_user_timeout(Some(DEAD_AFTER));
    tcp
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

/// The API server gives whole seconds, and more of them the longer it has been overloaded.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    (response.status() == StatusCode::TOO_MANY_REQUESTS).then(|| Duration::from_secs(seconds))
}

/// Reads the body here, because a deadline on the headers alone would let a call hang.
async fn complete(
    call: Call,
    response: impl Future<Output = Result<Response<Body>, BoxError>>,
    is_watch: bool,
    deadline: Duration,
) -> Result<Response<Body>, BoxError> {
    let whole = async {
        let (head, mut body) = response.await?.into_parts();
        if !is_watch || !head.status.is_success() {
            body = to_bytes(body, usize::MAX).await?.into();
        }
        Ok(Response::from_parts(head, body))
    };
    match timeout(deadline, whole).await {
        Ok(Ok(response)) => {
            call.answered(response.status(), response.headers());
            if let Some(pause) = retry_after(&response) {
                sleep(pause.min(deadline)).await;
            }
            Ok(response)
        }
        Ok(Err(error)) => {
            call.unanswered("Connection");
            Err(error)
        }
        Err(_) => {
            call.unanswered("Deadline");
            Err(format!("the API server gave no answer within {deadline:?}").into())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::Method;
    use serde_json::{from_value, json};

    use super::*;

    async fn endless_body(uri: &'static str) -> (Result<Response<Body>, BoxError>, bool) {
        let traffic = Traffic::new(&Registry::new()).unwrap();
        let body = Body::from_stream(futures::stream::pending::<Result<Vec<u8>, Infallible>>());
        let response = async { Ok(Response::new(body)) };
        let is_watch = is_watch(&Uri::from_static(uri));
        let result = complete(traffic.begin(Method::GET), response, is_watch, Duration::ZERO).await;
        (result, *traffic.reachable().borrow())
    }

    #[tokio::test]
    async fn a_call_whose_body_stalls_fails_at_its_deadline() {
        let (result, is_reachable) = endless_body("/api/v1/nodes?labelSelector=watch%3Dtrue").await;
        assert!(result.unwrap_err().to_string().contains("no answer within"));
        assert!(!is_reachable);
    }

    #[test]
    fn only_a_404_that_names_the_object_says_that_it_is_gone() {
        let statuses = [
            json!({"code": 404, "details": {"name": "motd-1"}}),
            json!({"code": 404, "reason": "NotFound", "details": {}}),
            json!({"code": 404}),
            json!({"code": 409, "details": {"name": "motd-1"}}),
        ];
        let errors = statuses.map(|status| kube::Error::Api(from_value(status).unwrap()));
        assert_eq!(errors.map(|error| is_gone(&error, "motd-1")), [true, false, false, false]);
    }

    #[tokio::test]
    async fn a_watch_may_stay_quiet() {
        let (result, is_reachable) = endless_body("/api/v1/nodes?&watch=true&limit=1").await;
        assert!(result.is_ok() && is_reachable);
    }
}
