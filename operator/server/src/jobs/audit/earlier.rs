//! The tasks that had succeeded before the watch began.
//!
//! A large fleet has tens of thousands, and no decision waits for them. The trail needs all their
//! marks before it can tell what is new, so they wait here, packed, and enter the fleet in portions.

use futures::TryStreamExt;
use kube::Api;
use refit_api::SyncTask;
use refit_service::backoff;
use tokio::time::sleep;
use tracing::warn;

use super::{cursor::Mark, fact::Fact};
use crate::watch;

const PORTION: usize = 1024;

#[derive(Default)]
pub(super) struct Earlier(Vec<Box<[u8]>>);

impl Earlier {
    /// With each task's fingerprint and mark.
    pub(super) async fn list(api: &Api<SyncTask>) -> (Self, Vec<(u64, Mark)>) {
        let mut delays = backoff();
        loop {
            let pack = |task: SyncTask| {
                let json = serde_json::to_vec(&task).unwrap_or_default().as_slice().into();
                (json, Fact::Task(&task, None).entry())
            };
            match watch::succeeded_tasks(api).map_ok(pack).try_collect().await {
                Ok((packed, marks)) => return (Self(packed), marks),
                Err(error) => warn!(%error, "cannot list the tasks that have succeeded"),
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    pub(super) fn next_portion(&mut self) -> Vec<SyncTask> {
        let portion = self.0.drain(self.0.len().saturating_sub(PORTION)..);
        portion.filter_map(|json| serde_json::from_slice(&json).ok()).collect()
    }
}
