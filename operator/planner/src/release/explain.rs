//! The planner's reasons, for people: where each node stands, why, and what would move it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use refit_api::{Control, Hold, HoldReason, NodeName, Phase, RevisionName};
use serde::Serialize;

use super::advance::{Progress, forecast};
use super::member::{Due, Member, Purpose, Silence};
use super::report::{ReleaseReport, is_rolled_back};
use super::{context::Context, flow, schedule::Wait};
use crate::{Fleet, Settings, observe, output::Output, round::Round, timers::Timers};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// As the operator would report them now. For an invalid spec, the message is the cause.
    pub phase: Phase,
    pub message: String,
    pub revision: Option<RevisionName>,
    /// The nodes that the release selects or has dealings with, in the order of its rollout.
    pub nodes: Vec<NodeAccount>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeAccount {
    pub node: NodeName,
    pub standing: Standing,
    /// The step in which it will get the revision, from 1. One past the last means the rest.
    pub step: Option<u32>,
    /// The version that it has.
    pub version: Option<String>,
    pub reason: String,
    pub remedy: Option<String>,
    /// What went wrong on it, even if it has gone back since.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Standing {
    Updated,
    /// The fleet is rolled back, and it is on the stable revision, or without the plugin.
    RolledBack,
    InFlight,
    /// It waits for its turn to go back.
    RollingBack,
    Waiting,
    Offline,
    Failed,
    Unsupported,
    /// It is not selected, or the release is being deleted.
    Leaving,
}

/// A standing, its reason, and its remedy if it needs one.
type Judgement = Option<(Standing, String, String)>;

fn say(standing: Standing, reason: &str, remedy: &str) -> Judgement {
    Some((standing, reason.into(), remedy.into()))
}

/// Plans one release as the operator would, and writes nothing. To preview an edit, insert it into
/// the fleet first, with the stored object's metadata and status.
pub fn explain(fleet: &Fleet, release: &str, now: Timestamp) -> Option<Explanation> {
    in_context(fleet, release, now, |cx| {
        let mut report = flow::decide(cx, &mut Output::default());
        // Only the leader times bakes and analyses, so the hold that it stored is preferred.
        let (stored, serial) = (&cx.release.status, report.progress.state.ledger.serial);
        let is_current = stored.ledger.as_ref().is_some_and(|it| it.serial == serial);
        report.hold = stored.hold.clone().filter(|_| is_current).or(report.hold);
        let Progress { state, members, .. } = &report.progress;
        Some(account_for(cx, &report, &forecast(cx, state, members)))
    })
}

/// Like [`explain`], for a `fleet` that has only some of the nodes. It takes the rollout's state
/// from the stored status, and forecasts no steps. `None` if the answer could depend on the other
/// nodes.
pub fn explain_apart(fleet: &Fleet, release: &str, now: Timestamp) -> Option<Explanation> {
    in_context(fleet, release, now, |cx| {
        let (stored, mut report) = (&cx.release.status, flow::as_reported(cx));
        report.hold.clone_from(&stored.hold);
        let is_clear = |member: &Member| {
            let is_due = member.next.is_some_and(|it| it.due == Due::Now);
            let wait = report.schedule.waits.get(member.node.name);
            member.node.liveness == member.node.status().and_then(|it| it.liveness)
                && (!is_due || matches!(wait, Some(Wait::Offline | Wait::Held(_) | Wait::Step)))
        };
        let is_known = stored.is_uneventful()
            && report.progress.state.to_status() == *stored
            && report.progress.members.iter().all(is_clear);
        is_known.then(|| account_for(cx, &report, &BTreeMap::new()))
    })
}

fn in_context(
    fleet: &Fleet,
    release: &str,
    now: Timestamp,
    explain: impl FnOnce(Context) -> Option<Explanation>,
) -> Option<Explanation> {
    let settings = Settings { confirmation: Duration::ZERO, ..Settings::default() };
    let (nodes, timers) = (observe::nodes(fleet), Timers::new(now));
    let round = Round::new(fleet, &nodes, &settings, &timers);
    explain(Context::new(&round, fleet.releases.get(release)?))
}

fn account_for(cx: Context, report: &ReleaseReport, forecast: &BTreeMap<&str, u32>) -> Explanation {
    let Progress { state, members, .. } = &report.progress;
    let account = |member: &Member| {
        let (node, version) = (member.node.name.clone(), member.installed.map(|it| &it.version));
        let failure = report.counts.failures.get(&node).map(|(_, why, it)| format!("{why}: {it}"));
        let (step, version) = (forecast.get(&*node).copied(), version.cloned());
        let (standing, reason, remedy) = judge(cx, report, member, step, failure.as_deref())?;
        let remedy = Some(remedy).filter(|it| !it.is_empty());
        Some(NodeAccount { node, standing, step, version, reason, remedy, failure })
    };
    let mut nodes: Vec<_> = members.iter().filter_map(account).collect();
    let has_had_turn = |it: &NodeAccount| it.standing <= Standing::InFlight;
    nodes.sort_by_key(|it| it.step.unwrap_or(if has_had_turn(it) { 0 } else { u32::MAX }));
    let (phase, message) = (report.summary.phase, report.summary.message.clone());
    Explanation { phase, message, revision: state.revision().cloned(), nodes }
}

