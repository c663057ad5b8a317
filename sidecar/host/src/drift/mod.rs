//! Drift: finds where a host no longer is as a plugin left it, and repairs that as one more change.

mod backoff;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Weak,
    time::{Duration, Instant, UNIX_EPOCH},
};

use backoff::Backoff;
use refit_api::{PluginName, Reason};
use tokio::sync::watch;

use crate::{
    Changes, Failure, Plugins,
    change::Keeper,
    site::Site,
    state::{Record, Revision, backoff_path},
    transaction::{self, Differences, Goal},
};

/// Looking takes at most one part in this many of the time.
const THRIFT: u32 = 100;
/// How long to leave a comparison or a repair that failed, if nothing changes meanwhile.
const RETRY: Duration = Duration::from_mins(1);

/// What is remembered of one plugin between looks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vigil {
    interval: Duration,
    due: Instant,
    /// The fingerprint at the last comparison.
    seen: Option<u64>,
    /// When to compare again even if it is the same.
    retry: Option<Instant>,
}

impl Vigil {
    pub(crate) fn new(record: &Record) -> Self {
        let interval = record.content.health.interval.duration();
        Self { interval, due: Instant::now() + interval, seen: None, retry: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Reads contents only if the metadata has changed.
    Glance,
    EveryByte,
}

/// Looks at each plugin when it is due, until the host is dropped or closed.
pub(crate) async fn patrol(keeper: Weak<Keeper>, mut plugins: watch::Receiver<Plugins>) {
    while let Some(keeper) = keeper.upgrade().filter(|it| !it.closing.is_cancelled()) {
        let vigils = keeper.vigils.lock().clone();
        let next = vigils.into_iter().min_by_key(|(_, vigil)| vigil.due);
        let due = next.as_ref().map_or(Instant::now() + RETRY, |(_, vigil)| vigil.due);
        if let Some((plugin, _)) = next.filter(|_| due <= Instant::now()) {
            let _turn = keeper.turn.lock().await;
            let _shown_in_plugins = keeper.verify(&plugin, Depth::Glance).await;
            continue;
        }
        drop(keeper);
        let _due_or_changed = tokio::time::timeout_at(due.into(), plugins.changed()).await;
    }
}

impl Keeper {
    /// Repairs the plugin, and gives what had drifted. The caller holds the turn.
    pub(crate) async fn verify(
        &self,
        plugin: &PluginName,
        depth: Depth,
    ) -> Result<Changes, Failure> {
        let (name, last) = (plugin.clone(), self.vigils.lock().get(plugin).copied());
        let began = Instant::now();
        let record = self.on_disk(move |site| site.state.record(&name)).await;
        // The error may pass, as a lack of descriptors does, and so the watch goes on.
        let record = record.inspect_err(|error| {
            tracing::warn!(%plugin, %error, "cannot look for drift");
            let later = last.map(|vigil| Vigil { due: Instant::now() + vigil.interval, ..vigil });
            self.vigils.lock().extend(later.map(|vigil| (plugin.clone(), vigil)));
        })?;
        let Some(record) = record else {
            self.vigils.lock().remove(plugin);
            return Ok(Changes::new());
        };
        let mut vigil = last.unwrap_or_else(|| Vigil::new(&record));
        let is_thorough = depth == Depth::EveryByte || vigil.retry.is_some_and(|at| at <= began);
        let (name, seen) = (plugin.clone(), vigil.seen.filter(|_| !is_thorough));
        let look = move |site: &Site| {
            // First, so that a write during the comparison is noticed at the next look.
            let print = fingerprint(site, &record);
            (print, (seen != Some(print)).then(|| compare(site, &name, &record)))
        };
        let (print, comparison) = self.on_disk(look).await;
        let pause = vigil.interval.max(began.elapsed() * THRIFT);
        vigil.seen = Some(print);

        let result = match comparison {
            None => Ok(Changes::new()),
            Some(comparison) => {
                vigil.retry = None;
                let result = self.answer(plugin, comparison, &mut vigil).await;
                result.inspect_err(|failure| {
                    tracing::warn!(%plugin, %failure, "drift is not repaired");
                    vigil.retry.get_or_insert(Instant::now() + RETRY);
                    self.complain(plugin, failure);
                })
            }
        };
        vigil.due = Instant::now() + pause;
        self.vigils.lock().insert(plugin.clone(), vigil);
        result
    }

    pub(crate) fn complain(&self, plugin: &PluginName, failure: &Failure) {
        if !self.closing.is_cancelled() {
            self.roster.complain(plugin, format!("drift is not repaired: {failure}").into());
        }
    }

    async fn answer(
        &self,
        plugin: &PluginName,
        comparison: Result<(Revision, Differences), Failure>,
        vigil: &mut Vigil,
    ) -> Result<Changes, Failure> {
        let (revision, Differences { drifted, disturbs, obstacle }) = comparison?;
        let mut is_contested = false;
        if !drifted.is_empty() {
            let (name, list) = (plugin.clone(), drifted.join(", "));
            is_contested =
                self.on_disk(move |site| admit(site, &name, disturbs)).await.map_err(|wait| {
                    vigil.retry = Some(Instant::now() + wait);
                    let advice = "stop that and install it again, or take it out of the release";
                    Failure::new(
                        Reason::Drifted,
                        format!("something else keeps changing it; {advice}: {list}"),
                    )
                })?;
            tracing::info!(%plugin, drifted = list, "repairing drift");
            self.change(plugin, Goal::Repair(revision.into()), None).await?;
            vigil.seen = None;
            self.roster.note_repair(plugin, format!("repaired: {list}").into());
        }
        obstacle.map_or(Ok(()), Err)?;
        if !is_contested {
            self.roster.withdraw_complaint(plugin);
        }
        Ok(drifted)
    }
}

/// Whether the repair is a contested one, or else how long it has to wait.
fn admit(site: &Site, plugin: &PluginName, disturbs: bool) -> Result<bool, Duration> {
    let path = backoff_path(plugin);
    let mut backoff: Backoff = site.state.read(&path).ok().flatten().unwrap_or_default();
    let (now, boot) =
        (UNIX_EPOCH.elapsed().unwrap_or_default(), site.boot_id().unwrap_or_default());
    let verdict = backoff.admit(now, &boot, disturbs);
    // A repair would fail on the same disk.
    site.state
        .write(&path, &backoff)
        .unwrap_or_else(|error| tracing::warn!(%error, "cannot count a repair"));
    verdict.map(|()| backoff.is_contested())
}

fn compare(
    site: &Site,
    plugin: &PluginName,
    record: &Record,
) -> Result<(Revision, Differences), Failure> {
    let Some(revision) = site.state.kept(plugin, &record.current.name, record.variant) else {
        let message = "the revision's copy in the state folder is damaged; install it again";
        return Err(Failure::new(Reason::WriteFailed, message));
    };
    transaction::differences(site, plugin, &revision).map(|differences| (revision, differences))
}

/// Changes whenever anything that the plugin holds does: no write, `chmod` or `chown` can keep a
/// file's `ctime`.
fn fingerprint(site: &Site, record: &Record) -> u64 {
    let mut print = DefaultHasher::new();
    for path in record.files.keys().chain(record.edits.keys()) {
        let stat = site.root.stat(path).ok().flatten();
        stat.map(|it| (it.st_dev, it.st_ino, it.st_size, it.st_ctime, it.st_ctime_nsec))
            .hash(&mut print);
    }
    for name in record.sysctls.keys() {
        transaction::read_sysctl(&site.root, name).ok().hash(&mut print);
    }
    print.finish()
}
