//! The sidecar's part of its node's status.

use refit_api::{
    BadHolder, Digest, Forwarded, Health, HealthRequest, Liveness, MAX_PLUGINS, MAX_REJECTIONS,
    Message, NodeCapability, NodeCapabilityStatus, NodeClass, Operation, Outcome, PluginName,
    PluginState, Rejection, Suspicion, TaskPhase,
};

use crate::{Identity, answer::TaskId};

/// The stored status that a new report starts from. If it was written under another key, the node
/// has been re-imaged or replaced, so what it says of the host is left out.
pub(crate) fn inherited_status(node: &NodeCapability, identity: &Identity) -> NodeCapabilityStatus {
    let stored = node.status.clone().unwrap_or_default();
    if stored.public_key == Some(identity.key.public().to_string()) {
        return stored;
    }
    NodeCapabilityStatus { plugins: Vec::new(), outcomes: Vec::new(), inventory: None, ..stored }
}

/// What the sidecar has to say to one NodeCapability. A recreated object gets a new report.
#[derive(Debug)]
pub(crate) struct Report {
    uid: Option<String>,
    class: Option<NodeClass>,
    health_requests: Vec<HealthRequest>,
    liveness: Option<Liveness>,
    /// Oldest first.
    outcomes: Vec<Outcome>,
    last_task: Option<TaskId>,
    /// Oldest first.
    rejections: Vec<Rejection>,
    /// Oldest first.
    bad_holders: Vec<BadHolder>,
}

impl Report {
    pub(crate) fn new(node: &NodeCapability, stored: NodeCapabilityStatus) -> Self {
        let last_task = stored.last_task.zip(stored.last_nonce);
        Self {
            uid: node.metadata.uid.clone(),
            class: None,
            health_requests: Vec::new(),
            liveness: stored.liveness,
            outcomes: stored.outcomes,
            last_task: last_task.map(|(name, nonce)| TaskId { name, nonce }),
            rejections: stored.rejections,
            bad_holders: stored.bad_holders,
        }
    }

    pub(crate) fn is_for(&self, node: &NodeCapability) -> bool {
        self.uid == node.metadata.uid
    }

    /// Says whether the operator has just marked this `incarnation` as not online, which the node
    /// must refute. An unchanged verdict is not refuted again: its cause is one that the sidecar
    /// cannot answer, such as an unready Node.
    pub(crate) fn observe(&mut self, node: &NodeCapability, incarnation: u64) -> bool {
        self.class = node.spec.class;
        self.health_requests.clone_from(&node.spec.health_requests);
        let Some(status) = &node.status else { return false };
        std::mem::replace(&mut self.liveness, status.liveness) != status.liveness
            && status.liveness.is_some_and(|liveness| liveness != Liveness::Online)
            && status.incarnation >= incarnation
    }

    pub(crate) fn health_requests(&self) -> &[HealthRequest] {
        &self.health_requests
    }

    /// Records a finished task and its outcome, and says whether either is new.
    pub(crate) fn record_task(&mut self, task: &TaskId, outcome: Option<&Outcome>) -> bool {
        let was_named = self.last_task.replace(task.clone()).as_ref() == Some(task);
        let Some(outcome) = outcome else { return !was_named };
        if self.outcomes.contains(outcome) {
            return !was_named;
        }
        self.outcomes.retain(|earlier| earlier.plugin != outcome.plugin);
        if (outcome.operation, outcome.phase) != (Operation::Remove, TaskPhase::Succeeded) {
            self.outcomes.push(outcome.clone());
        }
        self.outcomes.drain(..self.outcomes.len().saturating_sub(MAX_PLUGINS));
        true
    }

    /// Records each rejection once, since a dispatch that stays in the inbox is rejected again
    /// after each restart.
    pub(crate) fn reject(&mut self, new: Rejection) {
        if !self.rejections.iter().any(|it| it.task == new.task && it.flaw == new.flaw) {
            self.rejections.push(new);
            self.rejections.drain(..self.rejections.len().saturating_sub(MAX_REJECTIONS));
        }
    }

    pub(crate) fn record_bad_holder(&mut self, new: BadHolder) {
        if !self.bad_holders.iter().any(|it| it.node == new.node && it.digest == new.digest) {
            self.bad_holders.push(new);
            self.bad_holders.drain(..self.bad_holders.len().saturating_sub(MAX_REJECTIONS));
        }
    }

    pub(crate) fn status(
        &self,
        identity: &Identity,
        plugins: Vec<PluginState>,
        inventory: Option<Digest>,
        forwarded: Vec<Forwarded>,
        presence: &Presence,
    ) -> NodeCapabilityStatus {
        let (last_task, last_nonce) = self.last_task.clone().map(|it| (it.name, it.nonce)).unzip();
        NodeCapabilityStatus {
            liveness: None,
            class: self.class.or(Some(identity.class)),
            system: Some(identity.system.clone()),
            sidecar_version: Some(env!("CARGO_PKG_VERSION").into()),
            capabilities: identity.capabilities.clone(),
            summary: summary(&plugins),
            plugins,
            outcomes: self.outcomes.clone(),
            last_task,
            last_nonce,
            inventory,
            rejections: self.rejections.clone(),
            bad_holders: self.bad_holders.clone(),
            public_key: Some(identity.key.public().to_string()),
            address: Some(identity.address.clone()),
            incarnation: presence.incarnation,
            stopped: presence.is_stopping && !presence.is_rebooting,
            kept_off: presence.kept_off.clone(),
            forwarded,
            suspicions: presence.suspicions.clone(),
        }
    }
}

/// The facts from which the operator decides whether the node can be given work.
#[derive(Debug, Default)]
pub(crate) struct Presence {
    /// Zero until the node's object is first seen.
    pub(crate) incarnation: u64,
    pub(crate) is_stopping: bool,
    /// A reboot is part of a task, so neither the sidecar's stop nor its services' is reported.
    pub(crate) is_rebooting: bool,
    pub(crate) kept_off: Vec<PluginName>,
    pub(crate) suspicions: Vec<Suspicion>,
}

fn summary(plugins: &[PluginState]) -> Option<Message> {
    let word = |PluginState { name, version, health, .. }: &PluginState| match health {
        Health::Healthy => format!("{name}={version}"),
        Health::Unhealthy | Health::Unknown => format!("{name}={version}({health})"),
    };
    (!plugins.is_empty()).then(|| plugins.iter().map(word).collect::<Vec<_>>().join(" ").into())
}
