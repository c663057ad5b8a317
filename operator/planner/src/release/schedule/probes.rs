//! The workload check's gate: the first nodes of a step are looked at before they are changed, and
//! no other release changes a node until its check has a verdict.

use std::collections::BTreeSet;

use refit_api::{CheckStage, MAX_CHECKED, NodeName};

use super::wait::Wait;
use crate::output::Output;
use crate::release::advance::{Progress, forecast};
use crate::release::member::{Member, NextTask, Purpose};
use crate::release::{context::Context, state::State, workloads};

pub(super) struct Probes<'a> {
    /// How many more nodes of the step are to be checked.
    room: usize,
    /// Nodes whose turn has come, and that have no baseline.
    waiting: BTreeSet<&'a NodeName>,
    /// Nodes that other releases are checking.
    reserved: BTreeSet<&'a NodeName>,
}

impl<'a> Probes<'a> {
    pub(super) fn new(cx: Context<'a>, Progress { state, members, .. }: &Progress) -> Self {
        let others =
            cx.fleet.releases.values().filter(|it| it.name != cx.release.name && !it.is_deleted());
        let baselines = others.flat_map(|it| &it.status.ledger).flat_map(|it| &it.steps.baselines);
        let reserved =
            baselines.filter(|it| it.stage == CheckStage::Changed).map(|it| &it.node).collect();
        let is_counted = |it: &&Member| {
            workloads::baseline(state, it.node).is_some_and(|baseline| {
                baseline.stage != CheckStage::Unchanged || it.taken.is_some()
            })
        };
        let room = match workloads::is_on(cx, state) {
            true => MAX_CHECKED.saturating_sub(members.iter().filter(is_counted).count()),
            false => 0,
        };
        Self { room, waiting: BTreeSet::new(), reserved }
    }

    pub(super) fn admit(
        &mut self,
        state: &State,
        member: &Member<'a>,
        next: &NextTask,
        is_started: bool,
    ) -> Result<(), Wait<'a>> {
        if next.purpose != Purpose::Rollback && self.reserved.contains(member.node.name) {
            return Err(Wait::Busy(None));
        }
        let has_baseline = workloads::baseline(state, member.node).is_some();
        if next.purpose != Purpose::Update || self.room == 0 || is_started && !has_baseline {
            return Ok(());
        }
        self.room -= 1;
        if !has_baseline {
            self.waiting.insert(member.node.name);
        }
        has_baseline.then_some(()).ok_or(Wait::Baseline)
    }

    /// Asks for the baselines of the nodes that wait for one. While the rollout `is_moving` or a
    /// bake ends, it also asks for those of the nodes whose turn is next.
    pub(super) fn ask(
        self,
        cx: Context,
        progress: &Progress,
        is_moving: bool,
        output: &mut Output,
    ) {
        let Progress { state, members, .. } = progress;
        let stages = || state.ledger.steps.baselines.iter().map(|it| it.stage);
        let room = match stages().any(|it| matches!(it, CheckStage::Rechecking | CheckStage::Done))
        {
            true if stages().any(CheckStage::is_being_checked) => MAX_CHECKED,
            _ if is_moving || !self.waiting.is_empty() => self.room,
            _ => 0,
        };
        let forecast = if room > 0 { forecast(cx, state, members) } else { Default::default() };
        let next_step = forecast.values().min();
        let is_next = |it: &&Member| {
            next_step.is_some()
                && forecast.get(&**it.node.name) == next_step
                && it.unclaimed.is_empty()
                && !self.waiting.contains(it.node.name)
        };
        let due = members.iter().filter(|it| self.waiting.contains(it.node.name));
        for member in due.chain(members.iter().filter(is_next).take(room)) {
            let is_free = member.node.change_by_another(&cx.release.name).is_none()
                && !self.reserved.contains(member.node.name);
            if is_free && workloads::baseline(state, member.node).is_none() {
                output.plan.probes.push(workloads::probe(
                    cx,
                    state,
                    member.node,
                    CheckStage::Unchanged,
                ));
            }
        }
    }
}
