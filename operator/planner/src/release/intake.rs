//! Takes in the controls, and then the spec. So an abort that arrives with the fix still counts.

use refit_api::{
    BreakerReason, Control, Controls, HistoryEntry, InvalidSpec, Ledger, Phase, PluginReleaseSpec,
    RevisionName, Scope, Trial, Undo, Verdict,
};

use super::state::{Answer, State};
use super::{context::Context, dependency, support, target::Target};
use crate::{Action, fleet::Desired, output::Output};

pub(super) struct Intake<'a> {
    pub(super) spec: Spec<'a>,
    pub(super) is_scope_edited: bool,
    pub(super) is_promoted: bool,
}

/// Nodes go back from a bad revision whatever the spec is. They go forward only when it is `Taken`.
pub(super) enum Spec<'a> {
    /// The spec is valid. No task may name its revision until `is_stored` is true.
    Taken {
        target: Target<'a>,
        is_stored: bool,
    },
    /// The spec waits briefly, while the nodes confirm the revision that it replaces.
    Waiting,
    Invalid(InvalidSpec),
    Deleted,
}

pub(super) fn run<'a>(cx: Context<'a>, output: &mut Output) -> (State, Intake<'a>) {
    let mut state = State::load(cx, || Ledger { serial: highest_serial(cx), ..Ledger::default() });
    let valid =
        match (&cx.release.spec, &cx.release.desired, dependency::cycle(cx.fleet, cx.release)) {
            _ if cx.release.is_deleted() => Err(Spec::Deleted),
            (Err(cause), ..) | (_, Err(cause), _) => Err(Spec::Invalid(cause.clone())),
            (.., Some(cycle)) => Err(Spec::Invalid(cycle)),
            (Ok(spec), Ok(desired), None) => Ok((spec, desired)),
        };
    let mut is_promoted = take_controls(cx, &mut state, valid.as_ref().err());
    let mut is_scope_edited = false;
    let spec = match valid {
        Ok((spec, desired)) => {
            let (is_stored, name) = (store(cx, desired, output), &desired.revision.reference.name);
            if awaits_confirmation(cx, &state, name) {
                return (state, Intake { spec: Spec::Waiting, is_scope_edited, is_promoted });
            }
            is_promoted &= state.is_current(Some(name));
            is_scope_edited = take_spec(cx, &mut state, spec, desired);
            is_promoted |= take_controls(cx, &mut state, None);
            offer_trial(cx, &mut state);
            Spec::Taken {
                target: Target::new(&desired.revision, Some(&desired.downloads)),
                is_stored,
            }
        }
        Err(spec) => spec,
    };
    for (control, value) in new_controls(cx, &state) {
        let (key, revision) = (control.annotation(), state.revision().map_or("none", |it| it));
        let why = format!(
            "{key}={value} does nothing: its value must be the current revision, {revision}"
        );
        state.answer(control, value, Err(why));
    }
    state.ledger.controls = cx.release.controls.clone();
    (state, Intake { spec, is_scope_edited, is_promoted })
}

/// Whether a new spec waits for the current revision, which has passed, to become stable. A spec
/// that returns to a good revision does not wait.
fn awaits_confirmation(cx: Context, state: &State, next: &RevisionName) -> bool {
    state.verdict(state.revision()) == Some(Verdict::Passed)
        && !matches!(state.verdict(Some(next)), Some(Verdict::Passed | Verdict::Stable))
        && !cx.timers.lasted(("replaced", cx.release.uid()), cx.round.settings.confirmation)
}

