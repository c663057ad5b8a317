//! One task, from its dispatch until its end is stored.
//!
//! The stored task decides each step. Every write to it has a precondition, and any doubt about a
//! write is settled by reading again, so a conflict, a lost reply and a restart are all one case.

mod ending;
mod state;
mod steps;
mod trust;
mod work;

use std::time::Duration;

use refit_api::{Dispatch, Flaw, Operation, SyncTask, TaskPhase};

use self::state::{Call, Commitment, Stored, Work};
pub(crate) use self::{
    ending::{End, FinishedTask},
    state::{Context, Run},
};
use crate::{
    ApiError, Milestone, Now, Request, answer::TaskId, inbox::Inbox, record::Claim, retry::Retry,
};

impl Run {
    pub(crate) fn new(dispatch: Dispatch, retry: Retry, now: Now) -> Self {
        let id = TaskId { name: dispatch.task.clone(), nonce: dispatch.nonce.clone() };
        Self { dispatch: Some(dispatch), ..Self::of(id, retry, now) }
    }

    pub(crate) fn resume(claim: &Claim, retry: Retry, now: Now) -> Self {
        let is_open_change = claim.changes().is_some() && !claim.has_result();
        let work = if is_open_change { Work::CutShort } else { Work::Unstarted };
        Self { commitment: Commitment::Claimed, work, ..Self::of(claim.task.clone(), retry, now) }
    }

    fn of(id: TaskId, retry: Retry, now: Now) -> Self {
        Self {
            id,
            dispatch: None,
            is_verified: false,
            commitment: Commitment::None,
            began: now.uptime,
            stored: Stored::Unknown,
            work: Work::Unstarted,
            call: None,
            is_announced: false,
            has_conflicted: false,
            retry,
        }
    }

    pub(crate) fn deadlines(&self) -> [Option<Duration>; 2] {
        [self.retry.deadline(), self.work.deadline()]
    }

    pub(crate) fn on_task(&mut self, answer: Result<Box<SyncTask>, ApiError>, now: Now) {
        if self.call.take() == Some(Call::Write) && answer.is_ok() {
            self.retry.reset();
            self.has_conflicted = false;
        }
        self.stored = match answer {
            Ok(task) => {
                // The operator wrote first, so the precondition of what was sent can never hold.
                if task.phase() == TaskPhase::Pending
                    && matches!(&self.commitment, Commitment::Sent(at) if *at != task.metadata.resource_version)
                {
                    self.commitment = Commitment::None;
                }
                Stored::Task(task)
            }
            Err(ApiError::NotFound) => Stored::Gone,
            // One conflict is an ordinary race. More may be a webhook that refuses every write.
            Err(ApiError::Conflict) if !self.has_conflicted => {
                self.has_conflicted = true;
                Stored::Unknown
            }
            Err(_) => {
                self.retry.back_off(now.uptime);
                Stored::Unknown
            }
        };
    }

    /// Takes the next step, if one can be taken now.
    pub(crate) fn advance(&mut self, cx: &mut Context) -> Option<End> {
        if self.commitment == Commitment::Claimed {
            self.announce_claim(cx);
        }
        if self.wait_for_host(cx) {
            return None;
        }
        self.sign_result(cx);
        if self.call.is_some() {
            return None;
        }
        if self.is_withdrawn(cx.inbox) {
            return self.leave("the latest leader does not dispatch it", cx);
        }
        if self.commitment == Commitment::None && cx.record.answers.has_moved_past(&self.id) {
            return self.reject(Flaw::BadNonce, cx);
        }
        if !self.retry.is_due(cx.now.uptime) {
            return None;
        }
        let is_claimed = self.commitment == Commitment::Claimed;
        let task = match &self.stored {
            Stored::Unknown => {
                self.call(Call::Read, Request::ReadTask(self.id.name.clone()), cx);
                return None;
            }
            Stored::Task(task) if !is_claimed || task.nonce() == self.id.nonce => task.clone(),
            _ if is_claimed => return self.finish(None, cx),
            _ => return self.leave("it does not exist", cx),
        };
        // Nothing can be signed or verified without the node's system UUID.
        let node = cx.inbox.spec()?;
        if !is_claimed && let Some(end) = self.end_if_untrusted(&task, node, cx) {
            return Some(end);
        }
        let holds_slot = task.claimed_at().is_some() || task.receipt().is_some();
        match task.phase() {
            TaskPhase::Running if is_claimed => self.advance_running(task, node, cx),
            _ if is_claimed => return self.finish(Some(&task), cx),
            phase @ (TaskPhase::Pending | TaskPhase::Running) => {
                match self.duplicate_answer(&task, cx) {
                    Some(conclusion) => self.conclude(task, conclusion, cx),
                    None if phase == TaskPhase::Pending => self.advance_pending(task, node, cx),
                    None if task.spec.operation == Operation::Inventory => {
                        self.advance_pending(task, node, cx)
                    }
                    None => self.advance_running(task, node, cx),
                }
            }
            _ if holds_slot => return self.finish(Some(&task), cx),
            _ => return self.leave("the operator withdrew it", cx),
        }
        None
    }

    fn is_withdrawn(&self, inbox: &Inbox) -> bool {
        let dispatch = self.dispatch.as_ref().filter(|_| self.commitment == Commitment::None);
        dispatch.is_some_and(|dispatch| match &self.stored {
            Stored::Task(it) => {
                it.phase() == TaskPhase::Pending && inbox.current(dispatch).is_none()
            }
            Stored::Unknown | Stored::Gone => !inbox.names(&self.id.name),
        })
    }

    /// Announces the claim once for each start of the sidecar, even with no API server, since peers
    /// watch a node closely only while it says that it has a task.
    fn announce_claim(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.is_announced, true) {
            cx.requests.push(Request::Announce(Milestone::Claimed(self.id.name.clone())));
        }
    }
}
