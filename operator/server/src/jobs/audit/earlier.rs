//! The tasks that had succeeded before the watch began.
//!
//! A large fleet has tens of thousands, and no decision waits for them. The trail needs all their
//! marks before it can tell what is new, so they wait here, packed, and enter the fleet in portions.

use std::pin::pin;

use futures::TryStreamExt;
use kube::Api;
use refit_api::SyncTask;
use refit_planner::Fleet;
use refit_service::backoff;
use tokio::time::sleep;
use tracing::warn;

use super::{cursor::Mark, fact::Fact};
use crate::watch;

const PORTION: usize = 512;

#[derive(Default)]
pub(super) struct EarlierTasks(Vec<Box<[u8]>>);

impl EarlierTasks {
    /// Lists them until that succeeds. Also gives each task's fingerprint and mark.
    pub(super) async fn list(api: &Api<SyncTask>) -> (Self, Vec<(u64, Mark)>) {
        let mut delays = backoff();
        loop {
            match Self::try_list(api).await {
                Ok(listed) => return listed,
                Err(error) => warn!(%error, "cannot list the tasks that have succeeded"),
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    async fn try_list(api: &Api<SyncTask>) -> anyhow::Result<(Self, Vec<(u64, Mark)>)> {
        let (mut packed, mut marks, no_fleet) = (Vec::new(), Vec::new(), Fleet::default());
        let mut portions = pin!(watch::succeeded_tasks(api).try_chunks(PORTION));
        while let Some(tasks) = portions.try_next().await? {
            marks.extend(tasks.iter().map(|task| Fact::Task(task, &no_fleet).entry()));
            packed.push(zstd::encode_all(&*serde_json::to_vec(&tasks)?, 1)?.into());
        }
        Ok((Self(packed), marks))
    }

    pub(super) fn next_portion(&mut self) -> Option<Vec<SyncTask>> {
        serde_json::from_slice(&zstd::decode_all(&*self.0.pop()?).ok()?).ok()
    }
}
