//! Gets a plugin's part of the state folder past a journal that cannot be read.

use std::io;

use refit_api::PluginName;

use super::journal::Journal;
use crate::{
    record::Committed,
    resource::{Kind, set_aside_originals},
    state::{
        State, is_damage,
        paths::{self, BACKUP, COMMITTED, INSTALLED, PENDING},
    },
};

/// Sets what is damaged aside, and says so. The backup takes the record's place. With none, the
/// plugin counts as not installed. No change of the plugin may be under way.
pub(crate) fn mend(state: &State, plugin: &PluginName) -> io::Result<Option<String>> {
    let path = |name| paths::file(plugin, name);
    let is_damaged = |name: &&str| {
        let result = match *name {
            PENDING | COMMITTED => state.read::<Journal>(&paths::file(plugin, name)).map(drop),
            _ => state.read::<Committed>(&paths::file(plugin, name)).map(drop),
        };
        result.is_err_and(|error| is_damage(&error))
    };
    let mut damaged =
        Vec::from_iter([PENDING, COMMITTED, INSTALLED].into_iter().filter(is_damaged));
    let is_lost =
        state.root.stat(&path(INSTALLED))?.is_none() && state.root.stat(&path(BACKUP))?.is_some();
    if damaged.is_empty() && !is_lost {
        return Ok(None);
    }
    let names = if damaged.is_empty() { INSTALLED.into() } else { damaged.join(" and ") };
    damaged.extend([BACKUP].into_iter().filter(is_damaged));
    let needed = state.last_record(plugin).map(|it| it.holdings.state_files());
    set_aside_originals(state, plugin, &needed.unwrap_or_default())?;
    damaged.into_iter().try_for_each(|name| state.set_aside(&path(name)))?;
    if state.root.stat(&path(INSTALLED))?.is_none() && state.root.stat(&path(BACKUP))?.is_some() {
        state.root.rename(&path(BACKUP), &path(INSTALLED))?;
    }
    Ok(Some(format!("recovered from damage to {names} in the state folder")))
}
