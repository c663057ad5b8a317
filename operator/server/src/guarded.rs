//! An object of a kind that nodes write, read so that one node cannot break the watch for all.
//!
//! kube's `DeserializeGuard` does that by way of two copies of each object as a tree, which took a
//! third of a busy operator's time.

use std::borrow::Cow;

use kube::{Resource, ResourceExt, api::ObjectMeta, core::PartialObjectMeta};
use refit_api::{
    Health, NodeCapability, NodeCapabilityStatus, Receipt, SyncTask, SyncTaskStatus, TaskPhase,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Value, from_str, from_value, json, value::RawValue};
use tracing::warn;

#[derive(Clone, Debug)]
pub(crate) enum Guarded<K> {
    Readable(K),
    Unreadable { metadata: Box<ObjectMeta>, cause: String },
}

/// What can be made of an object that does not parse whole.
pub(crate) trait Salvage: DeserializeOwned + Resource {
    fn salvage(json: &str) -> Option<Self>;
}

/// A node that the planner cannot see would hold no slot, whatever the health of its plugins. So
/// it keeps each field and entry of its status that parses, and a plugin that does not is unhealthy.
impl Salvage for NodeCapability {
    fn salvage(json: &str) -> Option<Self> {
        let mut capability: Value = from_str(json).ok()?;
        let created = capability["metadata"]["creationTimestamp"].clone();
        let parses = |field: &str, value: Value| {
            from_value::<NodeCapabilityStatus>(json!({field: value})).is_ok()
        };
        capability.get_mut("status")?.as_object_mut()?.retain(|field, value| {
            let Some(entries) = value.as_array_mut() else { return parses(field, value.clone()) };
            entries.retain_mut(|entry| {
                if entry.is_object() && !parses(field, json!([entry])) {
                    match field.as_str() {
                        "plugins" => {
                            entry["health"] = json!(Health::Unhealthy);
                            (entry["lapse"], entry["drift"]) = (Value::Null, Value::Null);
                        }
                        "outcomes" => entry["finishedAt"] = created.clone(),
                        _ => {}
                    }
                }
                parses(field, json!([entry]))
            });
            true
        });
        from_value(capability).ok()
    }
}

/// A task that the planner cannot see would hold no slot. So a status field that does not parse is
/// replaced by a value that still shows the task as claimed or answered.
impl Salvage for SyncTask {
    fn salvage(json: &str) -> Option<Self> {
        let mut task: Value = from_str(json).ok()?;
        let created = task["metadata"]["creationTimestamp"].clone();
        task.get_mut("status")?.as_object_mut()?.retain(|field, value| {
            let alone = json!({"phase": TaskPhase::Pending, field: value});
            if from_value::<SyncTaskStatus>(alone).is_err() {
                *value = match field.as_str() {
                    "phase" => json!(TaskPhase::Running),
                    "claimedAt" | "finishedAt" => created.clone(),
                    "receipt" => json!(Receipt::default()),
                    _ => return false,
                };
            }
            true
        });
        from_value(task).ok()
    }
}

impl<'de, K: Salvage> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        from_str(json.get()).map(Self::Readable).or_else(|cause| {
            if let Some(object) = K::salvage(json.get()) {
                warn!(name = object.name_any(), %cause, "cannot read an object whole");
                return Ok(Self::Readable(object));
            }
            let object: PartialObjectMeta = from_str(json.get()).map_err(Error::custom)?;
            Ok(Self::Unreadable { metadata: object.metadata.into(), cause: cause.to_string() })
        })
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Guarded<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Readable(object) => object.meta(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Readable(object) => object.meta_mut(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::api::ObjectList;

    use super::*;

    #[test]
    fn one_unreadable_object_spoils_no_list() {
        let task = |operation| {
            let spec = format!(r#"{{"nodeName": "a", "operation": "{operation}"}}"#);
            format!(r#"{{"metadata": {{"name": "{operation}"}}, "spec": {spec}}}"#)
        };
        let list =
            format!(r#"{{"metadata": {{}}, "items": [{}, {}]}}"#, task("Fly"), task("Verify"));
        let list: ObjectList<Guarded<SyncTask>> = from_str(&list).unwrap();
        let [Guarded::Unreadable { metadata, cause }, Guarded::Readable(_)] = &list.items[..]
        else {
            panic!("{list:?}")
        };
        assert!(metadata.name.as_deref() == Some("Fly") && cause.contains("`Fly`"), "{cause}");
    }

    #[test]
    fn a_node_whose_status_is_garbled_still_shows_its_plugins() {
        let late = json!({"at": "9999-12-31T23:59:59Z", "message": "down"});
        let plugin = |name, lapse| json!({"name": name, "version": "1", "revision": "a-1", "health": "Healthy", "lapse": lapse});
        let plugins = [plugin("a", late), plugin("b", Value::Null)];
        let capability = json!({
            "metadata": {},
            "spec": {"systemUUID": "", "epoch": 1, "sequence": 1},
            "status": {"plugins": plugins, "incarnation": -1, "lastNonce": "n"},
        });
        let read = from_str::<Guarded<NodeCapability>>(&capability.to_string()).unwrap();
        let Guarded::Readable(NodeCapability { status: Some(status), .. }) = read else {
            panic!("{read:?}")
        };
        let healths = Vec::from_iter(status.plugins.iter().map(|it| it.health));
        assert_eq!(healths, [Health::Unhealthy, Health::Healthy]);
        assert_eq!(status.last_nonce.as_deref(), Some("n"));
    }

    #[test]
    fn a_task_whose_status_is_garbled_is_still_claimed_or_answered() {
        // The schema takes the second, and jiff does not.
        let (created, late) = ("2027-01-01T00:00:00Z", "9999-12-31T23:59:59Z");
        let read = |status| {
            let spec = json!({"nodeName": "a", "operation": "Verify"});
            let metadata = json!({"creationTimestamp": created});
            let task = json!({"metadata": metadata, "spec": spec, "status": status});
            match from_str::<Guarded<SyncTask>>(&task.to_string()).unwrap() {
                Guarded::Readable(task) => task,
                unreadable => panic!("{unreadable:?}"),
            }
        };
        let claimed = read(json!({"phase": "Flying", "claimedAt": late, "fetchedBytes": -1}));
        assert_eq!(claimed.phase(), TaskPhase::Running);
        assert_eq!(claimed.claimed_at(), created.parse().ok());

        let failed = read(json!({"phase": "Failed", "reason": "Unheard", "receipt": 1}));
        assert_eq!((failed.phase(), failed.reason()), (TaskPhase::Failed, None));
        assert!(failed.receipt().is_some());
    }
}
