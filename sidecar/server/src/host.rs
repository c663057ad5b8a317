//! What the driver asks of a host. The fleet benchmark has one in memory beside the real one.

use refit_api::{
    Content, Digest, Disruption, InventoryAnswer, PluginName, RevisionName, RevisionRef,
};
use refit_host::{Changes, Failure, Installed, Plugins, Prepared, Probe, Progress, Request};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

type Changed = Result<Changes, Failure>;

/// Each method is documented on the method of the same name of [`refit_host::Host`].
pub trait Host: Clone + Send + Sync + 'static {
    /// A revision that is ready to be installed.
    type Prepared: Send;

    fn probe(&self) -> &Probe;
    fn plugins(&self) -> watch::Receiver<Plugins>;
    fn kept_off(&self) -> watch::Receiver<Vec<PluginName>>;
    fn rebooting(&self) -> watch::Receiver<bool>;
    fn kept(&self, revision: &RevisionRef) -> impl Future<Output = Option<Content>> + Send;
    /// Also says what the install needs from the node.
    fn prepare(
        &self,
        request: Request,
        progress: Progress,
    ) -> impl Future<Output = Result<(Self::Prepared, Disruption), Failure>> + Send;
    fn install(
        &self,
        prepared: Self::Prepared,
        keep: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> impl Future<Output = Changed> + Send;
    fn resume(
        &self,
        plugin: PluginName,
        revision: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> impl Future<Output = Option<Changed>> + Send;
    fn disruption_of_removal(&self, plugin: &PluginName)
    -> impl Future<Output = Disruption> + Send;
    fn remove(&self, plugin: PluginName) -> impl Future<Output = Changed> + Send;
    fn revert(&self, plugin: PluginName) -> impl Future<Output = Changed> + Send;
    fn verify(&self, plugin: PluginName) -> impl Future<Output = Changed> + Send;
    fn check_now(&self, plugin: &PluginName) -> impl Future<Output = Option<Installed>> + Send;
    fn inventory_hash(&self) -> impl Future<Output = Digest> + Send;
    fn answer_inventory(
        &self,
        base: Option<&Digest>,
    ) -> impl Future<Output = Result<InventoryAnswer, Failure>> + Send;
}

impl Host for refit_host::Host {
    type Prepared = Prepared;

    fn probe(&self) -> &Probe {
        self.probe()
    }

    fn plugins(&self) -> watch::Receiver<Plugins> {
        self.plugins()
    }

    fn kept_off(&self) -> watch::Receiver<Vec<PluginName>> {
        self.kept_off()
    }

    fn rebooting(&self) -> watch::Receiver<bool> {
        self.rebooting()
    }

    async fn kept(&self, revision: &RevisionRef) -> Option<Content> {
        self.kept(revision).await
    }

    async fn prepare(
        &self,
        request: Request,
        progress: Progress,
    ) -> Result<(Prepared, Disruption), Failure> {
        let prepared = self.prepare(request, progress).await?;
        let disruption = prepared.disruption();
        Ok((prepared, disruption))
    }

    async fn install(
        &self,
        prepared: Prepared,
        keep: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> Changed {
        self.install(prepared, keep, cancel).await
    }

    async fn resume(
        &self,
        plugin: PluginName,
        revision: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> Option<Changed> {
        self.resume(plugin, revision, cancel).await
    }

    async fn disruption_of_removal(&self, plugin: &PluginName) -> Disruption {
        self.disruption_of_removal(plugin).await
    }

    async fn remove(&self, plugin: PluginName) -> Changed {
        self.remove(plugin).await
    }

    async fn revert(&self, plugin: PluginName) -> Changed {
        self.revert(plugin).await
    }

    async fn verify(&self, plugin: PluginName) -> Changed {
        self.verify(plugin).await
    }

    async fn check_now(&self, plugin: &PluginName) -> Option<Installed> {
        self.check_now(plugin).await
    }

    async fn inventory_hash(&self) -> Digest {
        self.inventory_hash().await
    }

    async fn answer_inventory(&self, base: Option<&Digest>) -> Result<InventoryAnswer, Failure> {
        self.answer_inventory(base).await
    }
}
