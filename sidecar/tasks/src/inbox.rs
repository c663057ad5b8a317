//! What the operator asks of this node: which tasks are dispatched, and which are revoked.

use refit_api::{Dispatch, NodeCapabilitySpec, TaskName};
use refit_protocol::{Notice, Verified};

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// `None` while the node has no NodeCapability, or none has been seen yet.
    spec: Option<NodeCapabilitySpec>,
    /// The dispatches that have been looked at. An entry that changes in any way counts as new.
    taken: Vec<Dispatch>,
    bulletin: Option<Verified<Notice>>,
}

impl Inbox {
    pub(crate) fn observe(&mut self, spec: &NodeCapabilitySpec) {
        self.taken.retain(|dispatch| spec.inbox.contains(dispatch));
        self.spec = Some(spec.clone());
    }

    pub(crate) fn clear(&mut self) {
        self.taken.clear();
        self.spec = None;
    }

    pub(crate) fn spec(&self) -> Option<&NodeCapabilitySpec> {
        self.spec.as_ref()
    }

    pub(crate) fn set_bulletin(&mut self, bulletin: Option<Verified<Notice>>) {
        self.bulletin = bulletin;
    }

    fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.spec.iter().flat_map(|spec| &spec.inbox)
    }

    /// The next dispatch that has not been looked at. That includes a former leader's, since its
    /// task may be claimed already, and no later leader dispatches a claimed task again.
    pub(crate) fn take_new(&mut self) -> Option<Dispatch> {
        let dispatch = self.dispatches().find(|entry| !self.taken.contains(entry))?.clone();
        self.taken.push(dispatch.clone());
        Some(dispatch)
    }

    pub(crate) fn names(&self, task: &TaskName) -> bool {
        self.dispatches().any(|entry| entry.task == *task)
    }

    /// The latest leader's entry for this dispatch, if it has one. The entry may have a newer epoch
    /// or say that the node is drained, and neither should restart a download.
    pub(crate) fn current(&self, dispatch: &Dispatch) -> Option<&Dispatch> {
        let announced = self.bulletin.as_ref().map_or(0, |notice| notice.epoch());
        let latest = self.spec.as_ref()?.epoch.max(announced);
        self.dispatches().filter(|entry| entry.epoch >= latest).find(|entry| {
            (&entry.task, &entry.nonce, entry.wakes)
                == (&dispatch.task, &dispatch.nonce, dispatch.wakes)
        })
    }

    pub(crate) fn revokes(&self, task: &TaskName) -> bool {
        self.bulletin.as_ref().is_some_and(|notice| notice.revokes(task))
    }
}
