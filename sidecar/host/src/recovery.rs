//! The way on after a restart of the sidecar.

use std::io;

use refit_api::{Health, PluginName};

use crate::{
    Installed, activation::Activation, drift::Depth, rescue::timer, supervisor::Supervisor,
};

impl Supervisor {
    /// Ends what an earlier sidecar left unfinished, repairs drift, and runs every plugin.
    /// One that cannot be put in order is shown as unhealthy, and stops no other.
    pub(crate) async fn recover(&self, plugins: Vec<PluginName>) {
        let mut resumable = Vec::new();
        for plugin in plugins {
            match Activation::pending(&self.site, &plugin).await {
                // Last, since it waits for health, which may depend on the others.
                Ok(Some(change)) if change.can_resume() => resumable.push((plugin, change)),
                _ => self.restore(&plugin).await,
            }
        }
        for (plugin, change) in resumable {
            tracing::info!(%plugin, "resuming a change");
            match self.finish(&plugin, &change, Some(&self.revoked)).await {
                Ok(changes) => change.save_outcome(Ok(changes)),
                Err(failure) => drop(self.give_up(&plugin, failure).await),
            }
            if !self.closing.is_cancelled() {
                self.restore(&plugin).await;
            }
        }
        if self.site.has_systemd() {
            timer::disarm(&self.site).await;
        }
    }

    async fn restore(&self, plugin: &PluginName) {
        if self.undo(plugin).await.is_ok() {
            let _shown_in_plugins = self.verify(plugin, Depth::EveryByte).await;
            self.run(plugin).await;
        }
    }

    /// Shows every installed plugin as of unknown health, and gives all that have a folder.
    pub(crate) async fn load(&self) -> io::Result<Vec<PluginName>> {
        self.on_disk(|site| site.state.teach(&site.redactor)).await?;
        for (plugin, record) in self.on_disk(|site| site.state.records(None)).await? {
            self.statuses.show(&plugin, Some(Installed::new(&record, Health::Unknown)));
        }
        self.on_disk(|site| site.state.plugins()).await
    }
}
