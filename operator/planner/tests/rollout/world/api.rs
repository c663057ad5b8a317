//! What the API server does with each of the operator's writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::DynamicObject;
use refit_api::{FINALIZER, NodeCapability, TaskPhase};
use refit_planner::{Action, Kind, Object};
use serde_json::{Value, json};

use super::World;

impl World {
    pub(crate) fn edit_release(&mut self, name: &str, edit: impl FnOnce(&mut DynamicObject)) {
        let release = self.releases.get_mut(name).unwrap();
        edit(release);
        let metadata = &mut release.metadata;
        metadata.resource_version = Some(format!("{}/{}", self.now, self.writes));
        if metadata.deletion_timestamp.is_some() && metadata.finalizers.is_none() {
            self.releases.remove(name);
            self.fleet.remove(Kind::Release, name);
        } else {
            self.fleet.insert(Object::Release(release.clone().into()));
        }
    }

    pub(super) fn carry_out(&mut self, action: Action) {
        self.writes += 1;
        let fleet = &mut self.fleet;
        match action {
            Action::AddFinalizer { release } => {
                self.edit_release(&release, |it| {
                    it.metadata.finalizers = Some(vec![FINALIZER.into()])
                });
            }
            Action::RemoveFinalizer { release, events } => {
                self.edit_release(&release, |it| it.metadata.finalizers = None);
                self.events.extend(events);
            }
            Action::WriteStatus { release, status, events } => {
                self.edit_release(&release, |it| it.data["status"] = json!(status));
                self.events.extend(events);
            }
            Action::StoreRevision { revision, .. } => _ = fleet.insert(Object::Revision(revision)),
            Action::StoreDownloads { secret, .. } => _ = fleet.insert(Object::Secret(secret)),
            Action::DeleteRevision(name) => drop(fleet.revisions.remove(&name).unwrap()),
            Action::DeleteDownloads(name) => drop(fleet.downloads.remove(&name).unwrap()),
            Action::PatchNode { node, patch } => {
                self.change(&node, |host| merge(&mut host.object, patch))
            }
            Action::CreateTask { mut task, secrets } => {
                task.spec.sealed =
                    secrets.map(|(secrets, key)| refit_protocol::seal(&secrets, &key).unwrap());
                task.metadata.uid = Some(self.writes.to_string());
                task.metadata.creation_timestamp = Some(Time(self.now));
                task.status = Some(Default::default());
                assert!(fleet.tasks.insert(task.id(), *task).is_none(), "a task name came again");
            }
            Action::WriteTaskStatus { task, status } => {
                let task = fleet.tasks.get_mut(&task).unwrap();
                assert!(!task.phase().is_final(), "a finished task was changed");
                assert!(task.phase() != TaskPhase::Running || status.phase == TaskPhase::Failed);
                task.status = Some(*status);
            }
            Action::DeleteTask(task) => fleet.remove(Kind::Task, &task),
            Action::CreateNodeCapability { node, mut spec } => {
                spec.system_uuid = self.writes.to_string();
                let mut capability = NodeCapability::new(&node, *spec);
                capability.metadata.uid = Some(self.writes.to_string());
                fleet.node_capabilities.insert(node, capability);
            }
            Action::WriteNodeCapability { node, spec, .. } => {
                fleet.node_capabilities.get_mut(&node).unwrap().spec = *spec
            }
            Action::WriteLiveness { node, liveness } => {
                let capability = fleet.node_capabilities.get_mut(&node).unwrap();
                capability.status.get_or_insert_default().liveness = Some(liveness);
            }
            Action::DeleteNodeCapability(node) => {
                drop(fleet.node_capabilities.remove(&node).unwrap())
            }
        }
    }
}

/// A JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    for (key, value) in fields {
        match target.as_object_mut() {
            Some(object) if value.is_null() => drop(object.remove(&key)),
            None if value.is_null() => *target = json!({}),
            _ => merge(&mut target[key], value),
        }
    }
}
