//! One release's round: read the nodes, update the ledger, dispatch, and report.

mod analysis;
mod bake;
mod breaker;
mod controls;
mod deletion;
mod dependency;
mod dispatch;
mod drain;
mod evidence;
pub(crate) mod explain;
mod gates;
mod goal;
mod member;
mod removal;
mod report;
mod silence;
mod slots;
mod stable;
mod state;
mod steps;
mod supply;
mod support;
mod task;
mod window;

use refit_api::{Hold, HoldReason, InvalidSpec, PAUSED_ANNOTATION, PluginReleaseSpec, Rollout};

use self::{
    gates::{Gates, Waits},
    goal::{Goal, Target},
    member::Member,
    report::{Findings, Verdict},
    state::State,
};
use crate::{
    Action, Release, Unsupported,
    fleet::Desired,
    round::{Orders, Round},
};

/// What stays fixed while one release is planned.
struct Context<'a, 'r> {
    round: &'r Round<'a>,
    release: &'a Release,
    rules: &'r Rollout,
}

/// Where a release stands after this round's decisions.
struct Assessment<'a> {
    /// `None` while the spec is invalid, which leaves what is stored as it is.
    progress: Option<(State, Findings)>,
    verdict: Verdict,
    members: Vec<Member<'a>>,
    /// One for each member.
    goals: Vec<Option<Goal<'a>>>,
    waits: Waits<'a>,
}

pub(crate) fn plan<'a>(round: &Round<'a>, release: &'a Release, orders: &mut Orders<'a>) {
    if release.is_foreign || release.is_deleted() && !release.has_finalizer() {
        return;
    }
    if release.desired.is_ok() && !release.has_finalizer() {
        return orders.push(Action::AddFinalizer { release: release.name.clone() });
    }
    with_context(round, release, |cx| {
        let assessment = assess(cx, orders);
        match release.is_deleted().then(|| deletion::finish(cx, &assessment)).flatten() {
            Some(action) => orders.push(action),
            None => report::write(cx, assessment.progress, assessment.verdict, orders),
        }
    });
}

fn with_context<'a, T>(
    round: &Round<'a>,
    release: &'a Release,
    work: impl FnOnce(&Context<'a, '_>) -> T,
) -> T {
    let default_rules = Rollout::default();
    let rules = release.spec.as_ref().map_or(&default_rules, |spec| &spec.rollout);
    work(&Context { round, release, rules })
}

fn assess<'a>(cx: &Context<'a, '_>, orders: &mut Orders<'a>) -> Assessment<'a> {
    if cx.release.is_deleted() {
        return deletion::assess(cx, orders);
    }
    match (&cx.release.spec, &cx.release.desired, dependency::cycle(cx.round.fleet, cx.release)) {
        (Err(invalid), ..) | (_, Err(invalid), _) => freeze(cx, invalid, orders),
        (.., Some(cycle)) => freeze(cx, &cycle, orders),
        (Ok(spec), Ok(desired), None) => roll_out(cx, spec, desired, orders),
    }
}