/// True if the scope was edited.
fn take_spec(cx: Context, state: &mut State, spec: &PluginReleaseSpec, desired: &Desired) -> bool {
    let scope =
        Scope { node_selector: spec.node_selector.clone(), requires: spec.requires.clone() };
    let is_edited = state.revision().is_some() && scope != state.ledger.scope;
    let adds_nodes = |old: &Scope| {
        cx.round.nodes.values().any(|it| support::admits(&scope, it) && !support::admits(old, it))
    };
    let name = &desired.revision.reference.name;
    if !state.is_current(Some(name)) {
        // An edit to a ConfigMap or a Secret makes a revision, and leaves the generation alone.
        let is_spec_edited =
            cx.release.metadata.generation != Some(cx.release.status.observed_generation);
        let entry = HistoryEntry {
            applied_at: Some(cx.timers.now),
            applied_by: cx.release.applied_by.clone().filter(|_| is_spec_edited),
            ..HistoryEntry::new(name.clone(), spec.version.clone(), Verdict::Rolling)
        };
        let is_installed = |revision: &RevisionName| {
            let mut plugins = cx.round.nodes.values().filter_map(|it| it.plugin(&cx.release.name));
            plugins.any(|plugin| plugin.revision == *revision)
        };
        state.apply(entry, state.ledger.stable_scope.as_ref().is_none_or(adds_nodes), is_installed);
    } else if is_edited && adds_nodes(&state.ledger.scope) {
        state.widen();
    }
    state.ledger.scope = scope;
    is_edited
}

/// The controls whose value has changed. Their annotations are never removed, since a GitOps tool
/// would put them back.
fn new_controls<'a>(cx: Context<'a>, state: &State) -> Vec<(Control, &'a str)> {
    let given = Control::ALL.into_iter().filter_map(|it| Some((it, cx.release.controls.get(it)?)));
    given.filter(|(control, value)| state.ledger.controls.get(*control) != Some(value)).collect()
}

/// Acts on the new controls that name the current revision. True if one is `promote`, which a later
/// stage answers.
fn take_controls(cx: Context, state: &mut State, unusable: Option<&Spec>) -> bool {
    let mut is_promoted = false;
    for (control, value) in new_controls(cx, state) {
        let (named, to) = Controls::parse(value);
        let Some(revision) = state.revision().filter(|it| ***it == *named).cloned() else {
            continue;
        };
        let result = match (control, unusable) {
            (Control::Abort | Control::Rollback, Some(Spec::Deleted)) => {
                Err("the release is being deleted".into())
            }
            (Control::Retry, Some(Spec::Invalid(cause))) => {
                Err(format!("correct the spec first: {cause}"))
            }
            (Control::Retry, _) => {
                state.retry();
                Ok(format!("retrying {revision}"))
            }
            (Control::Promote, _) => {
                is_promoted = true;
                Err(format!("{revision} waits for no approval"))
            }
            (Control::Abort, _) if state.is_on_stable() => {
                let rollback = cx.command(Control::Rollback);
                let obstacle =
                    rollback_target(cx, state, None).err().map(|it| format!(", but {it}"));
                let obstacle = obstacle.unwrap_or_default();
                Err(format!("{revision} is stable, so going back takes `{rollback}`{obstacle}"))
            }
            (Control::Abort, _) => go_back(cx, state, None),
            (Control::Rollback, _) => {
                rollback_target(cx, state, to).and_then(|it| go_back(cx, state, Some(it)))
            }
        };
        state.ledger.controls.set(control, value);
        state.answer(control, value, result);
    }
    is_promoted
}

/// The good revision that is named, or else the last one before the current.
fn rollback_target(cx: Context, state: &State, to: Option<&str>) -> Result<RevisionName, String> {
    let good = state.history().iter().filter(|it| it.verdict == Verdict::Stable);
    let mut others = good.map(|it| &it.revision).filter(|it| !state.is_current(Some(it)));
    let is_stored = |it| state.stable() == Some(it) || cx.fleet.revisions.contains_key(it);
    let remedy = match others.rfind(|it| to.is_none_or(|named| ***it == *named)) {
        Some(it) if is_stored(it) => return Ok(it.clone()),
        Some(it) => return Err(format!("the ControllerRevision {it} is gone; apply it again")),
        None if to.is_some() => {
            format!("of that name; see: kubectl refit history {}", cx.release.name)
        }
        None if state.is_on_stable() => "to go back to; deleting it removes the plugin".into(),
        None => format!("to go back to; stop this one with: {}", cx.command(Control::Abort)),
    };
    Err(format!("{} has no earlier good revision {remedy}", cx.release.name))
}

