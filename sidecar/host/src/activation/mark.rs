//! How far an activation has come, and how it ended, for whoever carries on after a crash.

use std::{collections::BTreeMap, io};

use refit_api::{PluginName, RevisionName};
use serde::{Deserialize, Serialize};

use crate::{
    Changes, Failure,
    state::{State, paths},
};

/// Each mark is a file beside the pending journal, and is deleted with it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mark {
    /// `afterApply` may have run.
    Hooked,
    /// All is in place, and the restarts or the reboot are due. The change can be resumed.
    Started,
    /// The change has had its one trial boot.
    Tried,
    /// The undo has asked for one more boot, because the boot that undid the change had already
    /// read its files.
    Rebooted,
    /// The change must be undone. This is the `Started` file renamed, which works on a full disk.
    Condemned,
    /// All is back, and the restarts or the reboot are due again.
    Undone,
}

/// The boot and the unit runs from before the restarts. If an id differs now, that reboot or
/// restart has happened.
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
    /// Never overwrites an earlier outcome, since the first one has the root cause.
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
