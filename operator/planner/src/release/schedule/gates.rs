//! What a task must get past, besides the budget.

use std::time::Duration;

use refit_api::{Calendar, Disruption, Hold, HoldReason, Reason};

use super::{task, wait::Wait};
use crate::release::member::{Member, NextTask, Purpose};
use crate::release::{advance::Quota, context::Context, dependency};

pub(super) struct Gates<'p> {
    holds: &'p [Hold],
    quota: Option<Quota>,
    calendar: Calendar,
}

impl<'p> Gates<'p> {
    pub(super) fn new(cx: Context, holds: &'p [Hold], quota: &Option<Quota>) -> Self {
        let calendar = Calendar::at(&cx.rules.windows, cx.timers.now);
        if let Calendar::OpenUntil(change) | Calendar::ClosedUntil(change) = calendar {
            cx.timers.passed(change, Duration::ZERO);
        }
        Self { holds, quota: quota.clone(), calendar }
    }

    /// Takes a place in the step, if the task needs one. The place is kept while the node waits for
    /// a window or a slot, so that the rollout keeps to its forecast order.
    pub(super) fn admit<'a>(
        &mut self,
        cx: Context<'a>,
        member: &Member,
        next: &NextTask,
        is_started: bool,
    ) -> Result<(), Wait<'a>> {
        use Purpose::{Delete, Deselect, Join, Rollback, Update};
        let applies = |hold: &HoldReason| match (hold, next.purpose) {
            (_, Rollback) => false,
            (HoldReason::Stopped, _)
            | (HoldReason::Suspended, Update | Join | Deselect)
            | (HoldReason::NodeSilent | HoldReason::DrainTimeout, Update | Join)
            | (HoldReason::WorkloadsFailing, Update)
            | (HoldReason::Approval, Update) => true,
            (HoldReason::Fetching, Update) => next.retries == 0 && !is_started,
            _ => false,
        };
        let hold = self.holds.iter().map(|hold| hold.reason).filter(applies).min();
        let obstacle = hold.map(Wait::Held).or_else(|| match next.purpose {
            Update | Join => {
                dependency::unmet(cx.release, member.node).next().map(Wait::Dependency)
            }
            Deselect | Delete => dependency::dependent(cx, member.node).map(Wait::Dependent),
            Rollback => None,
        });
        obstacle.map_or(Ok(()), Err)?;
        if next.purpose == Update && self.quota.as_mut().is_some_and(|quota| !quota.take(member)) {
            return Err(Wait::Step);
        }
        match self.calendar {
            Calendar::ClosedUntil(opening) if needs_window(cx, member, next) => {
                Err(Wait::Window(opening))
            }
            _ => Ok(()),
        }
    }
}

/// An urgent rollback needs no window. Nor does a node that is still starting, which has no
/// workloads to protect.
fn needs_window(cx: Context, member: &Member, next: &NextTask) -> bool {
    let mut evidence = cx.release.status.ledger.iter().flat_map(|it| &it.evidence);
    let is_urgent = member.is_unhealthy
        || evidence.any(|it| it.node == *member.node.name && it.reason == Reason::WorkloadsBroken)
        || member.silence.is_some()
        || task::disruption(cx, member, next) == Disruption::None;
    !(member.node.node.has_taint(&cx.round.settings.startup_taint)
        || next.purpose == Purpose::Rollback && is_urgent)
}