/// A rollback to `target`, or else an abort.
fn go_back(cx: Context, state: &mut State, target: Option<RevisionName>) -> Answer {
    let (breaker, stable) = (state.breaker().clone(), state.stable().cloned());
    let is_over = cx.release.status.phase == Some(Phase::RolledBack) && breaker.is_open();
    if is_over && (target.is_none() || target == stable) {
        let mut refusal = String::from("every node is back already");
        if state.history().iter().filter(|it| it.verdict == Verdict::Stable).count() > 1 {
            refusal += &format!("; to go further: {} --to VERSION", cx.command(Control::Rollback));
        }
        return Err(refusal);
    }
    let mut answer = format!("rejected {}; ", state.revision().map_or("", |it| it));
    let is_repeated = breaker.reason.is_some_and(BreakerReason::is_requested);
    if state.verdict(state.revision()) == Some(Verdict::Rejected) {
        state.forgive();
    }
    if is_repeated {
        state.write_off_silent_nodes();
        answer += "failed nodes are tried again, silent ones are written off, and ";
    }
    // A superseded revision never became stable, but may have worked. So the first abort does not
    // remove the plugin from healthy nodes.
    let unproven = (state.history().iter().rfind(|it| it.verdict == Verdict::Superseded))
        .filter(|_| stable.is_none() && !is_repeated);
    let undo = if unproven.is_some() { Undo::Harmed } else { Undo::Requested };
    answer += &match (state.entry(target.as_ref().or(stable.as_ref())), unproven) {
        (Some(it), _) => format!("the nodes go back to version {} ({})", it.version, it.revision),
        (None, Some(HistoryEntry { version, .. })) => format!(
            "the nodes keep it, since version {version} never became stable. Apply that again to \
             return to it, or repeat this to remove the plugin"
        ),
        (None, None) => "with no good revision before it, it is removed from its nodes".into(),
    };
    let cause = |given| breaker.message.as_deref().unwrap_or(given);
    match target {
        Some(target) => state.roll_back(cx, target, cause("refit.dev/rollback was given")),
        None => state.stop(BreakerReason::Aborted, cause("refit.dev/abort was given"), undo),
    }
    Ok(answer)
}

/// With `resetAfter`, closes a breaker that failures opened, once, after a time with no tasks.
fn offer_trial(cx: Context, state: &mut State) {
    let is_due = state.breaker().reason.is_some_and(BreakerReason::may_be_transient)
        && cx.release.status.nodes.in_flight == 0
        && state.ledger.trial == Trial::Unused;
    if let Some(wait) = cx.rules.breaker.reset_after.filter(|_| is_due)
        && cx.timers.lasted(("quiet", cx.release.uid(), state.ledger.serial), wait.duration())
    {
        state.start_trial();
    }
}

/// Stores the revision, its URLs and its secrets. True once they are there.
fn store(cx: Context, Desired { revision, downloads }: &Desired, output: &mut Output) -> bool {
    let (release, name) = (|| cx.release.name.clone(), &revision.reference.name);
    let has_revision = cx.fleet.revisions.contains_key(name);
    let has_downloads = downloads.is_empty() || cx.fleet.downloads.get(name) == Some(downloads);
    if !has_revision {
        let revision = revision.encode(cx.release.metadata.generation.unwrap_or_default()).into();
        output.push(Action::StoreRevision { release: release(), revision });
    }
    if !has_downloads {
        let secret = downloads.encode(revision).into();
        output.push(Action::StoreDownloads { release: release(), secret });
    }
    has_revision && has_downloads
}

/// Nodes may remember an earlier release of the same name, whose serials must not be used again.
fn highest_serial(cx: Context) -> u64 {
    let (fleet, plugin) = (cx.fleet, &cx.release.name);
    let outcomes =
        fleet.node_capabilities.values().filter_map(|it| it.status.as_ref()?.outcome(plugin));
    let tasks = fleet.tasks.values().filter(|task| task.changes() == Some(plugin));
    let attempts = outcomes.map(|it| &it.attempt).chain(tasks.map(|it| &it.spec.attempt));
    // Capped, since a node could report a number that leaves no room above it.
    attempts.map(|attempt| attempt.serial).max().unwrap_or(0).min(u32::MAX.into())
}
