//! The stored objects, with the API's rules for a sidecar's writes, and the operator's moves.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use refit_api::{
    Content, Dispatch, NodeCapability, NodeCapabilitySpec, NodeCapabilityStatus, Operation,
    PluginReleaseSpec, Sources, SyncTask, SyncTaskSpec, SyncTaskStatus, TaskName, TaskPhase,
};
use refit_protocol::{OperatorKey, verify_receipt};
use serde_json::json;

use crate::{ApiError, Event};

#[derive(Default)]
pub(super) struct Server {
    pub(super) node: Option<NodeCapability>,
    pub(super) tasks: BTreeMap<TaskName, SyncTask>,
    /// What the watch has yet to deliver.
    pub(super) watch: VecDeque<Event>,
    pub(super) now: Timestamp,
    version: u64,
}

pub(super) fn content(version: &str) -> Content {
    PluginReleaseSpec::parse(&json!({"version": version, "files": [{"path": "/a", "content": ""}]}))
        .unwrap()
        .resolve(&Sources::default())
        .unwrap()
        .content
}

pub(super) fn operator_key(epoch: u64) -> OperatorKey {
    OperatorKey::from_bytes(&[epoch as u8; 32]).unwrap()
}

/// With no version, it is a removal.
pub(super) fn change(plugin: &str, version: Option<&str>) -> SyncTaskSpec {
    let operation = if version.is_some() { Operation::Install } else { Operation::Remove };
    let revision = version.map(|version| content(version).reference(&plugin.into()));
    SyncTaskSpec { revision, ..task_spec(operation, Some(plugin)) }
}

pub(super) fn task_spec(operation: Operation, plugin: Option<&str>) -> SyncTaskSpec {
    SyncTaskSpec::new("node-1".into(), operation, plugin.map(Into::into))
}

impl Server {
    fn next_version(&mut self) -> Option<String> {
        self.version += 1;
        Some(self.version.to_string())
    }

    pub(super) fn status(&self) -> NodeCapabilityStatus {
        self.node.as_ref().and_then(|node| node.status.clone()).unwrap_or_default()
    }

    pub(super) fn task(&self, name: &str) -> SyncTaskStatus {
        self.tasks[name].status.clone().unwrap()
    }

    pub(super) fn create_node(&mut self) {
        let spec =
            NodeCapabilitySpec { system_uuid: "uuid-1".into(), ..NodeCapabilitySpec::default() };
        let mut node = NodeCapability::new("node-1", spec);
        node.metadata.uid = self.next_version();
        self.node = Some(node);
        self.fail_over();
    }

    /// Each leader has a key of its own, as if every failover were a rotation.
    pub(super) fn fail_over(&mut self) {
        self.edit_node(|node| {
            node.spec.epoch += 1;
            node.spec.operator_keys = vec![operator_key(node.spec.epoch).public().to_string()];
        });
    }

    pub(super) fn delete_node(&mut self) {
        self.node = None;
        self.notify();
    }

    pub(super) fn notify(&mut self) {
        self.watch.push_back(Event::Node(self.node.clone().map(Box::new)));
    }

    pub(super) fn edit_node(&mut self, change: impl FnOnce(&mut NodeCapability)) {
        let version = self.next_version();
        let node = self.node.as_mut().unwrap();
        node.metadata.resource_version = version;
        change(node);
        self.notify();
    }

    pub(super) fn edit_status(&mut self, change: impl FnOnce(&mut NodeCapabilityStatus)) {
        self.edit_node(|node| change(node.status.get_or_insert_default()));
    }

    pub(super) fn edit_task(&mut self, name: &str, change: impl FnOnce(&mut SyncTaskStatus)) {
        let version = self.next_version();
        let task = self.tasks.get_mut(name).unwrap();
        task.metadata.resource_version = version;
        change(task.status.get_or_insert_default());
    }

    pub(super) fn set_phase(&mut self, name: &str, phase: TaskPhase) {
        self.edit_task(name, |status| status.phase = phase);
    }

    /// Creates a task and puts it in the inbox. With no version, it is a removal.
    pub(super) fn dispatch(&mut self, name: &str, plugin: &str, version: Option<&str>) {
        self.submit(name, change(plugin, version));
    }

    pub(super) fn submit(&mut self, name: &str, spec: SyncTaskSpec) {
        self.create(name, spec);
        self.put_in_inbox(name);
    }

