//! How far an activation has come, and how it ended, for whoever carries on after a crash.

use std::{collections::BTreeMap, io};

use refit_api::{PluginName, RevisionName};
use serde::{Deserialize, Serialize};

use crate::{
    Changes, Failure,
    state::{State, paths},
};

/// Each is a file beside the pending journal, and goes with it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mark {
    /// `afterApply` may have run.
    Hooked,
    /// All is in place, and the restarts or the reboot are due. The change can be resumed.
    Started,
    /// A boot has begun with the change in place. It gets no second one.
    Tried,
    /// The node has booted once more, since the boot that undid the change had read its files.
    Rebooted,
    /// `Started` under another name, which takes no space: it must be undone.
    Condemned,
    /// All is back, and the restarts or the reboot are due again.
    Undone,
}

/// What ran before the restarts and the reboot. Whatever differs now has had its turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Before {
    pub(super) boot: String,
    /// Each unit that is to restart, with its invocation id.
    pub(super) units: BTreeMap<String, String>,
}

impl Mark {
    pub(super) fn path(self, plugin: &PluginName, transaction: u32) -> String {
        paths::file(plugin, &format!("{transaction:08x}.{self:?}"))
    }
}

/// The result of a task's change, kept until the sidecar that is to report it has it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// `None` for a removal.
    pub(crate) revision: Option<RevisionName>,
    pub(crate) result: Result<Changes, Failure>,
}

impl Outcome {
    /// The first one stands, since it has the cause.
    pub(super) fn keep(&self, state: &State, plugin: &PluginName) -> io::Result<()> {
        let path = Self::path(plugin);
        state.root.stat(&path)?.map_or_else(|| state.write(&path, self), |_| Ok(()))
    }

    pub(crate) fn take(state: &State, plugin: &PluginName) -> io::Result<Option<Self>> {
        let outcome = state.read(&Self::path(plugin));
        state.root.remove_file(&Self::path(plugin)).and(outcome)
    }

    fn path(plugin: &PluginName) -> String {
        format!("/outcomes/{plugin}.json")
    }
}
