//! The kinds that are stored, as the planner and the trace see them.

use std::{fmt, rc::Rc};

use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::core::{DynamicObject, ObjectMeta};
use refit_api::{NodeCapability, PluginReleaseStatus, SyncTask};
use refit_planner::{Kind, Object};
use serde_json::{Value, from_value, json};

use super::{
    Api, Change, Table,
    rules::{self, Rule},
};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Release {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Value,
    pub(crate) status: PluginReleaseStatus,
}

pub(crate) trait Stored: Clone + PartialEq + 'static {
    const KIND: Kind;
    const RULES: &[Rule<Self>];

    fn table(api: &mut Api) -> &mut Table<Self>;
    fn row(object: Rc<Self>) -> Row;
    fn metadata(&self) -> &ObjectMeta;
    fn metadata_mut(&mut self) -> &mut ObjectMeta;

    fn version(&self) -> u64 {
        let version = self.metadata().resource_version.as_ref();
        version.and_then(|text| text.parse().ok()).expect("a stored object has a version")
    }
}

macro_rules! stored {
    ($($kind:ident($type:ty) in $table:ident under $rules:expr),+ $(,)?) => {
        #[derive(Clone)]
        pub(crate) enum Row { $($kind(Rc<$type>)),+ }

        impl Row {
            pub(super) fn version(&self) -> u64 {
                match self { $(Self::$kind(object) => object.version()),+ }
            }
        }

        $(impl Stored for $type {
            const KIND: Kind = Kind::$kind;
            const RULES: &[Rule<Self>] = $rules;

            fn table(api: &mut Api) -> &mut Table<Self> {
                &mut api.$table
            }

            fn row(object: Rc<Self>) -> Row {
                Row::$kind(object)
            }

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        })+
    };
}

stored![
    Release(Release) in releases under &[],
    Node(DynamicObject) in nodes under &[],
    NodeCapability(NodeCapability) in records under rules::RECORD,
    Task(SyncTask) in tasks under rules::TASK,
    Revision(ControllerRevision) in revisions under &[],
    Secret(Secret) in secrets under &[],
];

impl Row {
    pub(crate) fn to_object(&self) -> Object {
        match self {
            Self::Release(it) => Object::Release(Box::new(DynamicObject {
                types: None,
                metadata: it.metadata.clone(),
                data: json!({"spec": it.spec, "status": it.status}),
            })),
            Self::Node(it) => Object::Node(from_value(json!(**it)).expect("it is a Node")),
            Self::NodeCapability(it) => Object::NodeCapability(NodeCapability::clone(it).into()),
            Self::Task(it) => Object::Task(SyncTask::clone(it).into()),
            Self::Revision(it) => Object::Revision(ControllerRevision::clone(it).into()),
            Self::Secret(it) => Object::Secret(Secret::clone(it).into()),
        }
    }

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
