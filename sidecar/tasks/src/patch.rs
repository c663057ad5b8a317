//! The agent's writes as JSON merge patches, in which only a null clears a field.

use refit_api::{NodeCapabilityStatus, SyncTask};
use serde::Serialize;
use serde_json::{Value, json};

/// All of a node's status but `liveness`, which is the operator's.
const SIDECAR_FIELDS: [&str; 19] = [
    "address",
    "badHolders",
    "capabilities",
    "class",
    "forwarded",
    "incarnation",
    "inventory",
    "keptOff",
    "lastNonce",
    "lastTask",
    "outcomes",
    "plugins",
    "publicKey",
    "rejections",
    "sidecarVersion",
    "stopped",
    "summary",
    "suspicions",
    "system",
];

/// The patch for [`Request::WriteStatus`](crate::Request::WriteStatus). It names every field, so
/// it is right whatever became of the writes before it.
pub fn status_patch(status: &NodeCapabilityStatus) -> Value {
    json!({"status": with_nulls(status, &SIDECAR_FIELDS)})
}

/// The patch for [`Request::WriteTask`](crate::Request::WriteTask).
pub fn task_patch(task: &SyncTask) -> Value {
    json!({
        "metadata": {"resourceVersion": task.metadata.resource_version},
        "status": with_nulls(&task.status, &["reason", "message", "awaitsDrain", "fetchedBytes"]),
    })
}

fn with_nulls(status: &impl Serialize, fields: &[&str]) -> Value {
    let mut status = json!(status);
    for field in fields {
        status[field] = status[field].take();
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_status_clears_every_field_but_liveness() {
        let schema = schemars::schema_for!(NodeCapabilityStatus);
        let mut fields = schema.get("properties").unwrap().as_object().unwrap().clone();
        fields.remove("liveness").unwrap();
        fields.values_mut().for_each(|value| *value = Value::Null);
        assert_eq!(status_patch(&NodeCapabilityStatus::default()), json!({"status": fields}));
    }
}
