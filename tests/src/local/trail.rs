//! Refit's audit trail, as its log shows it and as a webhook receives it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::Value;

use super::Fleet;
use crate::server::HttpServer;

impl Fleet {
    /// The audit records in the operators' logs. On the shared cluster, they include those of other
    /// fleets.
    pub fn audit_records(&self) -> Result<Vec<Value>> {
        let mut records = Vec::new();
        for operator in [self.operator()?].into_iter().chain(self.operators.iter().skip(1)) {
            let log = fs::read_to_string(operator.process.log())?;
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            records.extend(lines.filter_map(|mut line| Some(line.get_mut("audit")?.take())));
        }
        Ok(records)
    }

    /// Waits for an audit record that has all of these fields.
    pub async fn audited(&self, fields: Value) -> Result<Value> {
        let wanted = fields.as_object().context("the fields are no JSON object")?;
        let has_all = |record: &Value| wanted.iter().all(|(name, value)| record[name] == *value);
        let found = async || self.audit_records()?.into_iter().find(has_all).context("none has");
        self.until(&format!("an audit record has {fields}"), found).await
    }
}

/// Keeps the records that are posted to it with its token.
pub struct AuditWebhook {
    server: HttpServer,
    inbox: Arc<Mutex<Inbox>>,
}

#[derive(Default)]
struct Inbox {
    is_down: bool,
    records: Vec<Value>,
}

impl AuditWebhook {
    pub const TOKEN: &str = "audit-token";

    pub fn start() -> Result<Self> {
        let inbox = Arc::default();
        let router = Router::new().route("/", post(receive)).with_state(Arc::clone(&inbox));
        Ok(Self {
            server: HttpServer::start(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, router)?,
            inbox,
        })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// While it is down, it answers 503 and keeps nothing.
    pub fn set_down(&self, is_down: bool) {
        self.inbox.lock().is_down = is_down;
    }

    pub fn records(&self) -> Vec<Value> {
        self.inbox.lock().records.clone()
    }
}

async fn receive(
    State(inbox): State<Arc<Mutex<Inbox>>>,
    headers: HeaderMap,
    Json(records): Json<Vec<Value>>,
) -> StatusCode {
    let mut inbox = inbox.lock();
    let expected = format!("Bearer {}", AuditWebhook::TOKEN);
    if headers.get(header::AUTHORIZATION).is_none_or(|given| *given != expected) {
        return StatusCode::UNAUTHORIZED;
    }
    if inbox.is_down {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    inbox.records.extend(records);
    StatusCode::NO_CONTENT
}
