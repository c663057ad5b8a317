//! The ways in which a run ends, and what the rest of the agent learns from each.

use refit_api::{Digest, Flaw, Operation, Outcome, Rejection, SyncTask};

use super::{Commitment, Context, Run};
use crate::{Answer, Milestone, Request, answer::TaskId};

pub(crate) enum End {
    /// The host is untouched and the task holds no slot, so there is nothing to say.
    Dropped,
    Rejected(Rejection),
    Finished(Box<FinishedTask>),
}

/// A task that the node's status must name.
pub(crate) struct FinishedTask {
    pub(crate) task: TaskId,
    /// Set only for an install or removal that this node has answered for the first time.
    pub(crate) outcome: Option<Outcome>,
    /// What to answer if the task comes again.
    pub(crate) answer: Option<Answer>,
    /// The hash of the inventory that the task has just collected.
    pub(crate) inventory: Option<Digest>,
}

impl Run {
    pub(super) fn leave(&self, why: &'static str, cx: &mut Context) -> Option<End> {
        self.end(Some(Milestone::Dropped { task: self.id.name.clone(), why }), cx);
        Some(End::Dropped)
    }

    pub(super) fn reject(&self, flaw: Flaw, cx: &mut Context) -> Option<End> {
        let task = self.id.name.clone();
        self.end(Some(Milestone::Rejected { task: task.clone(), flaw }), cx);
        Some(End::Rejected(Rejection { task, flaw, at: cx.now.api }))
    }

    /// `stored` is the final task, unless it is gone.
    pub(super) fn finish(&self, stored: Option<&SyncTask>, cx: &mut Context) -> Option<End> {
        let own = stored.filter(|task| is_own_receipt(task, cx));
        let sent = own.map(Answer::from);
        // A task that had already ended when it was read is not announced again.
        let is_news = self.commitment != Commitment::None;
        let took = cx.now.uptime.saturating_sub(self.began);
        let (task, answer) = (self.id.name.clone(), sent.clone().map(Box::new));
        self.end(is_news.then_some(Milestone::Ended { task, answer, took }), cx);

        let is_duplicate = sent.as_ref().is_some_and(Answer::is_duplicate);
        // The operator's own Inventory tasks are not remembered: they are so frequent that they
        // would push out every other answer.
        let is_routine = stored
            .is_some_and(|it| it.spec.operation == Operation::Inventory && it.spec.sequence > 0);
        let unsent = || cx.record.claim.as_ref()?.unsent_answer(cx.host);
        let inventory = own.and_then(|task| task.receipt()?.inventory.as_ref());
        Some(End::Finished(Box::new(FinishedTask {
            task: self.id.clone(),
            outcome: own.filter(|_| !is_duplicate).and_then(Outcome::of),
            answer: sent.or_else(unsent).filter(|_| !is_routine),
            inventory: inventory.filter(|_| is_news).map(|answer| answer.hash.clone()),
        })))
    }

    fn end(&self, milestone: Option<Milestone>, cx: &mut Context) {
        self.discard(cx);
        cx.requests.extend(milestone.map(Request::Announce));
    }
}

/// Signing is deterministic, so a node knows its own receipt by signing it again.
fn is_own_receipt(task: &SyncTask, cx: &Context) -> bool {
    cx.inbox.spec().is_some_and(|node| {
        let mut signed = task.clone();
        cx.identity.key.sign_receipt(&node.system_uuid, &mut signed);
        signed.status == task.status
    })
}
