//! Recovers a plugin's part of the state folder when a journal cannot be read.

use std::io;

use refit_api::PluginName;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::journal::Journal;
use crate::{
    record::{Committed, Record},
    resource::{Holdings, Kind, salvage_files},
    site::Site,
    state::{
        Manifest, Pack, State, is_damage,
        paths::{self, BACKUP, COMMITTED, INSTALLED, JOURNAL_BACKUP, ORIGINALS, PENDING},
    },
};

/// Puts its backup in the place of each damaged journal, and says which those were. No change of
/// the plugin may be under way.
pub(crate) fn recover_journals(site: &Site, plugin: &PluginName) -> io::Result<Option<String>> {
    let state = &site.state;
    let outcomes = [
        restore::<Journal>(state, plugin, PENDING, JOURNAL_BACKUP)?,
        restore::<Journal>(state, plugin, COMMITTED, JOURNAL_BACKUP)?,
        restore::<Committed>(state, plugin, INSTALLED, BACKUP)?,
    ];
    if outcomes.iter().flatten().any(|(_, has_backup)| !has_backup) {
        salvage(site, plugin)?;
    }
    let names = Vec::from_iter(outcomes.into_iter().flatten().map(|(name, _)| name)).join(" and ");
    Ok((!names.is_empty()).then(|| format!("recovered from damage to {names} in the state folder")))
}

/// `None` if the journal is sound. Otherwise its name, and whether its backup was sound.
fn restore<T: DeserializeOwned>(
    state: &State,
    plugin: &PluginName,
    name: &'static str,
    backup: &str,
) -> io::Result<Option<(&'static str, bool)>> {
    let (path, backup) = (paths::file(plugin, name), paths::file(plugin, backup));
    match state.read::<T>(&path) {
        Err(error) if is_damage(&error) => state.set_aside(&path)?,
        // Only `installed.json` outlasts a change, so only that file counts as damaged when it is
        // missing.
        Ok(None) if name == INSTALLED && state.root.stat(&backup)?.is_some() => {}
        _ => return Ok(None),
    }
    let is_sound = matches!(state.read::<T>(&backup), Ok(Some(_)));
    if is_sound {
        state.root.rename(&backup, &path)?
    } else {
        state.root.remove_tree(&backup)?
    }
    Ok(Some((name, is_sound)))
}

/// With no record left, makes one of the newest revision and of the originals. Only the journal
/// knew the old values of keys and sysctls. Originals that no record names are set aside.
fn salvage(site: &Site, plugin: &PluginName) -> io::Result<()> {
    let state = &site.state;
    let mut names = state.root.list(&paths::folder(plugin))?;
    let path = |name: &str| paths::file(plugin, name);
    names.sort_by_key(|it| {
        state.root.stat(&path(it)).ok().flatten().map(|it| (it.st_ctime, it.st_ctime_nsec))
    });
    let packs = |ending| {
        let names = names.iter().filter(move |it| it.ends_with(ending));
        names.filter_map(|it| state.root.open_file(&path(it)).ok().map(Pack))
    };
    if state.last_record(plugin).is_none()
        && let Some(manifest) =
            packs(".revision").filter_map(|it| it.index::<Manifest>().ok()).next_back()
    {
        let files = salvage_files(&site.root, &manifest, packs(ORIGINALS))?;
        let record = Record {
            content: manifest.chosen().clone(),
            current: manifest.reference,
            variant: manifest.variant,
            labels: manifest.labels,
            containerd: None,
            previous: None,
            stable: None,
            holdings: Holdings { files, ..Holdings::default() },
        };
        state.write(&path(INSTALLED), &json!({"record": record}))?;
    }
    let needed = state.last_record(plugin).map(|it| it.holdings.state_files()).unwrap_or_default();
    let mut unnamed = names.iter().filter(|it| it.ends_with(ORIGINALS) && !needed.contains(it));
    unnamed.try_for_each(|name| state.set_aside(&path(name)))
}
