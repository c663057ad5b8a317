//! A journaled change that is not committed yet, and what is known of it.

use std::{io, sync::Arc};

use refit_api::{Disruption, PluginName};

use super::mark::{Before, Mark};
use crate::{
    Changes, Failure,
    record::Record,
    site::{Site, blocking},
    systemd::{Systemd, unit},
    transaction::Journal,
};

#[derive(Clone)]
pub(crate) struct Activation {
    pub(super) site: Arc<Site>,
    pub(super) plugin: PluginName,
    pub(crate) journal: Arc<Journal>,
    /// The plugin's record from before the change.
    pub(crate) old: Option<Arc<Record>>,
}

impl Activation {
    pub(crate) fn new(
        site: &Arc<Site>,
        plugin: &PluginName,
        journal: Arc<Journal>,
    ) -> io::Result<Self> {
        let old = site.state.record(plugin)?.map(Arc::new);
        Ok(Self { site: site.clone(), plugin: plugin.clone(), journal, old })
    }

    /// Loads the plugin's uncommitted change, if it has one.
    pub(crate) async fn pending(site: &Arc<Site>, plugin: &PluginName) -> io::Result<Option<Self>> {
        let (site, plugin) = (site.clone(), plugin.clone());
        let new = move || {
            Journal::pending(&site, &plugin)?
                .map(|it| Self::new(&site, &plugin, it.into()))
                .transpose()
        };
        blocking(new).await
    }

    /// The plugin's record after the commit. `None` for a removal.
    pub(crate) fn record(&self) -> Option<&Record> {
        self.journal.record.as_ref()
    }

    pub(crate) async fn changes(&self) -> Changes {
        self.on_disk(|it| it.journal.changes(&it.site)).await
    }

    /// What the undo could not restore.
    pub(crate) async fn leftovers(&self) -> Vec<String> {
        self.on_disk(|it| it.journal.leftovers(&it.site, true)).await
    }

    /// The units of a revision's own services.
    pub(super) fn units(&self, record: Option<&Record>) -> Vec<String> {
        let services = record.iter().flat_map(|record| &record.content.services);
        services
            .filter(|_| self.site.has_systemd())
            .map(|it| unit::name(&self.plugin, it))
            .collect()
    }

    pub(super) fn involves_systemd(&self) -> bool {
        let has_units = |record| !self.units(record).is_empty();
        has_units(self.record())
            || has_units(self.old.as_deref())
            || !self.journal.effects.restart.is_empty()
            || self.reboots()
    }

    pub(crate) fn reboots(&self) -> bool {
        self.journal.effects.disruption == Disruption::Reboot && self.site.has_systemd()
    }

    pub(super) fn systemd(&self) -> Systemd {
        Systemd(self.site.clone())
    }

    /// Writes on this thread, so that no write is still under way when a cancelled activation is
    /// undone.
    pub(super) fn mark(&self, mark: Mark, before: Before) -> io::Result<()> {
        self.site.state.write(&self.path(mark), &before)
    }

    pub(super) fn read(&self, mark: Mark) -> io::Result<Option<Before>> {
        self.site.state.read(&self.path(mark))
    }

    pub(super) fn path(&self, mark: Mark) -> String {
        mark.path(&self.plugin, self.journal.id)
    }

    pub(super) fn warn(&self, result: Result<(), Failure>) {
        if let Err(failure) = result {
            tracing::error!(plugin = %self.plugin, %failure, "going on despite a failure");
        }
    }

    pub(super) async fn on_disk<T: Send + 'static>(&self, work: fn(&Self) -> T) -> T {
        let this = self.clone();
        blocking(move || work(&this)).await
    }
}
