//! Drift: finds where a host no longer is as a plugin left it, and repairs that as one more change.

mod backoff;
pub(crate) mod schedule;

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Weak,
    time::{Duration, Instant, UNIX_EPOCH},
};

use backoff::Backoff;
use refit_api::{PluginName, Reason};
use schedule::Schedule;
use tokio::sync::watch;

use crate::{
    Changes, Failure, Plugins,
    record::Record,
    resource::Kind,
    site::Site,
    state::{Revision, paths},
    supervisor::Supervisor,
    transaction::{self, Differences, Goal},
};

/// Looking for drift takes at most 1/`TIME_SHARE` of the time.
const TIME_SHARE: u32 = 100;
/// How long to leave a comparison or a repair that failed, if nothing changes meanwhile.
const RETRY: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Reads contents only if the metadata has changed.
    Metadata,
    EveryByte,
    /// Like `EveryByte`, for the first look since the host has booted.
    AfterBoot,
}

/// Looks at each plugin when it is due, until the host is dropped or closed.
pub(crate) async fn watch_all(supervisor: Weak<Supervisor>, mut plugins: watch::Receiver<Plugins>) {
    while let Some(supervisor) = supervisor.upgrade().filter(|it| !it.closing.is_cancelled()) {
        let schedules = supervisor.schedules.lock().clone();
        let next = schedules.into_iter().min_by_key(|(_, schedule)| schedule.due);
        let due = next.as_ref().map_or(Instant::now() + RETRY, |(_, schedule)| schedule.due);
        if let Some((plugin, _)) = next.filter(|_| due <= Instant::now()) {
            let _turn = supervisor.turn.lock().await;
            let _shown_in_plugins = supervisor.verify(&plugin, Depth::Metadata).await;
            continue;
        }
        drop(supervisor);
        let _due_or_changed = tokio::time::timeout_at(due.into(), plugins.changed()).await;
    }
}

impl Supervisor {
    /// Repairs the plugin, and gives what had drifted. The caller holds the turn.
    pub(crate) async fn verify(
        &self,
        plugin: &PluginName,
        depth: Depth,
    ) -> Result<Changes, Failure> {
        let (began, last) = (Instant::now(), self.schedules.lock().get(plugin).copied());
        let read = || {
            let name = plugin.clone();
            self.on_disk(move |site| {
                site.state.record(&name).map(|it| it.map(|it| it.followed(&site.root)))
            })
        };
        let mut record = read().await;
        if record.is_err() && self.recover_journals(plugin).await.is_ok() {
            record = read().await;
        }
        // The error may be temporary, such as a lack of file descriptors, so look again later.
        let record = record.inspect_err(|error| {
            tracing::warn!(%plugin, %error, "cannot look for drift");
            let later = last
                .map(|schedule| Schedule { due: Instant::now() + schedule.interval, ..schedule });
            self.schedules.lock().extend(later.map(|schedule| (plugin.clone(), schedule)));
        })?;
        let Some(record) = record else {
            self.schedules.lock().remove(plugin);
            return Ok(Changes::new());
        };
        let mut schedule = last.unwrap_or_else(|| Schedule::new(&record));
        let is_thorough = depth != Depth::Metadata || schedule.retry.is_some_and(|at| at <= began);
        let (name, seen) = (plugin.clone(), schedule.seen.filter(|_| !is_thorough));
        let look = move |site: &Site| {
            // First, so that a write during the comparison is noticed at the next look.
            let mut hasher = DefaultHasher::new();
            record.holdings.fingerprint(&site.root, &mut hasher);
            let fingerprint = hasher.finish();
            (
                fingerprint,
                began.elapsed(),
                (seen != Some(fingerprint)).then(|| compare(site, &name, &record)),
            )
        };
        let (fingerprint, fingerprint_cost, comparison) = self.on_disk(look).await;
        // A single comparison, as after an install, is a one-off. Only repeated ones lengthen the
        // pause.
        let is_repeated = std::mem::replace(&mut schedule.has_compared, comparison.is_some());
        let cost = if is_repeated { began.elapsed() } else { fingerprint_cost };
        let pause = schedule.interval.max(cost * TIME_SHARE);
        schedule.seen = Some(fingerprint);

        let result = match comparison {
            None => Ok(Changes::new()),
            Some(comparison) => {
                schedule.retry = None;
                let result = self.repair(plugin, comparison, depth, &mut schedule).await;
                result.inspect_err(|failure| {
                    tracing::warn!(%plugin, %failure, "drift is not repaired");
                    schedule.retry.get_or_insert(Instant::now() + RETRY);
                    self.report_unrepaired(plugin, failure);
                })
            }
        };
        schedule.due = Instant::now() + pause;
        self.schedules.lock().insert(plugin.clone(), schedule);
        result
    }

    async fn repair(
        &self,
        plugin: &PluginName,
        comparison: Result<(Revision, Differences), Failure>,
        depth: Depth,
        schedule: &mut Schedule,
    ) -> Result<Changes, Failure> {
        let (revision, Differences { drifted, disturbs, needs_disruption, obstacle, .. }) =
            comparison?;
        let (name, is_lost) = (plugin.clone(), needs_disruption && depth == Depth::AfterBoot);
        let is_lost = self.on_disk(move |site| is_lost_at_boot(site, &name, is_lost)).await;
        let mut is_contested = false;
        if !drifted.is_empty() {
            let (name, list) = (plugin.clone(), drifted.join(", "));
            is_contested =
                self.on_disk(move |site| admit(site, &name, disturbs)).await.map_err(|wait| {
                    schedule.retry = Some(Instant::now() + wait);
                    let advice = "stop that and install it again, or take it out of the release";
                    Failure::new(
                        Reason::Drifted,
                        format!("something else keeps changing it; {advice}: {list}"),
                    )
                })?;
            tracing::info!(%plugin, drifted = list, "repairing drift");
            let done = self.change(plugin, Goal::Repair(revision.into()), None).await?.join(", ");
            schedule.seen = None;
            self.statuses.note_repair(plugin, format!("repaired: {done}").into());
        }
        obstacle.map_or(Ok(()), Err)?;
        if is_lost {
            let message = "the boot lost or replaced its files; they are back, but not in effect";
            return Err(Failure::new(Reason::Drifted, message));
        }
        if !is_contested {
            self.statuses.clear_problem(plugin);
        }
        Ok(drifted)
    }
}

/// Whether this boot has lost the plugin's files. `is_news` records that it has, for the rest of
/// the boot.
fn is_lost_at_boot(site: &Site, plugin: &PluginName, is_news: bool) -> bool {
    let (path, boot) =
        (paths::file(plugin, paths::LOST_AT_BOOT), site.boot_id().unwrap_or_default());
    if is_news && let Err(error) = site.state.write(&path, &boot) {
        tracing::warn!(%error, "cannot note what a boot has lost");
    }
    is_news || site.state.read::<String>(&path).is_ok_and(|it| it == Some(boot))
}

/// Counts a repair, and returns whether it is contested. The error is how long it has to wait.
fn admit(site: &Site, plugin: &PluginName, disturbs: bool) -> Result<bool, Duration> {
    let path = paths::file(plugin, paths::BACKOFF);
    let mut backoff: Backoff = site.state.read(&path).ok().flatten().unwrap_or_default();
    let (now, boot) =
        (UNIX_EPOCH.elapsed().unwrap_or_default(), site.boot_id().unwrap_or_default());
    let verdict = backoff.admit(now, &boot, disturbs);
    // Going on is safe: if this write fails, the repair's own writes fail too.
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
    transaction::differences(site, plugin, record, &revision)
        .map(|differences| (revision, differences))
}
