//! What a sidecar keeps on disk, so that its next start can finish what this one began.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_api::{
    NodeName, Operation, PluginName, Reason, Receipt, RevisionName, Statement, SyncTask,
    SyncTaskStatus, TaskName,
};
use refit_protocol::{NodeKey, ReceiptForm};
use serde::{Deserialize, Serialize};

use crate::{
    Answer, Applied, Failure, OnHost,
    answer::{Answers, Conclusion, TaskId},
};

/// How many times one task may be cut short by the sidecar's death.
const MAX_STARTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The last task whose dispatch was verified. Its claim may be stored before `claim` is.
    pub(crate) accepted: Option<TaskId>,
    /// The claimed task, until the node's status names it.
    pub(crate) claim: Option<Claim>,
    /// Which task put each plugin's revision there, since a bulletin revokes by task.
    installs: BTreeMap<PluginName, Install>,
    pub(crate) answers: Answers,
    /// The peers to release once the node is back.
    pub(crate) carriers: BTreeSet<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) task: TaskId,
    operation: Operation,
    plugin: Option<PluginName>,
    before: Option<RevisionName>,
    /// What an install puts on the host.
    pub(crate) goal: Option<RevisionName>,
    /// How many times the work was begun, less those that an orderly stop cut short.
    pub(crate) starts: u32,
    result: Option<Applied>,
    form: ReceiptForm,
    /// The task's status as it was claimed, and then as it is signed.
    status: SyncTaskStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Install {
    task: TaskName,
    revision: RevisionName,
}

impl Record {
    /// Forgets the installs that the host undid just before the sidecar died.
    pub(crate) fn reconcile(&mut self, host: &OnHost) {
        self.installs.retain(|plugin, install| {
            revision_of(Some(plugin), host).is_some_and(|revision| revision == install.revision)
        });
    }

    /// Catches up with a change that the host committed just before the sidecar died.
    pub(crate) fn recover(&mut self, host: &OnHost) {
        if let Some(claim) = &self.claim
            && claim.before != claim.goal
            && claim.has_reached_goal(host)
        {
            self.finish(Ok(Vec::new()));
        }
    }

    pub(crate) fn finish(&mut self, result: Applied) {
        let Some(claim) = &mut self.claim else { return };
        if let Some(plugin) = claim.changes().filter(|_| result.is_ok()) {
            self.installs.remove(plugin);
            if let Some(revision) = claim.goal.clone() {
                let install = Install { task: claim.task.name.clone(), revision };
                self.installs.insert(plugin.clone(), install);
            }
        }
        claim.result = Some(result);
    }

    /// Each plugin that could be reverted, with the task that installed it.
    pub(crate) fn installs(&self) -> impl Iterator<Item = (&PluginName, &TaskName)> {
        self.installs.iter().map(|(plugin, install)| (plugin, &install.task))
    }

    pub(crate) fn forget_install(&mut self, plugin: &PluginName) {
        self.installs.remove(plugin);
    }
}

impl Claim {
    pub(crate) fn new(task: &SyncTask, system_uuid: &str, host: &OnHost) -> Self {
        Self {
            task: task.into(),
            operation: task.spec.operation,
            plugin: task.spec.plugin.clone(),
            before: revision_of(task.spec.plugin.as_ref(), host),
            goal: task.revision().cloned(),
            starts: 0,
            result: None,
            form: ReceiptForm::new(system_uuid, task),
            status: task.status.clone().unwrap_or_default(),
        }
    }

    /// The plugin that it installs or removes.
    pub(crate) fn changes(&self) -> Option<&PluginName> {
        let is_change = matches!(self.operation, Operation::Install | Operation::Remove);
        self.plugin.as_ref().filter(|_| is_change)
    }

    pub(crate) fn has_result(&self) -> bool {
        self.result.is_some()
    }

    pub(crate) fn claimed_at(&self) -> Option<Timestamp> {
        self.status.claimed_at
    }

    /// The final status, once it is signed. Peers may have passed it on, so nothing changes it, not
    /// even a revert.
    pub(crate) fn signed(&self) -> Option<&SyncTaskStatus> {
        self.status.phase.is_final().then_some(&self.status)
    }

    pub(crate) fn sign(&mut self, verdict: Applied, host: &OnHost, at: Timestamp, key: &NodeKey) {
        self.conclusion(verdict.clone(), host).apply_to(&mut self.status);
        (self.result, self.status.finished_at) = (Some(verdict), Some(at));
        key.sign_status(&self.form, &mut self.status);
    }

    pub(crate) fn statement(&self) -> Option<Statement> {
        let status = self.signed()?.clone().into();
        Some(Statement::Receipt { task: self.task.name.clone(), status })
    }

    fn has_reached_goal(&self, host: &OnHost) -> bool {
        revision_of(self.plugin.as_ref(), host) == self.goal
    }

    /// How the task stands now, or `None` while the work should still be done.
    pub(crate) fn verdict(&self, host: &OnHost, is_revoked: bool) -> Option<Applied> {
        let revoked = || {
            let message = "the operator revoked this install, and the node undid it";
            Some(Err(Failure::new(Reason::Revoked, message)))
        };
        match &self.result {
            // Only a revert takes a revision away between a task's success and its signature.
            Some(Ok(_)) if self.goal.is_some() && !self.has_reached_goal(host) => revoked(),
            Some(result) => Some(result.clone()),
            None if is_revoked && self.goal.is_some() => revoked(),
            None if self.starts >= MAX_STARTS => {
                let message = format!(
                    "the sidecar died {MAX_STARTS} times while it made this change, and the host \
                     is as it was; see the sidecar's previous logs and its memory limit"
                );
                Some(Err(Failure::new(Reason::Interrupted, message)))
            }
            None => None,
        }
    }

    pub(crate) fn conclusion(&self, verdict: Applied, host: &OnHost) -> Conclusion {
        let receipt = Receipt {
            before: self.before.clone(),
            after: revision_of(self.plugin.as_ref(), host),
            changes: verdict.clone().unwrap_or_default(),
            ..Receipt::default()
        };
        Conclusion { failure: verdict.err(), receipt }
    }

    /// What the node would have answered, had the task not been ended or deleted first.
    pub(crate) fn unsent_answer(&self, host: &OnHost) -> Option<Answer> {
        let mut status = self.status.clone();
        if self.signed().is_none() {
            self.conclusion(self.verdict(host, false)?, host).apply_to(&mut status);
        }
        let (task, plugin) = (self.task.clone(), self.plugin.clone());
        Some(Answer { task, operation: self.operation, plugin, status })
    }
}

fn revision_of(plugin: Option<&PluginName>, host: &OnHost) -> Option<RevisionName> {
    host.get(plugin?).map(|installed| installed.revision.name.clone())
}
