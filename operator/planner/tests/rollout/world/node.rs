//! A model of a sidecar and its host, one write at a time.

use std::time::Duration;

use jiff::Timestamp;
use refit_api::{
    Arch, Capability, Disruption, Health, Lapse, NodeCapabilityStatus, NodeClass, NodeName,
    Outcome, PluginState, Reason, Receipt, SyncTask, System, TaskPhase,
};
use refit_protocol::{NodeKey, verify_dispatch};
use serde_json::{Value, json};

use super::{SECOND, World};

const INSTALL_TIME: Duration = Duration::from_secs(5);
const LIFETIME_OF_A_DYING_VERSION: Duration = Duration::from_secs(20);

/// A version that starts with `broken` fails its install and is undone. One that starts with
/// `dying` installs, and dies 20 s later. A URL with `404` or `tampered` in it does as it says.
pub(crate) struct Host {
    /// Its Node, but for the name and the conditions.
    pub(crate) object: Value,
    pub(crate) key: NodeKey,
    pub(crate) os: &'static str,
    pub(crate) arch: Arch,
    pub(crate) is_ready: bool,
    pub(crate) runs_no_pods: bool,
    /// Whether its sidecar reaches the API server.
    pub(crate) is_connected: bool,
    /// Every install fails for this reason.
    pub(crate) fault: Option<Reason>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            object: json!({"metadata": {}}),
            key: NodeKey::generate(),
            os: "debian",
            arch: Arch::AMD64,
            is_ready: true,
            runs_no_pods: false,
            is_connected: true,
            fault: None,
        }
    }
}

impl World {
    /// Lets each node make its next write. Gives whether any did, and when one next will.
    pub(super) fn step_nodes(&mut self) -> (bool, Option<Timestamp>) {
        let (mut has_written, mut alarms) = (false, Vec::new());
        for name in self
            .names()
            .iter()
            .filter(|name| self.hosts[*name].is_connected)
            .cloned()
            .collect::<Vec<_>>()
        {
            let Some(capability) = self.fleet.node_capabilities.get(&name) else { continue };
            let mut status = capability.status.clone().unwrap_or_default();
            self.register(&name, &mut status);
            self.check_health(&name, &mut status, &mut alarms);
            has_written |= self.work(&name, &mut status, &mut alarms);
            let stored = &mut self.fleet.node_capabilities.get_mut(&name).unwrap().status;
            has_written |= stored.as_ref() != Some(&status);
            *stored = Some(status);
        }
        (has_written, alarms.into_iter().min())
    }

    fn register(&self, name: &NodeName, status: &mut NodeCapabilityStatus) {
        let Host { arch, os, key, .. } = &self.hosts[name];
        let (os_like, os_version, kernel) = (Vec::new(), "12".into(), "6.1.0-18-amd64".into());
        status.system =
            Some(System { arch: *arch, os: os.to_string(), os_like, os_version, kernel });
        status.class = Some(NodeClass::Server);
        status.capabilities = vec![Capability::Root, Capability::Exec, Capability::Systemd];
        status.address = Some(format!("{name}:9092"));
        status.public_key = Some(key.public().to_string());
    }

    fn check_health(
        &self,
        name: &NodeName,
        status: &mut NodeCapabilityStatus,
        alarms: &mut Vec<Timestamp>,
    ) {
        for plugin in &mut status.plugins {
            let outcome = status.outcomes.iter().find(|outcome| outcome.plugin == plugin.name);
            if plugin.version.starts_with("dying") && plugin.lapse.is_none() {
                let at = outcome.unwrap().finished_at + LIFETIME_OF_A_DYING_VERSION;
                if at <= self.now {
                    plugin.health = Health::Unhealthy;
                    plugin.lapse = Some(Lapse::new(at, "exited with 1"));
                } else {
                    alarms.push(at);
                }
            }
            let requests = &self.fleet.node_capabilities[name].spec.health_requests;
            if let Some(request) = requests.iter().find(|request| request.plugin == plugin.name) {
                plugin.confirmed = Some(request.token.clone());
            }
        }
    }

