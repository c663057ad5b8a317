//! The crate's public API: a host, and what can be asked of it.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use refit_api::{Content, Digest, Disruption, PluginName, RevisionName, RevisionRef, Staging};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Changes, Config, Excerpt, Failure, Holders, Installed, OpenError, Plugins, Prepared, Probe,
    Progress, Request,
    activation::Outcome,
    artifact::sharing,
    drift::{self, Depth},
    kept_off, prepare, rescue,
    site::{Site, blocking, joined},
    state::State,
    supervisor::{Supervisor, interrupted},
    transaction::Goal,
};

/// How long opening waits for recovery, which then goes on by itself.
const BRIEF_RECOVERY: Duration = Duration::from_secs(1);

/// Cheap to clone. Changes take turns, and each runs to its end even if its future is dropped.
#[derive(Clone)]
pub struct Host(Arc<Supervisor>);

impl Host {
    /// Locks the state folder, recovers from a crash, repairs drift, and starts the installed
    /// plugins' children and health checks. An interrupted change is undone, unless it had come as
    /// far as its restarts: see [`Self::resume`].
    ///
    /// The program's `main` must start with [`run_shim_if_asked`](crate::run_shim_if_asked).
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        Self::open_with_shim(config, "/proc/self/exe".into()).await
    }

    /// Like [`Self::open`], but starts commands through the program `shim` and not through this
    /// one.
    pub async fn open_with_shim(config: Config, shim: PathBuf) -> Result<Self, OpenError> {
        let unreadable = OpenError::at(&config.state_dir);
        let open =
            move || State::gate(&config.state_dir).and_then(|_gate| Site::open(config, shim));
        let supervisor = Arc::new(Supervisor::new(blocking(open).await?));
        let plugins = supervisor.load().await.map_err(unreadable)?;
        let (host, turn) = (Self(supervisor.clone()), supervisor.turn.clone().lock_owned().await);
        tokio::spawn(drift::watch_all(Arc::downgrade(&supervisor), host.plugins()));
        // Before anything is reported, so that no status shows a plugin as merely missing.
        supervisor.kept_off.send_replace(
            supervisor.on_disk(|site| kept_off::list(&site.state.dir)).await.unwrap_or_default(),
        );
        tokio::spawn(kept_off::enforce(Arc::downgrade(&supervisor)));
        let recovery = tokio::spawn(async move {
            supervisor.recover(plugins).await;
            if let Err(error) = supervisor.on_disk(rescue::cli::install).await {
                tracing::warn!(%error, "cannot put refit-rescue into the state folder");
            }
            drop((supervisor, turn));
        });
        let _goes_on = tokio::time::timeout(BRIEF_RECOVERY, joined(recovery)).await;
        Ok(host)
    }

    pub(crate) fn site(&self) -> &Arc<Site> {
        &self.0.site
    }

    /// What was found when the host was opened.
    pub fn probe(&self) -> &Probe {
        &self.0.site.probe
    }

    /// The installed plugins. It changes only when something differs, and never shows a revision
    /// that is still on trial.
    pub fn plugins(&self) -> watch::Receiver<Plugins> {
        self.0.statuses.shown.subscribe()
    }

    /// The plugins that someone on the node keeps off it.
    pub fn kept_off(&self) -> watch::Receiver<Vec<PluginName>> {
        self.0.kept_off.subscribe()
    }

    /// Turns true 2 s before the host is told to reboot, and false again if that is given up.
    pub fn rebooting(&self) -> watch::Receiver<bool> {
        self.0.site.rebooting.subscribe()
    }

    /// The content of a revision that the host has kept.
    pub async fn kept(&self, revision: &RevisionRef) -> Option<Content> {
        let plugins: Vec<_> = self.plugins().borrow().keys().cloned().collect();
        let RevisionRef { name, hash, .. } = revision.clone();
        self.0
            .on_disk(move |site| {
                let kept =
                    plugins.iter().filter_map(|plugin| site.state.kept_manifest(plugin, &name));
                kept.map(|manifest| manifest.content).find(|content| content.hash() == hash)
            })
            .await
    }

    /// Downloads, verifies and unpacks a revision, unless the host has kept it, and checks that it
    /// can be installed. It writes only in the state folder. Drop the future to cancel it.
    pub async fn prepare(&self, request: Request, progress: Progress) -> Result<Prepared, Failure> {
        prepare::prepare(self.0.site.clone(), request, progress).await
    }

    /// The part of a cached file that a `Range` header asks for. The file is not hashed again here.
    pub async fn cached(&self, digest: &Digest, range: &str) -> io::Result<Option<Excerpt>> {
        let (digest, range) = (digest.clone(), range.to_owned());
        self.0.on_disk(move |site| sharing::excerpt(site, &digest, &range)).await
    }

    /// The one of `images` that a cached layer or manifest belongs to.
    pub async fn image_of(&self, part: &Digest, images: &[Digest]) -> Option<Digest> {
        let (part, images) = (part.clone(), images.to_vec());
        let find = move |site: &Site| {
            images.into_iter().find(|it| sharing::is_part_of(site, &part, it, 2))
        };
        self.0.on_disk(find).await
    }

    /// The signature that the cached file was last verified by.
    pub async fn cached_signature(&self, digest: &Digest) -> io::Result<Option<Vec<u8>>> {
        let digest = digest.clone();
        self.0.on_disk(move |site| sharing::signature(site, &digest)).await
    }

    /// Fetches into the cache, and no further. Drop the future to cancel it.
    pub async fn stage(
        &self,
        staging: &Staging,
        holders: Holders,
        progress: Progress,
    ) -> Result<(), Failure> {
        sharing::stage(self.site(), staging, holders, progress).await
    }

    /// Puts the revision in place, starts it and waits for its health. A failure is undone.
    /// If the revision is there already, what differs is repaired.
    ///
    /// `keep` is the stable revision. It fails as `Revoked` if `cancel` fires before the commit,
    /// and as `Interrupted` if [`Self::shutdown`] does.
    pub async fn install(
        &self,
        prepared: Prepared,
        keep: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> Result<Changes, Failure> {
        let Prepared { plugin, revision, granted, rehearsed, .. } = prepared;
        self.task(
            plugin,
            Goal::Install { revision, stable: keep, granted, rehearsed },
            Some(cancel),
        )
        .await
    }

    /// Stops the plugin, takes its files away and restores the originals. It need not be there.
    pub async fn remove(&self, plugin: PluginName) -> Result<Changes, Failure> {
        self.task(plugin, Goal::Remove, None).await
    }

    /// What a removal needs from the node.
    pub async fn disruption_of_removal(&self, plugin: &PluginName) -> Disruption {
        let plugin = plugin.clone();
        let record = self.0.on_disk(move |site| site.state.last_record(&plugin)).await;
        record.map(|record| record.content.disruption).unwrap_or_default()
    }

    /// Goes back to the kept stable revision, else to the previous one, else removes the plugin.
    /// It needs no network, waits for no health, and never reboots. A second call goes back again.
    pub async fn revert(&self, plugin: PluginName) -> Result<Changes, Failure> {
        let shown = self.0.statuses.get(&plugin).map(|installed| installed.revision);
        self.in_turn(plugin, |supervisor, plugin| async move {
            supervisor.recover_journals(&plugin).await?;
            let name = plugin.clone();
            let choose = move |site: &Site| {
                // A revert that was being resumed may have done the job meanwhile.
                let record =
                    site.state.record(&name)?.filter(|it| Some(&it.current) == shown.as_ref());
                io::Result::Ok(record.map(|record| {
                    let kept = |it| site.state.kept_in_any_variant(&name, it, record.variant);
                    Goal::Revert(record.fallbacks().find_map(kept).map(Box::new))
                }))
            };
            match supervisor.on_disk(choose).await? {
                Some(goal) => supervisor.change(&plugin, goal, None).await,
                None => Ok(Changes::new()),
            }
        })
        .await
    }

    /// Compares every byte, repairs, and gives what had drifted.
    pub async fn verify(&self, plugin: PluginName) -> Result<Changes, Failure> {
        self.in_turn(plugin, |supervisor, plugin| async move {
            supervisor.verify(&plugin, Depth::EveryByte).await
        })
        .await
    }

    /// The result of a change that an earlier sidecar began, and that was since resumed or rescued:
    /// an install of `revision`, or a removal if that is `None`. Waits for the change to end, and
    /// `cancel` revokes it. The result is given only once. With no result, the caller must make the
    /// change again.
    pub async fn resume(
        &self,
        plugin: PluginName,
        revision: Option<RevisionName>,
        cancel: CancellationToken,
    ) -> Option<Result<Changes, Failure>> {
        prepare::check_names([&*plugin]).ok()?;
        let revoke = async {
            cancel.cancelled().await;
            self.0.revoked.cancel();
            std::future::pending().await
        };
        let _turn = tokio::select! { turn = self.0.turn.lock() => turn, never = revoke => never };
        if self.0.closing.is_cancelled() {
            return Some(Err(interrupted()));
        }
        let outcome = self.0.on_disk(move |site| Outcome::take(&site.state, &plugin)).await;
        outcome.ok()?.filter(|outcome| outcome.revision == revision).map(|outcome| outcome.result)
    }

    /// Runs the checks now, and answers once they say `Healthy` or `Unhealthy`.
    /// `None` if the plugin is not running, or is stopped meanwhile.
    pub async fn check_now(&self, plugin: &PluginName) -> Option<Installed> {
        let _shown_in_plugins = self.0.ask(plugin)?.await.ok()?;
        self.0.statuses.get(plugin)
    }

    /// Undoes a change in progress, or leaves it to the next sidecar if it has come as far as its
    /// restarts. Then stops every child process, but no systemd unit. The reported health stays as
    /// it is.
    pub async fn shutdown(&self) {
        self.0.close().await;
    }

    async fn task(
        &self,
        plugin: PluginName,
        goal: Goal,
        cancel: Option<CancellationToken>,
    ) -> Result<Changes, Failure> {
        self.in_turn(plugin, |supervisor, plugin| async move {
            let forget_outcome = || drop(Outcome::take(&supervisor.site.state, &plugin));
            forget_outcome();
            let result = supervisor.change(&plugin, goal, cancel.as_ref()).await;
            // A sidecar that is stopping will report nothing.
            if !supervisor.closing.is_cancelled() {
                forget_outcome();
            }
            result
        })
        .await
    }

    async fn in_turn<Work: Future<Output = Result<Changes, Failure>> + Send + 'static>(
        &self,
        plugin: PluginName,
        work: impl FnOnce(Arc<Supervisor>, PluginName) -> Work,
    ) -> Result<Changes, Failure> {
        prepare::check_names([&*plugin])?;
        let (turn, work) = (self.0.turn.clone(), work(self.0.clone(), plugin));
        joined(tokio::spawn(async move {
            let _turn = turn.lock().await;
            work.await
        }))
        .await
    }
}