    pub(super) fn create(&mut self, name: &str, spec: SyncTaskSpec) {
        let mut task = SyncTask::new(name, spec);
        let metadata =
            json!({"name": name, "uid": self.next_version(), "creationTimestamp": self.now});
        task.metadata = serde_json::from_value(metadata).unwrap();
        self.tasks.insert(name.into(), task);
        self.set_phase(name, TaskPhase::Pending);
    }

    /// Deletes a task, and makes it again.
    pub(super) fn recreate(&mut self, name: &str) {
        self.create(name, self.tasks[name].spec.clone());
    }

    pub(super) fn put_in_inbox(&mut self, name: &str) {
        self.put_in_inbox_with(name, |_| ());
    }

    /// The change is made before the signature.
    pub(super) fn put_in_inbox_with(&mut self, name: &str, change: impl FnOnce(&mut Dispatch)) {
        let spec = &self.node.as_ref().unwrap().spec;
        let mut dispatch = Dispatch::new(&self.tasks[name], spec.epoch, self.now);
        change(&mut dispatch);
        let dispatch = operator_key(spec.epoch).sign_dispatch(&spec.system_uuid, dispatch);
        self.edit_node(|node| node.spec.inbox = vec![dispatch]);
    }

    /// Dispatches the task with a key that the node does not trust.
    pub(super) fn forge(&mut self, name: &str) {
        let dispatch = Dispatch::new(&self.tasks[name], self.epoch(), self.now);
        let dispatch = operator_key(0).sign_dispatch("uuid-1", dispatch);
        self.edit_node(|node| node.spec.inbox = vec![dispatch]);
    }

    pub(super) fn epoch(&self) -> u64 {
        self.node.as_ref().map_or(0, |node| node.spec.epoch)
    }

    pub(super) fn inbox(&self) -> Vec<Dispatch> {
        self.node.as_ref().unwrap().spec.inbox.clone()
    }

    pub(super) fn wake(&mut self, name: &str) {
        self.edit_task(name, |status| {
            (status.phase, status.wakes) = (TaskPhase::Pending, status.wakes + 1);
        });
        self.put_in_inbox(name);
    }

    pub(super) fn read_task(&self, name: &str) -> Result<Box<SyncTask>, ApiError> {
        self.tasks.get(name).cloned().map(Box::new).ok_or(ApiError::NotFound)
    }

    /// Panics where the API's validation would refuse, or the operator be misled.
    pub(super) fn write_task(
        &mut self,
        task: &SyncTask,
        signer: &str,
    ) -> Result<Box<SyncTask>, ApiError> {
        let name = task.id();
        let stored = self.read_task(&name)?;
        if stored.metadata.resource_version != task.metadata.resource_version {
            return Err(ApiError::Conflict);
        }
        let status = task.status.clone().unwrap();
        let is_duplicate = task.receipt().is_some_and(|receipt| receipt.duplicate);
        match stored.phase() {
            TaskPhase::Pending if is_duplicate || task.spec.operation == Operation::Inventory => {}
            TaskPhase::Pending => assert_ne!(status.phase, TaskPhase::Succeeded),
            TaskPhase::Running => assert_ne!(status.phase, TaskPhase::Pending),
            phase => panic!("{name} was written while {phase}"),
        }
        let is_claimed = [stored.phase(), status.phase].contains(&TaskPhase::Running);
        assert_eq!(status.claimed_at.is_some(), is_claimed);
        assert_eq!(status.receipt.is_some(), status.phase.is_final());
        assert_eq!(status.finished_at.is_some(), status.phase.is_final());
        if let Some(mut node) = self.node.clone().filter(|_| status.phase.is_final()) {
            node.status.get_or_insert_default().public_key = Some(signer.into());
            assert_eq!(verify_receipt(task, &node), Ok(()));
        }
        self.edit_task(&name, |stored| *stored = status);
        self.read_task(&name)
    }

    pub(super) fn write_status(
        &mut self,
        status: NodeCapabilityStatus,
    ) -> Result<Box<NodeCapability>, ApiError> {
        self.node.as_ref().ok_or(ApiError::NotFound)?;
        assert_eq!(status.liveness, None);
        assert!(status.forwarded.len() <= refit_api::MAX_FORWARDED);
        self.edit_status(|stored| {
            *stored = NodeCapabilityStatus { liveness: stored.liveness, ..status };
        });
        Ok(self.node.clone().unwrap().into())
    }
}
