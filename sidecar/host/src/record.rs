//! What an installed plugin holds on the host, and what it can go back to.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
};

use refit_api::{Content, EnvVar, Labels, PluginName, RevisionName, RevisionRef};
use serde::{Deserialize, Serialize};

use crate::{
    containerd::Installation,
    process::Command,
    resource::{Holdings, Kind, Moves},
    root::Root,
    site::Site,
    state::{
        State,
        paths::{self, BACKOFF, BACKUP, COMMITTED, INSTALLED},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) current: RevisionRef,
    pub(crate) variant: Option<u32>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(crate) labels: Labels,
    /// The chosen variant's content, tailored to this node.
    pub(crate) content: Content,
    /// Where containerd was found, if the plugin configures it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) containerd: Option<Installation>,
    pub(crate) previous: Option<RevisionName>,
    pub(crate) stable: Option<RevisionName>,
    #[serde(flatten)]
    pub(crate) holdings: Holdings,
}

/// The part of a journal that matters after its commit.
#[derive(Deserialize)]
pub(crate) struct Committed {
    /// Null for a removal. The field is required, so that a damaged journal cannot be taken for a
    /// removal.
    #[serde(deserialize_with = "Option::deserialize")]
    record: Option<Record>,
}

impl Record {
    /// The revisions to go back to, best first.
    pub(crate) fn fallbacks(&self) -> impl Iterator<Item = &RevisionName> {
        self.stable.iter().chain(&self.previous)
    }

    pub(crate) fn command(&self, site: &Site, argv: &[String], env: &[EnvVar]) -> Command {
        let variables = site.variables_with(&self.content.version, &self.labels);
        Command::of_plugin(site, &variables, (argv, env), |path| self.holdings.files.holds(path))
    }

    /// Updates its paths for the folders that the host has moved since.
    pub(crate) fn followed(mut self, root: &Root) -> Self {
        self.holdings.follow(&mut Moves::new(root));
        self
    }
}

impl State {
    /// What the last committed change left. `None` if the plugin is not installed.
    pub(crate) fn record(&self, plugin: &PluginName) -> io::Result<Option<Record>> {
        for name in [COMMITTED, INSTALLED] {
            if let Some(Committed { record }) = self.read(&paths::file(plugin, name))? {
                return Ok(record);
            }
        }
        let lost =
            || self.root.blame(&paths::file(plugin, INSTALLED), io::ErrorKind::NotFound.into());
        self.root.stat(&paths::file(plugin, BACKUP))?.map_or(Ok(None), |_| Err(lost()))
    }

    /// The latest record that can be read, for callers that must go on even if the plugin's state
    /// is damaged.
    pub(crate) fn last_record(&self, plugin: &PluginName) -> Option<Record> {
        let read = |name| self.read::<Committed>(&paths::file(plugin, name)).ok()?;
        [COMMITTED, INSTALLED, BACKUP].into_iter().find_map(read)?.record
    }

    /// The [`Self::last_record`] of every plugin except `but`.
    pub(crate) fn records(
        &self,
        but: Option<&PluginName>,
    ) -> io::Result<BTreeMap<PluginName, Record>> {
        let plugins = self.plugins()?.into_iter().filter(|plugin| Some(plugin) != but);
        Ok(plugins.filter_map(|it| Some((it.clone(), self.last_record(&it)?))).collect())
    }

    /// Deletes the files that `record` has no use for, and keeps its backup and the reserve.
    pub(crate) fn collect_garbage(
        &self,
        plugin: &PluginName,
        record: Option<&Record>,
    ) -> io::Result<()> {
        let path = |name: &str| paths::file(plugin, name);
        if let Some(record) = record {
            let mut needed = record.holdings.state_files();
            needed.extend([INSTALLED, BACKUP, BACKOFF, paths::LOST_AT_BOOT].map(String::from));
            let revisions = || record.fallbacks().chain([&record.current.name]);
            (self.root.list(&paths::folder(plugin))?.iter())
                .filter(|it| {
                    !needed.contains(it) && !revisions().any(|name| paths::is_pack_of(name, it))
                })
                .try_for_each(|name| self.root.remove_tree(&path(name)))?;
            let [original, copy] = [INSTALLED, BACKUP].map(|name| self.path(&path(name)));
            let (wanted, found) =
                (fs::read(&original)?, fs::File::open(&copy).map(io::BufReader::new));
            if !found.is_ok_and(|it| it.bytes().map_while(Result::ok).eq(wanted)) {
                self.root.remove_tree(&path(BACKUP))?;
                fs::copy(original, copy)?;
            }
        } else {
            self.root.remove_tree(&paths::folder(plugin))?;
        }
        self.fill_reserve()
    }
}
