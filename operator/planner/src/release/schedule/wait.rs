//! Each way in which a node can wait for its next task.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Dependency, HoldReason, Message, NodeName, PluginName, Reason, TaskName};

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
    /// For a node that can serve its artifacts.
    Holder,
    Drain(Message),
}

pub(crate) type Waits<'a> = BTreeMap<&'a NodeName, Wait<'a>>;

impl Wait<'_> {
    /// What a task that is withdrawn for this says.
    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Offline => Reason::NodeOffline,
            Self::Stalled => Reason::Stalled,
            _ => Reason::Held,
        }
    }
}
