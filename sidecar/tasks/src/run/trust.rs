//! Whether to believe a dispatch, and whether its task has been here before.

use jiff::SignedDuration;
use refit_api::{Dispatch, Flaw, NodeCapabilitySpec, Reason, Receipt, SyncTask, TaskPhase};
use refit_protocol::verify_dispatch;

use super::{Commitment, Context, End, Run};
use crate::{Failure, answer::Conclusion};

/// A task's creation time and the operator's reading of the API server's clock are each only exact
/// to a second.
const CLOCK_PRECISION: SignedDuration = SignedDuration::from_secs(2);

impl Run {
    /// Ends the run unless the operator dispatched this very task to this node.
    pub(super) fn end_if_untrusted(
        &mut self,
        task: &SyncTask,
        node: &NodeCapabilitySpec,
        cx: &mut Context,
    ) -> Option<End> {
        let received = self.dispatch.as_ref()?;
        let current = cx.inbox.current(received);
        let needs_proof = match task.phase() {
            _ if task.nonce() != self.id.nonce => true,
            TaskPhase::Pending => {
                self.commitment == Commitment::None
                    && !(self.is_verified && current == Some(received))
            }
            // The operator's key may have changed since this node's claim. A claim that the node
            // knows nothing of is no proof, since the operator's account could have written it.
            TaskPhase::Running => cx.record.accepted.as_ref() != Some(&self.id),
            _ => false,
        };
        if needs_proof {
            let dispatch = current.unwrap_or(received).clone();
            match verify_dispatch(&dispatch, task, node) {
                Ok(()) => {}
                Err(Flaw::BadNonce) if predates(&dispatch, task) => {
                    return self.leave("it was dispatched before it was made again", cx);
                }
                Err(_) if current.is_none() => {
                    return self.leave("the latest leader does not dispatch it", cx);
                }
                Err(flaw) => return self.reject(flaw, cx),
            }
            (self.dispatch, self.is_verified) = (Some(dispatch), true);
            cx.record.accepted = Some(self.id.clone());
        }
        if task.spec.node_name != cx.identity.node {
            return self.leave("it is for another node", cx);
        }
        None
    }

    /// The answer to a task that must not run, because it has been delivered before.
    pub(super) fn duplicate_answer(&self, task: &SyncTask, cx: &Context) -> Option<Conclusion> {
        let forgotten = || {
            let message = "the task was answered before, and the node no longer has that answer";
            let failure = Some(Failure::new(Reason::Superseded, message));
            let is_redelivery = self.dispatch.as_ref()?.redelivery;
            is_redelivery.then(|| Conclusion { failure, receipt: Receipt::default() })
        };
        let mut first = cx.record.answers.first_for(task).map(Into::into).or_else(forgotten)?;
        first.receipt.duplicate = true;
        Some(first)
    }
}

/// Whether the dispatch was for an earlier object of the task's name.
fn predates(dispatch: &Dispatch, task: &SyncTask) -> bool {
    let created = task.metadata.creation_timestamp.as_ref();
    created.is_some_and(|created| dispatch.issued_at.duration_since(created.0) < CLOCK_PRECISION)
}
