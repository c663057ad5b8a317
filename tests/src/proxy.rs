//! Stands between one client and the real API server, to delay, refuse and cut off its calls.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::{StreamExt, future};
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::control_plane::ControlPlane;
use crate::server::HttpServer;

/// A request, as a rule sees it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    /// A rule may change it.
    pub query: Vec<(String, String)>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_watch(&self) -> bool {
        self.has("watch")
    }

    /// Whether the query has a parameter of this name.
    pub fn has(&self, parameter: &str) -> bool {
        self.query.iter().any(|(name, _)| name == parameter)
    }
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Forward,
    /// Each part of the answer's body arrives this much later.
    Lag(Duration),
    /// The server never sees the call, and the client gets this status. A 429 has `Retry-After: 1`.
    Refuse(StatusCode),
    /// The server never sees the call, and the client hears nothing.
    Swallow,
    /// The server carries the call out, and the client hears nothing.
    LoseAnswer,
}

type Rule = Box<dyn FnMut(&mut Call) -> Verdict + Send>;

/// Speaks plain HTTP on loopback, and passes on each client's own token.
pub struct Proxy {
    server: HttpServer,
    upstream: Arc<Upstream>,
}

struct Upstream {
    url: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    lost_answers: Mutex<Vec<Call>>,
    clock_shift: Mutex<Option<SignedDuration>>,
}

impl Proxy {
    /// Starts a proxy that forwards everything.
    pub fn start(plane: &ControlPlane) -> Result<Self> {
        let authority = reqwest::Certificate::from_pem(&plane.authority()?)?;
        let upstream = Arc::new(Upstream {
            url: plane.url(),
            client: reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build()?,
            rule: Mutex::new(Box::new(|_| Verdict::Forward)),
            lost_answers: Mutex::default(),
            clock_shift: Mutex::default(),
        });
        let router = Router::new().fallback(handle).with_state(upstream.clone());
        let server = HttpServer::start(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, router)?;
        Ok(Self { server, upstream })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Judges each new call from now on. Open watches keep their verdict.
    pub fn set_rule(&self, rule: impl FnMut(&mut Call) -> Verdict + Send + 'static) {
        *self.upstream.rule.lock() = Box::new(rule);
    }

    /// Dates each answer as a server would whose clock is this far ahead of the machine's.
    pub fn shift_clock(&self, shift: SignedDuration) {
        *self.upstream.clock_shift.lock() = Some(shift);
    }

    /// The calls that the server has answered under [`Verdict::LoseAnswer`].
    pub fn lost_answers(&self) -> Vec<Call> {
        self.upstream.lost_answers.lock().clone()
    }
}

async fn handle(State(upstream): State<Arc<Upstream>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = upstream.clone().judge(head, body).await.and_then(|answer| upstream.date(answer));
    answer.unwrap_or_else(|error| refusal(StatusCode::BAD_GATEWAY, &format!("{error:#}")))
}

impl Upstream {
    fn date(&self, mut answer: Response) -> Result<Response> {
        if let Some(shift) = *self.clock_shift.lock() {
            let now = Timestamp::now() + shift;
            let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now)?;
            answer.headers_mut().insert(header::DATE, date.try_into()?);
        }
        Ok(answer)
    }

    async fn judge(self: Arc<Self>, head: Parts, body: Body) -> Result<Response> {
        let url = reqwest::Url::parse(&format!("{}{}", self.url, head.uri))?;
        let query = url.query_pairs().into_owned().collect();
        let mut call = Call { method: head.method, path: url.path().to_owned(), query };
        let verdict = self.rule.lock()(&mut call);

        let mut headers = head.headers;
        headers.remove(header::HOST);
        let request = (self.client.request(call.method.clone(), self.url.clone() + &call.path))
            .query(&call.query)
            .headers(headers)
            .body(to_bytes(body, usize::MAX).await?);
        match verdict {
            Verdict::Forward => Ok(relay(request.send().await?, Duration::ZERO)),
            Verdict::Lag(lag) => Ok(relay(request.send().await?, lag)),
            Verdict::Refuse(status) => Ok(refusal(status, "refused by the test's proxy")),
            Verdict::Swallow => future::pending().await,
            Verdict::LoseAnswer => {
                // Spawned, since this handler is dropped if the test kills the client meanwhile.
                tokio::spawn(async move {
                    request.send().await.map(|_| self.lost_answers.lock().push(call))
                })
                .await??;
                future::pending().await
            }
        }
    }
}

fn relay(answer: reqwest::Response, lag: Duration) -> Response {
    let (status, headers) = (answer.status(), answer.headers().clone());
    // Reading ahead keeps the lag constant: the delays of a burst overlap instead of adding up.
    let chunks = answer.bytes_stream().map(move |chunk| {
        let due = Instant::now() + lag;
        async move {
            sleep_until(due).await;
            chunk
        }
    });
    (status, headers, Body::from_stream(chunks.buffered(4096))).into_response()
}

fn refusal(code: StatusCode, message: &str) -> Response {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "message": message,
    });
    let pause = (code == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
    (code, pause, Json(status)).into_response()
}