    fn work(
        &mut self,
        name: &NodeName,
        node: &mut NodeCapabilityStatus,
        alarms: &mut Vec<Timestamp>,
    ) -> bool {
        let spec = &self.fleet.node_capabilities[name].spec;
        let Some(dispatch) = spec.inbox.first() else { return false };
        let task =
            self.fleet.tasks.get_mut(&dispatch.task).filter(|task| task.nonce() == dispatch.nonce);
        let Some(task) = task.filter(|task| node.last_nonce.as_deref() != Some(task.nonce()))
        else {
            return false;
        };
        let answer = |task: &mut SyncTask, failure| {
            conclude(task, failure, self.now);
            self.hosts[name].key.sign_receipt(&spec.system_uuid, task);
        };
        let version = task.spec.revision.as_ref().map(|revision| revision.version.clone());
        let fault = self.hosts[name].fault.filter(|_| version.is_some());
        match task.phase() {
            TaskPhase::Pending if dispatch.redelivery || task.changes().is_none() => {
                answer(task, None)
            }
            TaskPhase::Pending => match refusal(task, fault) {
                Some(reason) => answer(task, Some(reason)),
                None if task.spec.disruption != Disruption::None && !dispatch.drained => {
                    return !std::mem::replace(
                        &mut task.status.as_mut().unwrap().awaits_drain,
                        true,
                    );
                }
                None => {
                    assert_eq!(verify_dispatch(dispatch, task, spec), Ok(()));
                    let status = task.status.as_mut().unwrap();
                    (status.phase, status.claimed_at) = (TaskPhase::Running, Some(self.now));
                    self.claims.extend(version.map(|version| (name.clone(), version)));
                }
            },
            TaskPhase::Running => {
                let done_at = task.claimed_at().unwrap()
                    + if version.is_some() { INSTALL_TIME } else { SECOND };
                if done_at > self.now {
                    alarms.push(done_at);
                    return false;
                }
                let is_broken = version.is_some_and(|version| version.starts_with("broken"));
                answer(task, fault.or(is_broken.then_some(Reason::Unhealthy)));
            }
            _ if task.receipt().is_none() => return false,
            _ => {
                (node.last_task, node.last_nonce) = (Some(task.id()), Some(task.nonce().into()));
                if let Some(outcome) = Outcome::of(task).filter(|_| !dispatch.redelivery) {
                    account_for(task, outcome, node);
                }
            }
        }
        true
    }
}

fn refusal(task: &SyncTask, fault: Option<Reason>) -> Option<Reason> {
    let url_has =
        |word| task.spec.mirrors.iter().flat_map(|it| &it.urls).any(|url| url.contains(word));
    (fault.filter(|fault| matches!(fault, Reason::FetchFailed | Reason::Unsupported)))
        .or(url_has("404").then_some(Reason::FetchFailed))
        .or(url_has("tampered").then_some(Reason::DigestMismatch))
}

fn conclude(task: &mut SyncTask, failure: Option<Reason>, now: Timestamp) {
    let status = task.status.as_mut().unwrap();
    status.phase = match failure {
        None => TaskPhase::Succeeded,
        Some(Reason::Unsupported) => TaskPhase::Skipped,
        Some(_) => TaskPhase::Failed,
    };
    status.reason = failure;
    status.message = failure.map(|reason| format!("{reason}: {}", "output ".repeat(600)).into());
    (status.finished_at, status.receipt) = (Some(now), Some(Receipt::default()));
}

fn account_for(task: &SyncTask, outcome: Outcome, node: &mut NodeCapabilityStatus) {
    let plugin = task.changes().unwrap();
    let has_succeeded = outcome.phase == TaskPhase::Succeeded;
    node.outcomes.retain(|it| it.plugin != *plugin);
    node.outcomes.extend(Some(outcome).filter(|_| !has_succeeded || task.revision().is_some()));
    if has_succeeded {
        node.plugins.retain(|it| it.name != *plugin);
        node.plugins.extend(task.spec.revision.as_ref().map(|revision| PluginState {
            name: plugin.clone(),
            version: revision.version.clone(),
            revision: revision.name.clone(),
            variant: task.spec.variant,
            labels: task.spec.labels.clone(),
            drift: None,
            health: Health::Healthy,
            lapse: None,
            confirmed: None,
        }));
    }
}
