//! Each way in which a node can wait for its next task.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Dependency, HoldReason, Message, NodeName, PluginName, Reason, TaskName};

use crate::release::{context::Context, dependency};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wait<'a> {
    Offline,
    Stalled,
    Held(HoldReason),
    Dependency(&'a Dependency),
    Dependent(&'a PluginName),
    /// For a later step.
    Step,
    Window(Timestamp),
    /// For another task on the node.
    Busy(Option<TaskName>),
    Budget,
    /// For its zone's budget, or its zone's turn.
    Zone,
    /// For a look at its workloads, before the change.
    Baseline,
    /// For a node that can serve its artifacts.
    Holder,
    Drain(Message),
}

pub(crate) type Waits<'a> = BTreeMap<&'a NodeName, Wait<'a>>;

impl Wait<'_> {
    pub(crate) fn describe(&self, cx: Context) -> String {
        match self {
            Self::Offline => "it is not online, and its task waits in the queue".into(),
            Self::Stalled => "it did not claim its task, or its download stalled".into(),
            Self::Held(reason) => format!("the rollout is held: {reason}"),
            Self::Step => "its turn is in a later step".into(),
            Self::Dependency(it) => {
                format!("waiting for {} to be healthy first", dependency::describe(cx.fleet, it))
            }
            Self::Dependent(other) => {
                format!("waiting for {other}, which depends on the plugin, to leave")
            }
            Self::Window(opening) => {
                format!("outside the maintenance windows; the next opens at {opening:.0}")
            }
            Self::Busy(Some(task)) => format!("waiting for the task {task} to end"),
            Self::Busy(None) => "waiting for another task to end".into(),
            Self::Baseline => "checking that pods work there before the change".into(),
            Self::Budget => "the budget is full".into(),
            Self::Zone => "its zone's budget is full, or it is another zone's turn".into(),
            Self::Holder => {
                "the peers that would serve its artifacts are busy, or still fetching them".into()
            }
            Self::Drain(obstacle) => format!("draining: {obstacle}"),
        }
    }

    /// The reason that a task is given when it is withdrawn for this wait.
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Offline => Reason::NodeOffline,
            Self::Stalled => Reason::Stalled,
            _ => Reason::Held,
        }
    }
}
