//! The wait at the end of a step. It ends only once the nodes have confirmed their health again.

use std::time::Duration;

use jiff::Timestamp;
use refit_api::{Bake, CheckStage, Health, HealthRequest, Hold, HoldReason, Span, Step};

use super::analysis;
use crate::release::member::{Member, count, names};
use crate::release::{context::Context, state::State};
use crate::{hash::stable_hash, output::Output};

/// How many nodes are asked to confirm their health when a bake ends.
const ASKED: usize = 10;
/// About how long a workload check takes. The second one starts this long before the bake ends.
const PROBE_TIME: Duration = Duration::from_secs(2);

/// `None` once the time is up, every analysis passes, and the nodes have confirmed their health.
/// `changed` is how many nodes the steps have changed. `well` are the nodes to ask, the most
/// recently updated first.
pub(super) fn hold<'a>(
    cx: Context,
    state: &mut State,
    step: &Step,
    members: &[Member],
    (changed, well): (usize, &[&Member<'a>]),
    output: &mut Output<'a>,
) -> Option<Hold> {
    if step.bake == Span::ZERO && step.analysis.is_empty() {
        return None;
    }
    let (number, length) = (state.ledger.steps.passed + 1, step.bake.duration());
    let began = start_time(cx, state, changed as u32, length);
    let ends = began + length;
    if length > 2 * PROBE_TIME && cx.timers.passed(began, length - PROBE_TIME) {
        let passed =
            state.ledger.steps.baselines.iter_mut().filter(|it| it.stage == CheckStage::Passed);
        passed.for_each(|it| it.stage = CheckStage::Rechecking);
    }
    let doubts = (step.analysis.iter())
        .filter_map(|it| analysis::watch(cx, state, it, members, (began, ends), output));
    let doubt = doubts.min_by_key(|hold| hold.reason);
    if !cx.timers.passed(began, length) {
        let message = format!("step {number} bakes on {} for {}", count(well.len()), step.bake);
        return Some(Hold {
            until: Some(ends),
            ..doubt.unwrap_or(Hold::new(HoldReason::Baking, message))
        });
    }
    doubt.or_else(|| {
        let occasion = format!("{}/{number}/{began}", state.ledger.serial);
        let awaited = ask(cx, &well[..well.len().min(ASKED)], &occasion, output)?;
        let message =
            format!("step {number} has baked, and waits for {awaited} to confirm its health");
        Some(Hold::new(HoldReason::Baking, message))
    })
}

/// When the bake would have begun, had it run without a break. The time that was watched is stored
/// as it passes, so a failover or a hold loses little. A node that joins the step starts it again.
fn start_time(cx: Context, state: &mut State, nodes: u32, length: Duration) -> Timestamp {
    let (serial, steps) = (state.ledger.serial, &mut state.ledger.steps);
    let watched =
        Duration::from_secs(if nodes > steps.bake.nodes { 0 } else { steps.bake.seconds });
    let began = cx.timers.resume(("bake", cx.release.uid(), serial, steps.passed, nodes), watched);
    let grain = (length.as_secs() / 10).clamp(1, 30);
    let seconds =
        cx.timers.now.duration_since(began).unsigned_abs().min(length).as_secs() / grain * grain;
    steps.bake = Bake { nodes, seconds };
    cx.timers.passed(began, length.min(Duration::from_secs(seconds + grain)));
    began
}

/// Asks the nodes to run their checks again, once for each `occasion`. Names those that have yet
/// to answer that the plugin is healthy.
pub(super) fn ask<'a>(
    cx: Context,
    nodes: &[&Member<'a>],
    occasion: &str,
    output: &mut Output<'a>,
) -> Option<String> {
    let token = format!("{:016x}", stable_hash(format!("{}/{occasion}", cx.release.uid())));
    let has_confirmed = |it: &Member| {
        it.reports(Health::Healthy)
            && it.installed.is_some_and(|it| it.confirmed.as_ref() == Some(&token))
    };
    let awaited = names(nodes.iter().copied().filter(|it| !has_confirmed(it)))?;
    for member in nodes {
        let request = HealthRequest { plugin: cx.release.name.clone(), token: token.clone() };
        output.health_requests.entry(member.node.name).or_default().push(request);
    }
    Some(awaited)
}
