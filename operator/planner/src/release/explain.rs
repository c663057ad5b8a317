//! The planner's reasons, for people: where each node stands, why, and what would move it.

use jiff::Timestamp;
use refit_api::{Controls, Health, Hold, HoldReason, NodeName, Phase, RevisionName, Topology};
use serde::Serialize;

use super::{
    Assessment, Context, assess, controls, dependency,
    gates::Wait,
    goal::{Goal, Lane, Turn},
    member::Member,
    silence::Silence,
    state::State,
    steps,
    window::{self, Calendar},
    with_context,
};
use crate::{
    Fleet, Settings, node,
    round::{Orders, Round},
    timers::Timers,
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// As the operator would report them now. For an invalid spec, the message is the cause.
    pub phase: Phase,
    pub message: String,
    pub revision: Option<RevisionName>,
    /// Whether `refit.dev/promote` would approve anything now.
    pub awaits_approval: bool,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Standing {
    Updated,
    InFlight,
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
    let (nodes, settings, timers) = (node::survey(fleet), Settings::default(), Timers::new(now));
    let round = Round::new(fleet, &nodes, &settings, &timers);
    with_context(&round, fleet.releases.get(release)?, |cx| {
        let Assessment { progress, verdict, members, goals, waits } =
            assess(cx, &mut Orders::default());
        let (phase, message) = (verdict.phase, verdict.message);
        let Some((state, findings)) = progress else {
            return Some(Explanation {
                phase,
                message,
                revision: None,
                awaits_approval: false,
                warnings: Vec::new(),
                nodes: Vec::new(),
            });
        };
        // Bakes and analyses are timed by the leader, so only its word on them is true.
        let stored = cx.release.status.hold.as_ref().filter(|_| state.is_stored(cx.release));
        let hold = stored.or(findings.hold.as_ref());
        let forecast = steps::forecast(cx, &state, &members, &goals);
        let account = |(member, goal): (&Member, &Option<Goal>)| {
            let (name, step) = (member.node.name, forecast.get(&**member.node.name).copied());
            let case = Case {
                cx,
                state: &state,
                member,
                goal: goal.as_ref(),
                wait: waits.get(name),
                hold,
                step,
            };
            let (standing, reason, remedy) = case.judge()?;
            let version = member.installed.map(|plugin| plugin.version.clone());
            Some(NodeAccount { node: name.clone(), standing, step, version, reason, remedy })
        };
        let mut nodes: Vec<_> = members.iter().zip(&goals).filter_map(account).collect();
        nodes.sort_by_key(|account| {
            account.step.unwrap_or(if account.standing <= Standing::InFlight {
                0
            } else {
                u32::MAX
            })
        });
        let (awaits_approval, warnings) = (findings.awaits_approval, warnings(cx, &members));
        Some(Explanation {
            phase,
            message,
            revision: state.revision,
            awaits_approval,
            warnings,
            nodes,
        })
    })
}

fn warnings(cx: &Context, members: &[Member]) -> Vec<String> {
    let labels = || members.iter().filter(|it| it.is_eligible()).map(|it| &it.node.node.labels);
    let mut warnings = Vec::new();
    for (number, step) in (1..).zip(&cx.rules.steps) {
        if step.node_selector.as_ref().is_some_and(|it| !labels().any(|labels| it.matches(labels)))
        {
            warnings.push(format!(
                "the nodeSelector of step {number} matches no node, so the rollout will wait there"
            ));
        }
    }
    if let Some(Topology { key, .. }) =
        cx.rules.topology.as_ref().filter(|it| !labels().any(|labels| labels.contains_key(&it.key)))
    {
        warnings.push(format!("no node has the label {key}, so they all count as one zone"));
    }
    if let Calendar::ClosedUntil(opening) = window::at(&cx.rules.windows, cx.round.timers.now) {
        warnings
            .push(format!("nothing starts before the next maintenance window, at {opening:.0}"));
    }
    warnings
}

struct Case<'c> {
    cx: &'c Context<'c, 'c>,
    state: &'c State,
    member: &'c Member<'c>,
    goal: Option<&'c Goal<'c>>,
    wait: Option<&'c Wait<'c>>,
    hold: Option<&'c Hold>,
    step: Option<u32>,
}

type Judgement = (Standing, String, Option<String>);

fn because(
    standing: Standing,
    reason: impl Into<String>,
    remedy: impl Into<String>,
) -> Option<Judgement> {
    Some((standing, reason.into(), Some(remedy.into()).filter(|remedy| !remedy.is_empty())))
}

