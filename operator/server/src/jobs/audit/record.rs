//! The schema of an audit record, as `docs/audit.md` gives it.

use jiff::Timestamp;
use refit_api::{
    InventoryKind, Message, NodeName, Operation, PluginName, Reason, RevisionName, TaskName,
    TaskPhase,
};
use refit_protocol::Authenticity;
use serde::Serialize;

const SCHEMA: &str = "refit.dev/audit/v1";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Record {
    schema: &'static str,
    /// The same whenever, and by whichever leader, the record is derived.
    pub(super) id: String,
    pub(super) time: Timestamp,
    pub(super) kind: String,
    #[serde(flatten)]
    pub(super) body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum Body {
    Task {
        node: NodeName,
        task: TaskName,
        operation: Operation,
        plugin: Option<PluginName>,
        revision: Option<RevisionName>,
        result: TaskPhase,
        reason: Option<Reason>,
        message: Option<Message>,
        before: Option<RevisionName>,
        after: Option<RevisionName>,
        diff: Vec<String>,
        inventory: Option<InventoryKind>,
        duplicate: bool,
        receipt: Authenticity,
        forwarded_by: Option<NodeName>,
    },
    Decision {
        plugin: PluginName,
        revision: RevisionName,
        message: Message,
    },
    Security {
        node: NodeName,
        task: Option<TaskName>,
        subject: Subject,
        reason: String,
        message: Message,
    },
    NodeKey {
        node: NodeName,
        #[serde(rename = "systemUUID")]
        system_uuid: String,
        key: String,
        previous_key: Option<String>,
    },
    OperatorKey {
        key: String,
    },
    Unsupported {
        node: NodeName,
        plugin: PluginName,
        revision: RevisionName,
        message: Message,
    },
}

/// What a security event found fault with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Subject {
    Dispatch,
    Receipt,
    Artifact,
    Holder,
    Statement,
}

impl Record {
    pub(super) fn new(id: String, time: Timestamp, kind: impl ToString, body: Body) -> Self {
        Self { schema: SCHEMA, id, time, kind: kind.to_string(), body }
    }
}
