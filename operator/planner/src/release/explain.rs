//! The planner's reasons, for people: where each node stands, why, and what would move it.

use std::time::Duration;

use jiff::Timestamp;
use refit_api::{Control, Hold, HoldReason, NodeName, Phase, RevisionName, Topology};
use serde::Serialize;

use super::{
    advance::forecast,
    context::Context,
    flow,
    member::{Due, Member, Purpose, Silence},
    report::{Report, describe_wait, is_rolled_back},
    schedule::{Calendar, Wait},
    target::Target,
};
use crate::{Fleet, Settings, observe, output::Output, round::Round, timers::Timers};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// As the operator would report them now. For an invalid spec, the message is the cause.
    pub phase: Phase,
    pub message: String,
    pub revision: Option<RevisionName>,
    /// What will not work as it was probably meant.
    pub warnings: Vec<String>,
    /// The nodes that the release selects or has dealings with, in the order of its rollout.
    pub nodes: Vec<NodeAccount>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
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

/// Plans one release as the operator would, and writes nothing. To preview an edit, insert it into
/// the fleet first, with the stored object's metadata and status.
pub fn explain(fleet: &Fleet, release: &str, now: Timestamp) -> Option<Explanation> {
    let settings = Settings { confirmation: Duration::ZERO, ..Settings::default() };
    let (nodes, timers) = (observe::nodes(fleet), Timers::new(now));
    let round = Round::new(fleet, &nodes, &settings, &timers);
    let cx = Context::new(&round, fleet.releases.get(release)?);
    let report = flow::decide(cx, &mut Output::default());
    let (state, stored) = (&report.state, &cx.release.status);
    // Bakes and analyses are timed by the leader, so only its word on them is true.
    let is_current = stored.ledger.as_ref().is_some_and(|it| it.serial == state.ledger.serial);
    let hold = stored.hold.as_ref().filter(|_| is_current).or(report.hold.as_ref());
    let forecast = forecast(cx, state, &report.members);
    let account = |member: &Member| {
        let node = member.node.name.clone();
        let failure =
            report.counts.failures.get(&node).map(|(_, reason, it)| format!("{reason}: {it}"));
        let step = forecast.get(&*node).copied();
        let (standing, reason, remedy) =
            Case { cx, report: &report, member, hold, step }.judge(failure.as_deref())?;
        let (version, remedy) = (
            member.installed.map(|it| it.version.clone()),
            Some(remedy).filter(|it| !it.is_empty()),
        );
        Some(NodeAccount { node, standing, step, version, reason, remedy, failure })
    };
    let mut nodes: Vec<_> = report.members.iter().filter_map(account).collect();
    nodes.sort_by_key(|it| {
        it.step.unwrap_or(if it.standing <= Standing::InFlight { 0 } else { u32::MAX })
    });
    let (phase, message) = (report.summary.phase, report.summary.message.clone());
    let warnings = warnings(cx, &report.members);
    Some(Explanation { phase, message, revision: state.revision().cloned(), warnings, nodes })
}

fn warnings(cx: Context, members: &[Member]) -> Vec<String> {
    let labels = || members.iter().filter(|it| it.is_eligible()).map(|it| &it.node.node.labels);
    let mut warnings = Vec::from_iter(left_over_digest(cx));
    for (number, step) in (1..).zip(&cx.rules.steps) {
        if step.node_selector.as_ref().is_some_and(|it| !labels().any(|labels| it.matches(labels)))
        {
            warnings.push(format!(
                "the nodeSelector of step {number} matches no node, so the rollout will wait there"
            ));
        }
    }
    if let Some(Topology { key, .. }) = &cx.rules.topology
        && !labels().any(|it| it.contains_key(key))
    {
        warnings.push(format!("no node has the label {key}, so they all count as one zone"));
    }
    if let Calendar::ClosedUntil(opening) = Calendar::at(&cx.rules.windows, cx.timers.now) {
        warnings
            .push(format!("nothing starts before the next maintenance window, at {opening:.0}"));
    }
    warnings
}

/// Goes by the stored content and the spec, since whoever asks may not read the stored URLs.
fn left_over_digest(cx: Context) -> Option<String> {
    let desired = cx.release.desired.as_ref().ok()?;
    let status = &cx.release.status;
    let old = [&status.revision, &status.stable_revision].map(|it| Target::stored(cx, it.as_ref()));
    let old = old
        .into_iter()
        .flatten()
        .find(|it| it.revision.content.version != desired.revision.content.version)?;
    let (version, new) = (&old.revision.content.version, &desired.revision.content);
    let old_builds = || {
        old.revision.content.with_variants().flat_map(|it| &it.artifacts).flat_map(|it| &it.builds)
    };
    let artifact = new.with_variants().flat_map(|it| &it.artifacts).find(|artifact| {
        artifact.builds.iter().filter(|build| old_builds().any(|it| it == *build)).any(|build| {
            let urls = |version| desired.downloads.urls(&build.digest, version);
            old.downloads.map_or_else(|| urls(version), |_| old.urls(&build.digest))
                != urls(&new.version)
        })
    })?;
    let is_over = status.revision.as_ref() == Some(&desired.revision.reference.name)
        && status.nodes.updated > 0;
    (!is_over).then(|| format!(
        "artifact {} has the same digest as in version {version}, and another URL; if its content has changed, update the digest",
        artifact.name
    ))
}

struct Case<'c> {
    cx: Context<'c>,
    report: &'c Report<'c>,
    member: &'c Member<'c>,
    hold: Option<&'c Hold>,
    step: Option<u32>,
}

