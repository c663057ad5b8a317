//! Tells bad news, which can make a planned dispatch wrong, from the normal progress of a rollout.

use kube::ResourceExt;
use refit_api::{Health, NodeCapability, TaskPhase};

use super::{Fleet, Node, Object, Report};

impl Fleet {
    /// Whether what is left of a plan should be dropped for this version of an object.
    pub(crate) fn is_alarming(&self, object: &Object) -> bool {
        match object {
            Object::Task(task) => task.phase() == TaskPhase::Failed,
            Object::NodeCapability(new) => (self.node_capabilities.get(&*new.name_any()))
                .is_some_and(|old| bad_news(old) != bad_news(new)),
            Object::Node(new) => self.nodes.get(&*new.name_any()).is_some_and(|old| {
                let new = Node::from((**new).clone());
                let is_our_doing = old.owned_labels != new.owned_labels;
                old.ready != new.ready || old.labels != new.labels && !is_our_doing
            }),
            // The rest of a release is the operator's own status.
            Object::Release(new) => self.releases.get(&*new.name_any()).is_none_or(|old| {
                let (old, new) = (&old.metadata, &new.metadata);
                (old.generation, &old.annotations) != (new.generation, &new.annotations)
            }),
            Object::Secret(_) | Object::ConfigMap(_) => true,
            Object::Revision(_) => false,
        }
    }
}

impl Report {
    /// Whether what is left of a plan should be dropped for it.
    pub fn is_alarming(&self) -> bool {
        matches!(self, Self::Reading { .. })
    }
}

/// All that a node's status can say against a revision, its peers or itself.
fn bad_news(capability: &NodeCapability) -> Option<impl PartialEq> {
    let status = capability.status.as_ref()?;
    let unhealthy =
        status.plugins.iter().filter(|it| it.health == Health::Unhealthy || it.lapse.is_some());
    let failed = status.outcomes.iter().filter(|it| it.phase == TaskPhase::Failed);
    let (unhealthy, failed) = (Vec::from_iter(unhealthy), Vec::from_iter(failed));
    Some((status.stopped, &status.suspicions, &status.forwarded, unhealthy, failed))
}
