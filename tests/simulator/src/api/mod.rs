//! A model of the API server: versions, preconditions, finalizers and a log of changes.

mod actions;
mod rules;
mod tables;
mod trace;

use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use refit_api::{NodeCapability, NodeCapabilityStatus, SyncTask, TaskPhase};
use refit_planner::Key;
use refit_tasks::ApiError;

use self::tables::{Stored, Table};
pub(crate) use self::{
    actions::Seen,
    rules::EPOCH_FENCE,
    tables::{Api, Change, Release, Row},
};
use crate::scenario::Sabotage;

impl Api {
    pub(crate) fn new(sabotage: Option<Sabotage>) -> Self {
        Self { sabotage, ..Self::default() }
    }

    /// A consistent list of everything.
    pub(crate) fn list(&self) -> Vec<Change> {
        fn all<K: Stored>(table: &Table<K>) -> Vec<Change> {
            table.iter().map(|(name, object)| unchanged(name, object)).collect()
        }
        let Self { releases, nodes, records, tasks, revisions, secrets, .. } = self;
        [all(releases), all(nodes), all(records), all(tasks), all(revisions), all(secrets)].concat()
    }

    pub(crate) fn create<K: Stored>(
        &mut self,
        name: &str,
        mut object: K,
    ) -> Result<Change, ApiError> {
        if K::table(self).contains_key(name) {
            return Err(ApiError::Conflict);
        }
        let metadata = object.metadata_mut();
        metadata.name = Some(name.into());
        metadata.uid = Some(format!("uid-{}", self.version));
        metadata.creation_timestamp = Timestamp::from_second(self.now.as_second()).ok().map(Time);
        Ok(self.store(name, Some(object)))
    }

    pub(crate) fn update<K: Stored>(
        &mut self,
        name: &str,
        precondition: Option<u64>,
        edit: impl FnOnce(&mut K),
    ) -> Result<Change, ApiError> {
        let old = self.get::<K>(name, precondition)?;
        let mut new = K::clone(&old);
        edit(&mut new);
        if new == *old {
            return Ok(unchanged(name, &old));
        }
        let ignored = (self.sabotage == Some(Sabotage::IgnoredEpochs)).then_some(EPOCH_FENCE);
        let mut rules = K::RULES.iter().filter(|rule| Some(rule.message) != ignored);
        if let Some(rule) = rules.find(|rule| !(rule.holds)(&old, &new)) {
            return Err(ApiError::Refused(rule.message.into()));
        }
        let metadata = new.metadata();
        let is_let_go = metadata.deletion_timestamp.is_some() && metadata.finalizers.is_none();
        Ok(self.store(name, (!is_let_go).then_some(new)))
    }

    pub(crate) fn delete<K: Stored>(
        &mut self,
        name: &str,
        precondition: Option<u64>,
    ) -> Result<Change, ApiError> {
        let now = Time(self.now);
        self.update(name, precondition, |object: &mut K| {
            object.metadata_mut().deletion_timestamp.get_or_insert(now);
        })
    }

    pub(crate) fn get<K: Stored>(
        &mut self,
        name: &str,
        precondition: Option<u64>,
    ) -> Result<Rc<K>, ApiError> {
        let object = K::table(self).get(name).ok_or(ApiError::NotFound)?;
        match precondition {
            Some(version) if version != object.version() => Err(ApiError::Conflict),
            _ => Ok(object.clone()),
        }
    }

    fn store<K: Stored>(&mut self, name: &str, new: Option<K>) -> Change {
        self.version += 1;
        let version = self.version;
        let new = new.map(|mut object| {
            object.metadata_mut().resource_version = Some(version.to_string());
            Rc::new(object)
        });
        let old = match new.clone() {
            Some(object) => K::table(self).insert(name.into(), object),
            None => K::table(self).remove(name),
        };
        let (old, new) = (old.map(K::row), new.map(K::row));
        let change = Change { key: Key(K::KIND, name.into()), version, old, new };
        self.changes.push(change.clone());
        change
    }

    /// A sidecar's write to its task.
    pub(crate) fn write_task(&mut self, task: SyncTask) -> Result<Rc<SyncTask>, ApiError> {
        let name = task.id();
        if self.sabotage == Some(Sabotage::UnconditionalClaims)
            && task.phase() == TaskPhase::Running
            && self.get::<SyncTask>(&name, None)?.claimed_at().is_none()
        {
            self.store(&name, Some(task));
        } else {
            self.update(&name, Some(task.version()), |it: &mut SyncTask| it.status = task.status)?;
        }
        self.get(&name, None)
    }

    /// A sidecar's write to its node's status, which has no precondition.
    pub(crate) fn write_status(
        &mut self,
        node: &str,
        status: NodeCapabilityStatus,
    ) -> Result<Rc<NodeCapability>, ApiError> {
        self.update(node, None, |record: &mut NodeCapability| {
            let liveness = record.status.as_ref().and_then(|stored| stored.liveness);
            record.status = Some(NodeCapabilityStatus { liveness, ..status });
        })?;
        self.get(node, None)
    }
}

fn unchanged<K: Stored>(name: &str, object: &Rc<K>) -> Change {
    let row = Some(K::row(object.clone()));
    Change { key: Key(K::KIND, name.into()), version: object.version(), old: row.clone(), new: row }
}
