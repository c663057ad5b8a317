//! Evidence that an upgrade has reinstalled nothing.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use refit_api::{Health, SyncTask, TaskPhase};

use crate::local::Fleet;

/// The inode and change time of everything beneath a path. Any write moves one of them.
pub fn stamps(path: PathBuf) -> Result<BTreeMap<PathBuf, (u64, i64, i64)>> {
    let (stat, mut all) = (path.symlink_metadata()?, BTreeMap::new());
    if stat.is_dir() {
        for entry in fs::read_dir(&path)? {
            all.extend(stamps(entry?.path())?);
        }
    }
    all.insert(path, (stat.ino(), stat.ctime(), stat.ctime_nsec()));
    Ok(all)
}

/// Waits until each node has found its plugins sound, and fails if there is then any changing task
/// besides those that were there `before`.
pub async fn no_change_is_made(fleet: &Fleet, before: &[SyncTask]) -> Result<()> {
    for node in fleet.nodes.iter().map(|node| &node.name) {
        // A node runs its tasks in turn, so any that the operator had for it come before this one.
        let verify = fleet.verify_task(&format!("{:08x}", fastrand::u32(..)), node);
        fleet.task_reaches(&fleet.submit(&verify).await?, TaskPhase::Succeeded).await?;
        let healthy = async || {
            let plugins = fleet.node_status(node).await?.plugins;
            let is_sound =
                plugins.iter().all(|it| it.health == Health::Healthy && it.drift.is_none());
            ensure!(is_sound && !plugins.is_empty(), "it has {plugins:?}");
            Ok(())
        };
        fleet.until(&format!("{node} is healthy, and has repaired nothing"), healthy).await?;
    }
    let mut new = fleet.kubectl().list::<SyncTask>()?;
    new.retain(|task| task.changes().is_some() && before.iter().all(|it| it.id() != task.id()));
    ensure!(new.is_empty(), "the upgrade has led to {new:?}");
    Ok(())
}
