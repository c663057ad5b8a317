//! The writes that take a task forward: the request for a drain, the claim and the receipt.

use refit_api::{Disruption, NodeCapabilitySpec, Receipt, SyncTask, SyncTaskStatus, TaskPhase};

use super::{Commitment, Context, Run};
use crate::{Ready, answer::Conclusion, record::Claim};

impl Run {
    /// Takes a Pending task up to its claim, or to its end if that leaves the host alone.
    pub(super) fn advance_pending(
        &mut self,
        task: Box<SyncTask>,
        node: &NodeCapabilitySpec,
        cx: &mut Context,
    ) {
        match self.prepare(&task, cx) {
            None => {}
            Some(Ok(Ready::Change(disruption))) => self.claim(task, disruption, cx),
            Some(Ok(Ready::Inventory(inventory))) => {
                let receipt = Receipt { inventory: Some(inventory), ..Receipt::default() };
                self.conclude(task, Conclusion { failure: None, receipt }, cx);
            }
            Some(Err(failure)) => {
                let claim = Claim::new(&task, &node.system_uuid, cx.host);
                self.conclude(task, claim.conclusion(Err(failure), cx.host), cx);
            }
        }
    }

    fn claim(&mut self, task: Box<SyncTask>, disruption: Disruption, cx: &mut Context) {
        let disrupts = ![disruption, task.spec.disruption].contains(&Disruption::None);
        let is_drained = self.dispatch.as_ref().is_some_and(|dispatch| dispatch.drained);
        if !disrupts || is_drained {
            let now = cx.now.api;
            self.write(task, cx, |status| {
                (status.phase, status.claimed_at) = (TaskPhase::Running, Some(now));
                (status.reason, status.message, status.awaits_drain) = (None, None, false);
            });
        } else if !task.status.as_ref().is_some_and(|status| status.awaits_drain) {
            self.write(task, cx, |status| status.awaits_drain = true);
        }
    }

    /// Takes a Running task up to its receipt.
    pub(super) fn advance_running(
        &mut self,
        task: Box<SyncTask>,
        node: &NodeCapabilitySpec,
        cx: &mut Context,
    ) {
        self.commitment = Commitment::Claimed;
        self.announce_claim(cx);
        cx.record.claim.get_or_insert_with(|| Claim::new(&task, &node.system_uuid, cx.host));
        if cx.is_reverting {
            return;
        }
        if self.sign_result(cx).is_none() {
            match self.prepare(&task, cx) {
                Some(Ok(_)) => return self.apply(&task, cx),
                Some(Err(failure)) => cx.record.finish(Err(failure)),
                None => return,
            }
        }
        if let Some(signed) = self.sign_result(cx) {
            self.write(task, cx, |status| *status = signed);
        }
    }

    /// Signs the claim's result as soon as there is one, with or without the API server.
    pub(super) fn sign_result(&self, cx: &mut Context) -> Option<SyncTaskStatus> {
        let claim = cx.record.claim.as_mut()?;
        if claim.signed().is_none() && !cx.is_reverting {
            let verdict = claim.verdict(cx.host, cx.inbox.revokes(&self.id.name))?;
            // A sidecar that has not reached the API server since it started does not know that
            // server's time. It uses the claim's time plus its own running time, a lower bound.
            let earliest = || claim.claimed_at()?.checked_add(cx.now.uptime - self.began).ok();
            let at = cx.inbox.spec().is_none().then(earliest).flatten().unwrap_or(cx.now.api);
            claim.sign(verdict, cx.host, at, &cx.identity.key);
        }
        claim.signed().cloned()
    }

    /// Ends a task that has left the host alone. The operator may still withdraw it and offer it
    /// again, so this receipt is neither kept nor forwarded.
    pub(super) fn conclude(&mut self, task: Box<SyncTask>, end: Conclusion, cx: &mut Context) {
        let now = cx.now.api;
        self.write(task, cx, |status| {
            end.apply_to(status);
            status.finished_at = Some(now);
        });
    }
}
