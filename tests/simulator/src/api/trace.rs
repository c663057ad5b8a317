//! How a trace shows each change.

use std::fmt;

use refit_api::PluginReleaseStatus;
use serde_json::{Value, json};

use super::tables::{Change, Row};

impl Row {
    /// What matters of it when one reads a trace.
    fn gist(&self) -> Value {
        match self {
            Self::Release(it) => {
                let PluginReleaseStatus { phase, revision, stable_revision, breaker, .. } =
                    &it.status;
                json!({
                    "deleted": it.metadata.deletion_timestamp,
                    "phase": phase,
                    "revision": revision,
                    "stable": stable_revision,
                    "breaker": breaker.message,
                    "hold": it.status.hold.as_ref().map(|hold| &hold.message),
                    "serial": it.status.ledger.as_ref().map(|ledger| ledger.serial),
                })
            }
            Self::Node(it) => {
                json!({"labels": it.metadata.labels, "spec": it.data["spec"], "ready": it.data["status"]["conditions"][0]["status"]})
            }
            Self::NodeCapability(it) => {
                let status = it.status.clone().unwrap_or_default();
                let suspicions =
                    status.suspicions.iter().map(|it| format!("{} {:?}", it.node, it.level));
                json!({
                    "epoch": it.spec.epoch,
                    "inbox": Vec::from_iter(it.spec.inbox.iter().map(|it| format!("{}/{}", it.task, it.wakes))),
                    "asked": it.spec.health_requests,
                    "revoked": it.spec.bulletin.as_ref().map(|it| &it.bulletin.revoked),
                    "liveness": status.liveness,
                    "incarnation": status.incarnation,
                    "plugins": status.summary,
                    "lastTask": status.last_task,
                    "suspects": Vec::from_iter(suspicions),
                    "carries": status.forwarded.len(),
                })
            }
            Self::Task(it) => {
                let version = it.spec.revision.as_ref().map_or("", |it| &it.version);
                json!({
                    "node": it.spec.node_name,
                    "order": format!("{} {version}", it.spec.operation).trim(),
                    "phase": it.phase(),
                    "reason": it.reason(),
                    "awaitsDrain": it.status.as_ref().map(|status| status.awaits_drain).filter(|it| *it),
                })
            }
            Self::Revision(_) | Self::Secret(_) => Value::Null,
        }
    }
}

/// Shows the fields of the gist that have changed, and for a task its node.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{} {:?} {}", self.version, self.key.0, self.key.1)?;
        let Some(new) = self.new.as_ref().map(Row::gist) else { return write!(f, " is gone") };
        let old = self.old.as_ref().map(Row::gist).unwrap_or_default();
        let fields = new.as_object().into_iter().flatten();
        let mut news = fields.filter(|(key, value)| old[key] != **value || *key == "node");
        news.try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}
