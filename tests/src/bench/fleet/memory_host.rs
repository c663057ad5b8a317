//! A host on which a change takes no time, and the tally that all such hosts keep together.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::Mutex;
use refit_api::{
    Arch, Capability, Content, Digest, Disruption, Health, InventoryAnswer, NodeClass, PluginName,
    Reason, RevisionName, RevisionRef, System,
};
use refit_host::{Changes, Failure, Installed, Plugins, Probe, Progress, Request};
use refit_inventory::Inventory;
use refit_sidecar::Host;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Every host has the same inventory.
static INVENTORY: LazyLock<(Inventory, Digest)> = LazyLock::new(|| {
    let inventory = crate::bench::inventory::of_a_server();
    let hash = inventory.hash();
    (inventory, hash)
});

/// What the hosts have been asked since the tally was last replaced.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// When the first sidecar had heard a dispatch and read its task.
    pub(super) first_dispatch: Option<Instant>,
    /// When each install began, which is right after its claim.
    pub(super) installs: Vec<Instant>,
    /// How many installs succeed, before all the others fail.
    pub(super) successes: Option<usize>,
}

#[derive(Clone)]
pub(super) struct MemoryHost {
    probe: Probe,
    plugins: watch::Sender<Plugins>,
    previous: Arc<Mutex<Plugins>>,
    rebooting: watch::Sender<bool>,
    tally: watch::Sender<Tally>,
}

impl MemoryHost {
    pub(super) fn new(tally: watch::Sender<Tally>) -> Self {
        use Capability::{Exec, KernelModules, PersistentState, Root, Shell, Systemd};
        let system = System {
            arch: Arch::AMD64,
            os: "ubuntu".into(),
            os_like: vec!["debian".into()],
            os_version: "24.04".into(),
            kernel: "6.8.0-51-generic".into(),
        };
        let capabilities = vec![Root, Systemd, Exec, Shell, PersistentState, KernelModules];
        Self {
            probe: Probe { system, capabilities, class: NodeClass::Server },
            plugins: watch::Sender::default(),
            previous: Arc::default(),
            rebooting: watch::Sender::default(),
            tally,
        }
    }

    /// Installs or removes a plugin, and returns what was installed before.
    fn put(&self, plugin: &PluginName, installed: Option<Installed>) -> Option<Installed> {
        let mut before = None;
        self.plugins.send_modify(|plugins| {
            before = match installed {
                Some(installed) => plugins.insert(plugin.clone(), installed),
                None => plugins.remove(plugin),
            };
        });
        before
    }
}

impl Host for MemoryHost {
    type Prepared = Request;

    fn probe(&self) -> &Probe {
        &self.probe
    }

    fn plugins(&self) -> watch::Receiver<Plugins> {
        self.plugins.subscribe()
    }

    fn kept_off(&self) -> watch::Receiver<Vec<PluginName>> {
        watch::channel(Vec::new()).1
    }

    fn rebooting(&self) -> watch::Receiver<bool> {
        self.rebooting.subscribe()
    }

    /// It keeps no content, so each task reads its revision from the API server.
    async fn kept(&self, _: &RevisionRef) -> Option<Content> {
        self.tally.send_modify(|tally| _ = tally.first_dispatch.get_or_insert_with(Instant::now));
        None
    }

    async fn prepare(&self, it: Request, _: Progress) -> Result<(Request, Disruption), Failure> {
        Ok((it, Disruption::None))
    }

    async fn install(
        &self,
        Request { plugin, revision, variant, content, .. }: Request,
        _: Option<RevisionName>,
        _: CancellationToken,
    ) -> Result<Changes, Failure> {
        let mut fails = false;
        self.tally.send_modify(|tally| {
            fails = tally.successes.is_some_and(|limit| tally.installs.len() >= limit);
            tally.installs.push(Instant::now());
        });
        if fails {
            let message = "the plugin did not become healthy".into();
            return Err(Failure { reason: Reason::Unhealthy, message });
        }
        let installed = Installed {
            revision,
            variant,
            labels: Default::default(),
            health: Health::Healthy,
            lapse: None,
            drift: None,
        };
        let before = self.put(&plugin, Some(installed));
        self.previous.lock().extend(before.map(|before| (plugin, before)));
        Ok(content.files.iter().map(|file| format!("~ {}", file.path)).collect())
    }

    async fn resume(
        &self,
        _: PluginName,
        _: Option<RevisionName>,
        _: CancellationToken,
    ) -> Option<Result<Changes, Failure>> {
        None
    }

    async fn disruption_of_removal(&self, _: &PluginName) -> Disruption {
        Disruption::None
    }

    async fn remove(&self, plugin: PluginName) -> Result<Changes, Failure> {
        self.previous.lock().remove(&plugin);
        self.revert(plugin).await
    }

    async fn revert(&self, plugin: PluginName) -> Result<Changes, Failure> {
        self.put(&plugin, self.previous.lock().remove(&plugin));
        Ok(Changes::new())
    }

    async fn verify(&self, _: PluginName) -> Result<Changes, Failure> {
        Ok(Changes::new())
    }

    async fn check_now(&self, plugin: &PluginName) -> Option<Installed> {
        self.plugins.borrow().get(plugin).cloned()
    }

    async fn inventory_hash(&self) -> Digest {
        INVENTORY.1.clone()
    }

    async fn answer_inventory(&self, base: Option<&Digest>) -> Result<InventoryAnswer, Failure> {
        refit_inventory::answer(&INVENTORY.0, None, base).map_err(|error| Failure {
            reason: Reason::InventoryFailed,
            message: error.to_string().into(),
        })
    }
}