fn judge(
    cx: Context,
    report: &ReleaseReport,
    member: &Member,
    step: Option<u32>,
    failure: Option<&str>,
) -> Judgement {
    use Standing::{Failed, InFlight, Leaving, Offline, RolledBack, Unsupported, Updated, Waiting};
    let state = &report.progress.state;
    let cause = state.breaker().message.as_deref();
    let is_aborting = member.must_go_back && state.breaker().is_open();
    let command = cx.command(if is_aborting { Control::Abort } else { Control::Retry });
    let again = format!("fix the cause, then run: {command}");
    let (stopped, is_back) =
        (advice(report, HoldReason::BreakerOpen), is_rolled_back(cx, state, member));
    let silent = "it has been silent since it was changed";
    match (member.silence, member.next.map(|it| it.due), failure) {
        (Some(Silence::Recent), ..) => say(Offline, silent, "wait, or bring it back"),
        (Some(Silence::Lost), ..) if !is_back => {
            say(Failed, silent, &format!("bring it back, or write it off with: {command}"))
        }
        _ if let Some(task) = member.taken => say(
            InFlight,
            &format!("it is running the {} task {}", task.spec.operation, task.id()),
            "",
        ),
        _ if is_back && !member.is_unhealthy => say(
            RolledBack,
            &format!("the revision was rolled back: {}", failure.or(cause)?),
            stopped,
        ),
        (_, Some(Due::Now), _) if member.unsupported.is_none() || member.must_go_back => {
            judge_wait(cx, report, member, step)
        }
        _ if let Some(why) = &member.unsupported => {
            let kept_off = member.node.is_kept_off(&cx.release.name);
            let advice = match kept_off {
                true => "run that command on the node",
                false => "change the release or the node, or deselect the node",
            };
            say(Unsupported, why, advice)
        }
        (_, Some(Due::Later), Some(why)) => {
            say(Failed, why, "fix the cause; it is tried again by itself")
        }
        (.., Some(why)) if cause.is_some() && !member.must_go_back => say(Failed, why, stopped),
        (.., Some(why)) => say(Failed, why, &again),
        _ if member.must_go_back => {
            say(Failed, "it cannot go back to the stable revision", "apply a good revision")
        }
        _ if !member.is_selected => {
            let remedy = member.installed.map(|_| advice(report, HoldReason::Approval))?;
            say(Leaving, "it is not selected, and still has the plugin", remedy)
        }
        _ if member.node.liveness.is_none() => say(
            Offline,
            "its sidecar has not registered",
            "check that a refit-sidecar pod runs on it",
        ),
        _ if let Some(it) = member.installed.filter(|_| member.has(state.revision())) => {
            say(Updated, &format!("it has the revision, and its health is {}", it.health), "")
        }
        _ if let Some(it) = cause => say(Waiting, &format!("the breaker is open: {it}"), stopped),
        _ => say(Waiting, "it has yet to stay healthy on the revision that it has", &again),
    }
}

fn judge_wait(
    cx: Context,
    report: &ReleaseReport,
    member: &Member,
    step: Option<u32>,
) -> Judgement {
    let (waiting, change) = match member.next?.purpose {
        Purpose::Rollback => (Standing::RollingBack, "its rollback"),
        Purpose::Deselect | Purpose::Delete => (Standing::Leaving, "the removal"),
        Purpose::Join => (Standing::Waiting, "the stable revision"),
        Purpose::Update => (Standing::Waiting, "the revision"),
    };
    let Some(wait) = report.schedule.waits.get(member.node.name) else {
        let standing = if member.unclaimed.is_empty() { waiting } else { Standing::InFlight };
        let remedy = advice(report, HoldReason::Fetching);
        return say(standing, &format!("it is being sent {change}"), remedy);
    };
    let say_so = |standing, remedy: &str| say(standing, &wait.describe(cx), remedy);
    match wait {
        Wait::Step => {
            let turn = match step {
                Some(step) if step as usize <= cx.rules.steps.len() => format!("in step {step}"),
                Some(_) => "after the last step".into(),
                None => "in a later step".into(),
            };
            let now = report.progress.state.ledger.steps.passed + 1;
            let remedy = report.hold.as_ref().map_or("wait for the step's nodes", Hold::advice);
            say(waiting, &format!("its turn is {turn}, and the rollout is in step {now}"), remedy)
        }
        Wait::Offline => say_so(Standing::Offline, "bring the node and its sidecar back"),
        Wait::Stalled => say_so(Standing::Offline, "look at its sidecar's log"),
        Wait::Drain(_) => say_so(Standing::InFlight, ""),
        Wait::Held(reason) => say_so(waiting, advice(report, *reason)),
        Wait::Dependency(it) => {
            say_so(waiting, &format!("roll out {} there, or correct dependsOn", it.name))
        }
        Wait::Dependent(other) => say_so(waiting, &format!("remove {other} first")),
        Wait::Budget | Wait::Zone if report.schedule.moving == 0 => {
            say_so(waiting, advice(report, HoldReason::BudgetFull))
        }
        Wait::Baseline
        | Wait::Budget
        | Wait::Zone
        | Wait::Window(_)
        | Wait::Holder
        | Wait::Busy(_) => say_so(waiting, "wait"),
    }
}

fn advice<'r>(report: &'r ReleaseReport, reason: HoldReason) -> &'r str {
    report.hold.as_ref().filter(|hold| hold.reason == reason).map_or("", Hold::advice)
}
