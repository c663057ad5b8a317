//! Events: one for each transition of the release and each new failure, never one for each node.

use refit_api::{Failure, Phase, PluginReleaseStatus, Reason};

use super::summary::Summary;
use crate::Event;

pub(super) fn between(
    old: &PluginReleaseStatus,
    new: &PluginReleaseStatus,
    summary: &Summary,
) -> Vec<Event> {
    let mut events = Vec::new();
    let revision = new.revision.as_deref().unwrap_or_default();
    let is_new_revision = new.revision != old.revision;

    if let Some(stable) =
        new.stable_revision.as_ref().filter(|_| new.stable_revision != old.stable_revision)
    {
        events.push(Event::normal("Stable", format!("rollbacks now return to {stable}")));
    }
    if is_new_revision {
        events.push(Event::normal("NewRevision", format!("rolling out {revision}")));
    } else if old.breaker.is_open() && !new.breaker.is_open() {
        events.push(Event::normal("BreakerClosed", format!("trying {revision} again")));
    } else if let Some(step) = old.step.filter(|_| new.step > old.step) {
        events.push(Event::normal("StepPassed", format!("{revision} passed step {step}")));
    }
    for ignored in new.controls.iter().filter(|it| !it.accepted && !old.controls.contains(it)) {
        events.push(Event::warning("ControlIgnored", ignored.message.clone()));
    }
    for failure in &new.failures {
        let is_known = |it: &Failure| it.node == failure.node && it.reason == failure.reason;
        if is_new_revision || !old.failures.iter().any(is_known) {
            let note = format!("{}: {}", failure.node, failure.message);
            let warning = failure.reason != Reason::Unsupported;
            events.push(Event { warning, ..Event::normal(failure.reason, note) });
        }
    }
    if new.breaker.is_open() && new.breaker != old.breaker {
        let cause = new.breaker.message.as_deref().unwrap_or_default();
        events.push(Event::warning("BreakerOpened", format!("stopped {revision}: {cause}")));
    }
    if new.phase != old.phase && summary.phase != Phase::Progressing {
        let warning = summary.is_stalled() || summary.phase == Phase::RollingBack;
        events.push(Event { warning, ..Event::normal(summary.phase, summary.message.as_str()) });
    }
    events
}
