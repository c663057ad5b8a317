//! Counts writes as the API server saw them, from its audit log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Logs each write once, when it has been answered.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "Metadata",
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }],
    })
}

/// An API server's audit log.
#[derive(Clone, Debug)]
pub struct AuditLog(PathBuf);

/// A moment in the log.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    offset: u64,
    at: Timestamp,
}

/// One attempt to change an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub user: String,
    pub verb: String,
    pub resource: String,
    /// Empty for the object itself.
    pub subresource: String,
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
    received_at: Timestamp,
}

impl AuditLog {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn mark(&self) -> Result<Mark> {
        Ok(Mark { offset: fs::metadata(&self.0)?.len(), at: Timestamp::now() })
    }

    /// Every write since `mark`, the refused ones too.
    pub fn writes_since(&self, mark: Mark) -> Result<Vec<Write>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(mark.offset.saturating_sub(1)))?;
        let mut lines = String::new();
        file.read_to_string(&mut lines)?;
        // The first and the last line may be cut off, since the server writes while we read.
        let whole = lines.split_inclusive('\n').skip(usize::from(mark.offset > 0));
        let whole = whole.filter(|line| line.ends_with('\n'));
        let mut writes = whole.map(Write::parse).collect::<Result<Vec<_>>>()?;
        // The log lags behind the API, so a write from before the mark can be logged after it.
        writes.retain(|write| write.received_at >= mark.at);
        Ok(writes)
    }
}

impl Write {
    fn parse(line: &str) -> Result<Self> {
        let event: Value = serde_json::from_str(line)
            .with_context(|| format!("the audit log has a bad line: {line}"))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(Self {
            user: text(&event["user"]["username"]),
            verb: text(&event["verb"]),
            resource: text(&event["objectRef"]["resource"]),
            subresource: text(&event["objectRef"]["subresource"]),
            name: text(&event["objectRef"]["name"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default().try_into()?,
            received_at: text(&event["requestReceivedTimestamp"]).parse()?,
        })
    }
}
