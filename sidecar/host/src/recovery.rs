//! Recovery when the sidecar starts: ends unfinished changes, and starts the plugins.

use std::io;

use refit_api::{Health, PluginName};

use crate::{
    Installed, activation::Activation, drift::Depth, package_manager::WorkDir, rescue::timer,
    site::Site, supervisor::Supervisor,
};

/// In the state folder: the boot in which a sidecar last started.
const LAST_BOOT: &str = "/boot.json";

fn depth_at_start(site: &Site) -> Depth {
    let (last, boot) = (site.state.read::<String>(LAST_BOOT).ok().flatten(), site.boot_id().ok());
    if last != boot {
        let _only_a_help = site.state.write(LAST_BOOT, &boot);
    }
    if last.is_some() && last != boot { Depth::AfterBoot } else { Depth::EveryByte }
}

impl Supervisor {
    /// Ends what an earlier sidecar left unfinished, repairs drift, and runs every plugin.
    /// One that cannot be put in order is shown as unhealthy, and stops no other.
    pub(crate) async fn recover(&self, plugins: Vec<PluginName>) {
        let (mut resumable, depth) = (Vec::new(), self.on_disk(depth_at_start).await);
        for plugin in plugins {
            match Activation::pending(&self.site, &plugin).await {
                // Resumed last, since it waits for health, which may depend on the other plugins.
                Ok(Some(change)) if change.can_resume() => resumable.push((plugin, change)),
                _ => self.restore(&plugin, depth).await,
            }
        }
        for (plugin, change) in resumable {
            tracing::info!(%plugin, "resuming a change");
            match self.finish(&plugin, &change, Some(&self.revoked)).await {
                Ok(changes) => change.save_outcome(Ok(changes)),
                Err(failure) => drop(self.give_up(&plugin, failure).await),
            }
            if !self.closing.is_cancelled() {
                self.restore(&plugin, depth).await;
            }
        }
        if self.site.has_systemd() {
            timer::disarm(&self.site).await;
        }
    }

    async fn restore(&self, plugin: &PluginName, depth: Depth) {
        if self.undo(plugin).await.is_ok() {
            let _shown_in_plugins = self.verify(plugin, depth).await;
            self.run(plugin).await;
        }
    }

    /// Shows every installed plugin with unknown health. Returns all the plugins that have a state
    /// folder, installed or not.
    pub(crate) async fn load(&self) -> io::Result<Vec<PluginName>> {
        let _harmless = self.on_disk(|site| WorkDir::clear_all(&site.root)).await;
        self.on_disk(|site| site.state.register_secrets(&site.redactor)).await?;
        for (plugin, record) in self.on_disk(|site| site.state.records(None)).await? {
            self.statuses.show(&plugin, Some(Installed::new(&record, Health::Unknown)));
        }
        self.on_disk(|site| site.state.plugins()).await
    }
}
