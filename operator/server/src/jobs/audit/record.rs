//! The schema of an audit record, as `docs/audit.md` gives it.

use jiff::Timestamp;
use refit_api::{
    InventoryKind, Message, NodeName, Operation, PluginName, Reason, RevisionName, TaskName,
    TaskPhase,
};
use refit_planner::Release;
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
        #[serde(flatten)]
        revision: Revision,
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
        #[serde(flatten)]
        revision: Revision,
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
        #[serde(flatten)]
        revision: Revision,
        message: Message,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Revision {
    #[serde(rename = "revision")]
    pub(super) name: Option<RevisionName>,
    pub(super) version: Option<String>,
    pub(super) applied_by: Option<String>,
}

impl Revision {
    /// With what the release's history says of it.
    pub(super) fn of(release: Option<&Release>, name: Option<&RevisionName>) -> Self {
        let entry = release.zip(name).and_then(|(release, name)| release.status.entry(name));
        Self {
            name: name.cloned(),
            version: entry.map(|it| it.version.clone()),
            applied_by: entry.and_then(|it| it.applied_by.clone()),
        }
    }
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
