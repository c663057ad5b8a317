//! What a node has answered to a task, and its memory of recent answers.

use std::collections::VecDeque;

use refit_api::{Operation, PluginName, Receipt, SyncTask, SyncTaskStatus, TaskName, TaskPhase};
use serde::{Deserialize, Serialize};

use crate::Failure;

pub(crate) const MAX_ANSWERS: usize = 64;

/// One SyncTask object. A task that is deleted and made again has a new nonce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TaskId {
    pub(crate) name: TaskName,
    pub(crate) nonce: String,
}

impl From<&SyncTask> for TaskId {
    fn from(task: &SyncTask) -> Self {
        Self { name: task.id(), nonce: task.nonce().into() }
    }
}

/// A task's result as the node remembers it. It leaves out any inventory, and the rest of the
/// task's spec, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub(crate) task: TaskId,
    pub operation: Operation,
    pub plugin: Option<PluginName>,
    pub status: SyncTaskStatus,
}

impl From<&SyncTask> for Answer {
    fn from(task: &SyncTask) -> Self {
        let mut status = task.status.clone().unwrap_or_default();
        if let Some(receipt) = &mut status.receipt {
            receipt.inventory = None;
        }
        let (operation, plugin) = (task.spec.operation, task.spec.plugin.clone());
        Self { task: task.into(), operation, plugin, status }
    }
}

impl Answer {
    pub fn is_duplicate(&self) -> bool {
        self.status.receipt.as_ref().is_some_and(|receipt| receipt.duplicate)
    }
}

/// A task's end, before it is dated and signed.
pub(crate) struct Conclusion {
    pub(crate) failure: Option<Failure>,
    pub(crate) receipt: Receipt,
}

impl Conclusion {
    pub(crate) fn apply_to(self, status: &mut SyncTaskStatus) {
        (status.reason, status.message) = self.failure.map(|it| (it.reason, it.message)).unzip();
        status.phase = match status.reason {
            None => TaskPhase::Succeeded,
            Some(reason) if reason.skips() => TaskPhase::Skipped,
            Some(_) => TaskPhase::Failed,
        };
        status.awaits_drain = false;
        status.receipt = Some(self.receipt);
    }
}

impl From<&Answer> for Conclusion {
    fn from(Answer { status, .. }: &Answer) -> Self {
        let failure = status.reason.zip(status.message.clone());
        Self {
            failure: failure.map(|(reason, message)| Failure { reason, message }),
            receipt: status.receipt.clone().unwrap_or_default(),
        }
    }
}

/// The first answer to each of the latest tasks, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answers(VecDeque<Answer>);

impl Answers {
    pub(crate) fn remember(&mut self, answer: Answer) {
        if !answer.is_duplicate() && self.0.iter().all(|it| it.task != answer.task) {
            self.0.push_back(answer);
            self.0.drain(..self.0.len().saturating_sub(MAX_ANSWERS));
        }
    }

    /// The earlier answer to this task. The operation and plugin must match too, or a user's Verify
    /// task with the same name could answer for a later install.
    pub(crate) fn first_for(&self, task: &SyncTask) -> Option<&Answer> {
        let (name, spec) = (task.id(), &task.spec);
        (self.0.iter()).find(|it| {
            it.task.name == name && it.operation == spec.operation && it.plugin == spec.plugin
        })
    }

    /// Whether this task was answered, and a later one since. Only the latest task stays in the
    /// inbox, so a dispatch of an earlier one is a replay.
    pub(crate) fn has_moved_past(&self, task: &TaskId) -> bool {
        self.0.iter().rev().skip(1).any(|it| it.task == *task)
    }
}