impl Case<'_> {
    /// The standing, the reason and the remedy.
    fn judge(&self, failure: Option<&str>) -> Option<(Standing, String, String)> {
        use Standing::{
            Failed, InFlight, Leaving, Offline, RolledBack, Unsupported, Updated, Waiting,
        };
        let (cx, state, member) = (self.cx, &self.report.state, self.member);
        let control = if member.must_go_back && state.breaker().is_open() {
            Control::Abort
        } else {
            Control::Retry
        };
        let again = format!("fix the cause, then run: {}", cx.command(control));
        let (stopped, cause) =
            (self.advice(HoldReason::BreakerOpen), state.breaker().message.as_deref());
        let (standing, reason, remedy): (_, String, &str) =
            match (member.next.map(|it| it.due), failure) {
                _ if member.silence == Some(Silence::Recent) => (
                    Offline,
                    "it has been silent since it was changed".into(),
                    "wait, or bring it back",
                ),
                _ if member.silence == Some(Silence::Lost)
                    && !is_rolled_back(cx, state, member) =>
                {
                    let remedy =
                        format!("bring it back, or write it off with: {}", cx.command(control));
                    return Some((
                        Failed,
                        "it has been silent since it was changed".into(),
                        remedy,
                    ));
                }
                _ if let Some(task) = member.taken => (
                    InFlight,
                    format!("it is running the {} task {}", task.spec.operation, task.id()),
                    "",
                ),
                _ if is_rolled_back(cx, state, member) => (
                    RolledBack,
                    format!("the revision was rolled back: {}", failure.or(cause)?),
                    &stopped,
                ),
                (Some(Due::Now), _) if member.unsupported.is_none() || member.must_go_back => {
                    return Some(self.judge_wait());
                }
                _ if let Some(why) = &member.unsupported => (
                    Unsupported,
                    why.clone(),
                    "change the release or the node, or deselect the node",
                ),
                (Some(Due::Later), Some(why)) => {
                    (Failed, why.into(), "fix the cause; it is tried again by itself")
                }
                (_, Some(why)) => (
                    Failed,
                    why.into(),
                    if cause.is_some() && !member.must_go_back { &stopped } else { &again },
                ),
                _ if member.must_go_back => (
                    Failed,
                    "it cannot go back to the stable revision".into(),
                    "apply a good revision",
                ),
                _ if !member.is_selected => {
                    member.installed?;
                    (
                        Leaving,
                        "it is not selected, and still has the plugin".into(),
                        &self.advice(HoldReason::Approval),
                    )
                }
                _ if member.node.liveness.is_none() => (
                    Offline,
                    "its sidecar has not registered".into(),
                    "check that a refit-sidecar pod runs on it",
                ),
                _ if member.has(state.revision()) => (
                    Updated,
                    format!("it has the revision, and its health is {}", member.installed?.health),
                    "",
                ),
                _ if let Some(cause) = cause => {
                    (Waiting, format!("the breaker is open: {cause}"), &stopped)
                }
                _ => (
                    Waiting,
                    "it has yet to stay healthy on the revision that it has".into(),
                    &again,
                ),
            };
        Some((standing, reason, remedy.into()))
    }

    fn judge_wait(&self) -> (Standing, String, String) {
        let (member, step_now) = (self.member, self.report.state.ledger.steps.passed + 1);
        let (waiting, change) = match member.next.map(|it| it.purpose) {
            Some(Purpose::Rollback) => (Standing::RollingBack, "its rollback"),
            Some(Purpose::Deselect | Purpose::Delete) => (Standing::Leaving, "the removal"),
            Some(Purpose::Join) => (Standing::Waiting, "the stable revision"),
            Some(Purpose::Update) | None => (Standing::Waiting, "the revision"),
        };
        let Some(wait) = self.report.schedule.waits.get(member.node.name) else {
            let standing = if member.unclaimed.is_empty() { waiting } else { Standing::InFlight };
            return (
                standing,
                format!("it is being sent {change}"),
                self.advice(HoldReason::Fetching),
            );
        };
        let (standing, remedy) = match wait {
            Wait::Step => {
                let turn = match self.step.filter(|it| *it as usize <= self.cx.rules.steps.len()) {
                    Some(step) => format!("in step {step}"),
                    None => "after the last step".into(),
                };
                let remedy = self.hold.map_or("wait for the step's nodes", Hold::advice).into();
                return (
                    waiting,
                    format!("its turn is {turn}, and the rollout is in step {step_now}"),
                    remedy,
                );
            }
            Wait::Offline => (Standing::Offline, "bring the node and its sidecar back".into()),
            Wait::Stalled => (Standing::Offline, "look at its sidecar's log".into()),
            Wait::Drain(_) => (Standing::InFlight, String::new()),
            Wait::Held(reason) => (waiting, self.advice(*reason)),
            Wait::Dependency(it) => {
                (waiting, format!("roll out {} there, or correct dependsOn", it.name))
            }
            Wait::Dependent(other) => (waiting, format!("remove {other} first")),
            Wait::Budget | Wait::Zone => (waiting, self.advice(HoldReason::BudgetFull)),
            Wait::Window(_) | Wait::Holder | Wait::Busy(_) => (waiting, "wait".into()),
        };
        (standing, describe_wait(self.cx, wait), remedy)
    }

    fn advice(&self, reason: HoldReason) -> String {
        self.hold.filter(|hold| hold.reason == reason).map_or("", Hold::advice).into()
    }
}
