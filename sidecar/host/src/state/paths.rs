//! Where a plugin's files are in the state folder.

use refit_api::{PluginName, RevisionName};

// A journal has these three names in turn. Each rename is one atomic decision.

/// The host may be partly changed. Recovery undoes it.
pub(crate) const PENDING: &str = "pending.json";
/// The change stands. Recovery clears away what it set aside.
pub(crate) const COMMITTED: &str = "committed.json";
/// Only the record in it still matters.
pub(crate) const INSTALLED: &str = "installed.json";
/// A copy of `installed.json`, since nothing else records what the host had before the plugin.
pub(crate) const BACKUP: &str = "backup.json";
/// A copy of the journal, for as long as it is pending or committed.
pub(crate) const JOURNAL_BACKUP: &str = "journal-backup.json";
/// The ending of a pack of the host's own files.
pub(crate) const ORIGINALS: &str = ".originals";
/// How often the plugin's drift has been repaired lately.
pub(crate) const BACKOFF: &str = "drift.json";
/// Has the id of a boot in which the plugin's files were put back too late to take effect.
pub(crate) const LOST_AT_BOOT: &str = "lost-at-boot.json";

/// Whether a plugin's or a revision's name can be a file's.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

pub(crate) fn folder(plugin: &PluginName) -> String {
    format!("/plugins/{plugin}")
}

pub(crate) fn file(plugin: &PluginName, name: &str) -> String {
    format!("/plugins/{plugin}/{name}")
}

pub(crate) fn revision(plugin: &PluginName, name: &RevisionName, variant: Option<u32>) -> String {
    let variant = variant.map(|index| format!("@{index}")).unwrap_or_default();
    file(plugin, &format!("{name}{variant}.revision"))
}

/// Whether a file of this name holds one of the revision's variants.
pub(crate) fn is_pack_of(revision: &RevisionName, file: &str) -> bool {
    file.strip_suffix(".revision").and_then(|stem| stem.split('@').next()) == Some(revision)
}
