//! The files, links and folders that a plugin holds, and what they have replaced.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{attributes::Attributes, root::Owner, state::Item};

/// Its paths are resolved, so two spellings of one file have one owner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Files {
    /// Its files and links, each with what was there before the plugin.
    pub(super) files: BTreeMap<String, Option<Box<Original>>>,
    /// The folders that it needs and that Refit made, for it or for another plugin.
    pub(crate) folders: BTreeSet<String>,
    /// The folders whose owner it has set.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) given_away: BTreeSet<String>,
    /// Those of its files that Refit derives from its services and sysctls.
    pub(super) derived: BTreeSet<String>,
    /// What it has put at each path, to tell that from someone's later file.
    pub(super) replacements: BTreeMap<String, Item>,
    /// Those of its files that come from Secrets.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) secrets: BTreeSet<String>,
    #[serde(skip)]
    pub(super) endangered: Vec<(String, Endangered)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Original {
    /// The transaction whose pack has the content.
    pub(super) pack: u32,
    pub(super) item: Item,
    pub(super) owner: Owner,
    /// `None` if 0.1.0 saved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attributes: Option<Attributes>,
}

/// What a planned change would destroy at a path, and so has to be copied first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endangered {
    /// The host's own file. With a text, that is the file without the plugin's keys.
    Original(Option<String>),
    /// An original that a newer one has taken the place of.
    Outdated(Box<Original>),
    /// The plugin's file, as someone else has changed it.
    Changed,
}

impl Files {
    pub(crate) fn holds(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub(super) fn original(&self, path: &str) -> Option<&Original> {
        self.files.get(path)?.as_deref()
    }
}
