//! The budget, as it fills during a round. Slots are derived from the nodes, and never stored.

use std::collections::BTreeMap;

use refit_api::Topology;

use super::{task, wait::Wait};
use crate::release::member::{Member, Purpose, Silence, max_unavailable};
use crate::release::{context::Context, state::State};

pub(super) struct Budget<'a> {
    limit: usize,
    limit_back: usize,
    /// Nodes in flight, or left unhealthy or silent by any revision.
    unavailable: usize,
    in_flight: usize,
    going_back: usize,
    /// Nodes that are in flight and answering.
    pub(super) moving: usize,
    topology: Option<&'a Topology>,
    zones: BTreeMap<Option<&'a str>, Zone>,
}

#[derive(Default)]
struct Zone {
    size: usize,
    unavailable: usize,
    moving: usize,
}

pub(crate) fn is_unavailable(member: &Member) -> bool {
    member.silence.map_or(member.is_unhealthy, |silence| silence != Silence::WrittenOff)
}

impl<'a> Budget<'a> {
    pub(super) fn new(cx: Context<'a>, state: &State, members: &[Member<'a>]) -> Self {
        let mut budget = Self {
            limit: max_unavailable(cx, members, false),
            limit_back: max_unavailable(cx, members, true),
            unavailable: members.iter().filter(|member| is_unavailable(member)).count(),
            in_flight: 0,
            going_back: 0,
            moving: 0,
            topology: cx.rules.topology.as_ref(),
            zones: BTreeMap::new(),
        };
        for member in members {
            let zone = budget.zone(member);
            zone.size += usize::from(member.is_eligible() || member.installed.is_some());
            zone.unavailable += usize::from(is_unavailable(member));
            // A task that was deleted and created again only repeats its answer. The node can still
            // claim it, so it takes a slot.
            let copy = member.node.active_task().filter(|it| member.node.is_standalone(it));
            if member.is_in_flight()
                || copy.is_some_and(|it| it.changes() == Some(&cx.release.name))
            {
                budget.fill(member, member.taken.is_some_and(|task| task::goes_back(state, task)));
            }
        }
        budget
    }

    fn zone(&mut self, member: &Member<'a>) -> &mut Zone {
        self.zones.entry(member.zone(self.topology)).or_default()
    }

    pub(super) fn check(
        &mut self,
        member: &Member<'a>,
        purpose: Purpose,
    ) -> Result<(), Wait<'static>> {
        let has_room = match purpose {
            _ if purpose.goes_back() => self.going_back < self.limit_back,
            // An unhealthy node is counted already, and changing it is the way out.
            _ if is_unavailable(member) => self.in_flight < self.limit,
            _ => self.unavailable < self.limit,
        };
        if !has_room {
            return Err(Wait::Budget);
        }
        let Some(topology) = self.topology.filter(|_| purpose != Purpose::Rollback) else {
            return Ok(());
        };
        let (moving, zone) = (self.moving, self.zone(member));
        let is_counted = purpose.goes_back() || is_unavailable(member);
        let used = if is_counted { zone.moving } else { zone.unavailable };
        let is_full =
            topology.max_unavailable.is_some_and(|limit| used >= limit.of(zone.size).max(1));
        let is_others_turn = topology.one_at_a_time && moving > zone.moving;
        if is_full || is_others_turn { Err(Wait::Zone) } else { Ok(()) }
    }

    pub(super) fn fill(&mut self, member: &Member<'a>, goes_back: bool) {
        let (is_new, is_moving) =
            (usize::from(!is_unavailable(member)), usize::from(member.silence.is_none()));
        self.unavailable += is_new;
        self.in_flight += 1;
        self.going_back += usize::from(goes_back);
        self.moving += is_moving;
        let zone = self.zone(member);
        zone.unavailable += is_new;
        zone.moving += is_moving;
    }
}