impl Case<'_> {
    fn judge(&self) -> Option<Judgement> {
        let (member, revision) = (self.member, self.state.revision.as_ref());
        let retry = || {
            format!(
                "fix the cause, then run: {}",
                controls::command(self.cx, self.state, Controls::RETRY)
            )
        };
        let failure = member
            .outcome
            .as_deref()
            .and_then(|it| Some(format!("{}: {}", it.reason?, it.message.as_deref()?)));
        let blamed = self.cx.release.status.failures.iter().find(|it| it.node == *member.node.name);

        if matches!(member.silence, Some(Silence::Holding | Silence::Lost)) {
            let remedy = format!(
                "bring it back, or write it off with: {}",
                controls::command(self.cx, self.state, Controls::RETRY)
            );
            return because(Standing::Failed, "it has been silent since it was changed", remedy);
        }
        if let Some(task) = member.taken {
            return because(
                Standing::InFlight,
                format!("it is running the {} task {}", task.spec.operation, task.id()),
                "",
            );
        }
        if let Some(lack) = &member.lack {
            return because(
                Standing::Unsupported,
                lack,
                "change the release or the node, or deselect the node",
            );
        }
        match self.goal {
            Some(goal) if goal.turn == Turn::Never => because(Standing::Failed, failure?, retry()),
            Some(goal) if goal.turn == Turn::Later => {
                because(Standing::Failed, failure?, "fix the cause; it is tried again by itself")
            }
            Some(goal) => self.judge_wait(goal),
            None if !member.selected => {
                member.installed?;
                because(
                    Standing::Leaving,
                    "it is not selected, and still has the plugin",
                    self.hold_message(HoldReason::Approval),
                )
            }
            None if member.node.liveness.is_none() => because(
                Standing::Offline,
                "its sidecar has not registered",
                "check that a refit-sidecar pod runs on it",
            ),
            None if member.has(revision) => match member.installed? {
                plugin if plugin.health == Health::Unhealthy => {
                    let why = plugin.lapse.as_ref().map_or("", |lapse| &lapse.message);
                    because(
                        Standing::Failed,
                        format!("it has the revision, and is unhealthy: {why}"),
                        retry(),
                    )
                }
                plugin => because(
                    Standing::Updated,
                    format!("it has the revision, and its health is {}", plugin.health),
                    "",
                ),
            },
            None if let Some(it) = blamed.filter(|_| self.state.breaker.is_open()) => because(
                Standing::Failed,
                format!("{}: {}", it.reason, it.message),
                self.hold_message(HoldReason::BreakerOpen),
            ),
            None if self.state.breaker.is_open() => {
                let cause = self.state.breaker.message.as_deref().unwrap_or_default();
                because(
                    Standing::Waiting,
                    format!("the breaker is open: {cause}"),
                    self.hold_message(HoldReason::BreakerOpen),
                )
            }
            None => {
                because(Standing::Failed, "it is unhealthy on the stable revision too", retry())
            }
        }
    }

    fn judge_wait(&self, goal: &Goal) -> Option<Judgement> {
        let waiting = if goal.target.is_some() { Standing::Waiting } else { Standing::Leaving };
        let Some(wait) = self.wait else {
            let change = match goal.lane {
                Lane::Forward => "the revision",
                _ if goal.target.is_some() => "the stable revision",
                _ => "the removal",
            };
            let has_task = !self.member.unclaimed.is_empty();
            let standing = if has_task { Standing::InFlight } else { waiting };
            let last_try = self.hold_message(HoldReason::Fetching);
            return because(standing, format!("it is being sent {change}"), last_try);
        };
        match wait {
            Wait::Offline => {
                let liveness = self.member.node.liveness?;
                because(
                    Standing::Offline,
                    format!("its liveness is {liveness}, and its task waits in the queue"),
                    "bring the node and its sidecar back",
                )
            }
            Wait::Stalled => because(
                Standing::Offline,
                "it did not claim its task, or its download stalled",
                "look at its sidecar's log",
            ),
            Wait::Held(reason) => because(
                waiting,
                format!("the rollout is held: {reason}"),
                self.hold_message(*reason),
            ),
            Wait::Step
                if let Some(hold) = self.hold.filter(|it| it.reason != HoldReason::Baking) =>
            {
                let step = self.state.ledger.steps_passed + 1;
                because(
                    waiting,
                    format!("it comes after step {step}, which is held: {}", hold.reason),
                    &*hold.message,
                )
            }
            Wait::Step => {
                let (step, now) =
                    (self.step.unwrap_or_default(), self.state.ledger.steps_passed + 1);
                let turn = if step as usize > self.cx.rules.steps.len() {
                    "after the last step".into()
                } else {
                    format!("in step {step}")
                };
                let remedy = self.hold.map_or("wait for the step's nodes", |hold| &hold.message);
                because(
                    waiting,
                    format!("its turn is {turn}, and the rollout is in step {now}"),
                    remedy,
                )
            }
            Wait::Dependency(it) => {
                let wanted = dependency::describe(self.cx.round.fleet, it);
                because(
                    waiting,
                    format!("it needs {wanted} to be healthy first"),
                    format!("roll out {} there, or correct dependsOn", it.name),
                )
            }
            Wait::Dependent(other) => because(
                waiting,
                format!("{other} depends on the plugin there"),
                format!("remove {other} first"),
            ),
            Wait::Window(opening) => because(
                waiting,
                "it is outside the maintenance windows",
                format!("wait until {opening:.0}"),
            ),
            Wait::Holder => because(
                waiting,
                "it waits to get its artifacts from a peer, and those are busy or still fetching them",
                "wait for the Pending tasks of its zone",
            ),
            Wait::Busy => because(waiting, "it is running another task", "wait for that task"),
            Wait::Budget => {
                because(waiting, "the budget is full", self.hold_message(HoldReason::BudgetFull))
            }
            Wait::Zone => because(
                waiting,
                "its zone's budget is full, or it is another zone's turn",
                self.hold_message(HoldReason::BudgetFull),
            ),
            Wait::Drain(_) => because(
                Standing::InFlight,
                "it is being drained",
                self.hold_message(HoldReason::Draining),
            ),
        }
    }

    fn hold_message(&self, reason: HoldReason) -> &str {
        self.hold.filter(|hold| hold.reason == reason).map_or("", |hold| &hold.message)
    }
}