fn roll_out<'a>(
    cx: &Context<'a, '_>,
    spec: &PluginReleaseSpec,
    desired: &'a Desired,
    orders: &mut Orders<'a>,
) -> Assessment<'a> {
    let is_stored = store(cx, desired, orders);
    let mut state = State::load(cx);
    let scope_edited = state.follow_spec(cx, spec, &desired.revision.reference.name);
    let mut controls = controls::take(cx, &mut state);
    if controls.retry {
        state.retry(cx);
    }
    breaker::offer_trial(cx, &mut state);

    let target = Target { revision: &desired.revision, downloads: Some(&desired.downloads) };
    let members = member::gather(cx, &state.ledger, Some(&target));
    let evidence = evidence::collect(cx, &mut state, &members);
    breaker::judge(cx, &mut state, &members, &evidence, controls.abort);
    removal::review(cx, &mut state, &members, scope_edited, &mut controls.promote);

    let stable = state.stable_revision.as_ref().and_then(|name| Target::stored(cx, name));
    let goals = goal::assign(cx, &state, &members, &target, stable.as_ref());
    let mut holds = standing_holds(cx);
    holds.extend(silence::hold(&members));
    holds.extend(suspension(cx, spec));
    let quota =
        steps::advance(cx, &mut state, &members, &goals, controls.promote, &mut holds, orders);
    stable::review(cx, &mut state, &members);

    // A node acts only on decisions that are stored, so that no crash can take one back.
    let may_start = is_stored && state.is_stored(cx.release);
    let gates = Gates::new(cx, may_start, &holds, quota);
    let waits = dispatch::plan(cx, &state, &members, &goals, gates, &mut holds, orders);
    supply::stage(cx, &state, (&members, &goals), (&holds, &waits), orders);
    holds.extend(removal::hold(cx, &state, &members));

    orders.plan.unsupported.extend(members.iter().filter_map(|member| {
        let (release, revision) = (cx.release.name.clone(), target.name().clone());
        Some(Unsupported {
            cause: member.lack.clone()?,
            node: member.node.name.clone(),
            release,
            revision,
        })
    }));
    let findings = Findings::new(cx, &state, &members, &goals, &evidence, holds);
    let verdict = Verdict::of_rollout(cx, &state, &members, &goals, &findings);
    Assessment { progress: Some((state, findings)), verdict, members, goals, waits }
}

fn suspension(cx: &Context, spec: &PluginReleaseSpec) -> Option<Hold> {
    let annotations = cx.release.metadata.annotations.as_ref();
    let why = if spec.suspend {
        "spec.suspend is set".into()
    } else {
        annotations?.get(PAUSED_ANNOTATION)?;
        format!("it is paused; go on with: kubectl refit resume {}", cx.release.name)
    };
    Some(Hold::new(HoldReason::Suspended, why))
}

/// Those that come from outside the release.
fn standing_holds(cx: &Context) -> Vec<Hold> {
    let stopped = cx.round.stop_reason.as_deref().map(|why| Hold::new(HoldReason::Stopped, why));
    let refusal = cx.round.fleet.reports.refusals.get(&cx.release.name);
    stopped
        .into_iter()
        .chain(refusal.map(|why| Hold::new(HoldReason::WriteRefused, why.clone())))
        .collect()
}

/// Stores the revision, its URLs and its secrets. True once they are there.
fn store(cx: &Context, Desired { revision, downloads }: &Desired, orders: &mut Orders) -> bool {
    let (fleet, release, name) =
        (cx.round.fleet, || cx.release.name.clone(), &revision.reference.name);
    let has_revision = fleet.revisions.contains_key(name);
    let has_downloads = downloads.is_empty() || fleet.downloads.get(name) == Some(downloads);
    if !has_revision {
        let revision = revision.encode(cx.release.metadata.generation.unwrap_or_default()).into();
        orders.push(Action::StoreRevision { release: release(), revision });
    }
    if !has_downloads {
        orders.push(Action::StoreDownloads {
            release: release(),
            secret: downloads.encode(revision).into(),
        });
    }
    has_revision && has_downloads
}

/// Starts nothing and decides nothing, so that a corrected spec goes on where this one stopped.
fn freeze<'a>(
    cx: &Context<'a, '_>,
    cause: &InvalidSpec,
    orders: &mut Orders<'a>,
) -> Assessment<'a> {
    let state = State::load(cx);
    let members = member::gather(cx, &state.ledger, None);
    let goals: Vec<_> = members.iter().map(|_| None).collect();
    let gates = Gates::new(cx, false, &[], None);
    let waits = dispatch::plan(cx, &state, &members, &goals, gates, &mut Vec::new(), orders);
    Assessment { progress: None, verdict: Verdict::invalid(cause), members, goals, waits }
}
