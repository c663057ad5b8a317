//! What the API server stores: a table for each kind, and the changes to them.

use std::{collections::BTreeMap, rc::Rc};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::core::{DynamicObject, ObjectMeta};
use refit_api::{NodeCapability, PluginReleaseStatus, SyncTask};
use refit_planner::{Key, Kind, Object};
use serde_json::{Value, from_value, json};

use super::rules::{self, Rule};
use crate::scenario::Sabotage;

pub(super) type Table<K> = BTreeMap<String, Rc<K>>;

#[derive(Default)]
pub(crate) struct Api {
    pub(crate) releases: Table<Release>,
    pub(crate) nodes: Table<DynamicObject>,
    pub(crate) records: Table<NodeCapability>,
    pub(crate) tasks: Table<SyncTask>,
    pub(crate) revisions: Table<ControllerRevision>,
    pub(super) secrets: Table<Secret>,
    /// Those that no watch has been given yet.
    pub(crate) changes: Vec<Change>,
    /// The latest resourceVersion, which is also the number of writes so far.
    pub(crate) version: u64,
    pub(crate) now: Timestamp,
    pub(super) sabotage: Option<Sabotage>,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) version: u64,
    pub(crate) old: Option<Row>,
    pub(crate) new: Option<Row>,
}

impl Change {
    /// The object as it was before.
    pub(crate) fn undone(&self) -> Self {
        let version = self.old.as_ref().map_or(0, Row::version);
        Self { version, new: self.old.clone(), ..self.clone() }
    }
}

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
}
