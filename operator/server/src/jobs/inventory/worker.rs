//! Lists the snapshots once, then stores answers and deletes snapshots as it is told.

use std::{collections::HashMap, fmt::Display, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use refit_api::{Digest, InventoryKind, NodeCapability, NodeName, SyncTask, TaskPhase};
use refit_inventory::Verdict;
use refit_planner::Report;
use refit_protocol::verify_receipt;
use refit_service::backoff;
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use super::{
    metrics::{InventoryMetrics, SyncResult},
    store::Store,
};
use crate::jobs::Reporter;

/// How many requests run at once. Each holds a few inventories in memory.
pub(super) const AT_ONCE: usize = 4;
/// After this many failed tasks in a row, a node is asked for everything.
const FAILURES_BEFORE_FULL_SYNC: u32 = 3;
const PAUSE_AFTER_FAILED_DELETE: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Store(Box<SyncTask>, Box<NodeCapability>),
    Delete(NodeName),
}

pub(super) struct Worker {
    pub(super) store: Store,
    pub(super) metrics: InventoryMetrics,
    pub(super) reporter: Reporter,
    /// The nodes that may have a snapshot, and how many of their tasks have failed in a row.
    pub(super) nodes: Mutex<HashMap<NodeName, u32>>,
}

impl Worker {
    pub(super) async fn run(self: Arc<Self>, mut inbox: mpsc::Receiver<Request>) {
        self.list().await;
        let carry_out = async |request| match request {
            Request::Store(task, capability) => self.store_answer(&task, &capability).await,
            Request::Delete(node) => self.delete(node).await,
        };
        stream::poll_fn(|cx| inbox.poll_recv(cx)).for_each_concurrent(AT_ONCE, carry_out).await;
    }

    async fn list(&self) {
        let mut delays = backoff();
        let headers = loop {
            match self.store.headers().await {
                Ok(headers) => break headers,
                Err(error) => warn!(%error, "cannot list the inventories"),
            }
            sleep(delays.next().unwrap_or_default()).await;
        };
        for header in headers {
            self.nodes.lock().insert(header.node.clone(), 0);
            self.report(header.node, Some(header.hash), None);
        }
        self.reporter.send(Report::InventoriesListed).ok();
    }

    async fn store_answer(&self, task: &SyncTask, capability: &NodeCapability) {
        let node = &task.spec.node_name;
        let (result, hash) =
            self.verify_and_store(task, capability).await.unwrap_or_else(|error| {
                warn!(%node, error = format!("{error:#}"), "cannot store an inventory");
                (SyncResult::Failed, None)
            });
        self.metrics.count(result);
        let mut nodes = self.nodes.lock();
        let failures = nodes.entry(node.clone()).or_default();
        *failures = if result == SyncResult::Failed { *failures + 1 } else { 0 };
        let hash = hash.filter(|_| *failures < FAILURES_BEFORE_FULL_SYNC);
        self.report(node.clone(), hash, Some(task.nonce().into()));
    }

    /// Verifies and stores an answer. Also gives the hash that the node's next answer may start
    /// from.
    async fn verify_and_store(
        &self,
        task: &SyncTask,
        capability: &NodeCapability,
    ) -> anyhow::Result<(SyncResult, Option<Digest>)> {
        let node = &task.spec.node_name;
        let reject = |cause: &dyn Display| {
            warn!(%node, %cause, "dropped an inventory answer; asking for a full sync");
            Ok((SyncResult::Rejected, None))
        };
        // A node whose clock runs ahead must not make all its later answers look stale.
        let now = self.store.clock.now();
        let taken_at = task.finished_at().unwrap_or(now).min(now);
        let verified = verify_receipt(task, capability);
        let answer = task.receipt().and_then(|receipt| receipt.inventory.as_ref());

        let Some(answer) = answer.filter(|_| verified.is_ok()) else {
            let stored = self.store.header(node).await?;
            let result = match verified {
                _ if stored.as_ref().is_some_and(|it| it.taken_at > taken_at) => SyncResult::Stale,
                Err(flaw) => return reject(&flaw),
                // A duplicate, which does not repeat the first answer's data.
                Ok(()) if task.phase() == TaskPhase::Succeeded => SyncResult::Stale,
                Ok(()) => SyncResult::Failed,
            };
            return Ok((result, stored.map(|header| header.hash)));
        };
        self.metrics.received_bytes.inc_by(answer.data.len() as u64);
        let (verdict, stored) = self.store.apply(capability, answer, taken_at).await?;
        let result = match verdict {
            Verdict::Store(_) if answer.kind == InventoryKind::Diff => SyncResult::Diff,
            Verdict::Store(_) => SyncResult::Full,
            Verdict::Current => SyncResult::NoChange,
            Verdict::Stale => SyncResult::Stale,
            Verdict::Resync(error) => return reject(&error),
        };
        Ok((result, stored.map(|header| header.hash)))
    }

    /// The garbage collector would also delete the snapshot with its owner, but not every cluster
    /// runs one.
    async fn delete(&self, node: NodeName) {
        if let Err(error) = self.store.delete(&node).await {
            warn!(%node, %error, "cannot delete an inventory");
            sleep(PAUSE_AFTER_FAILED_DELETE).await;
            self.nodes.lock().insert(node.clone(), 0);
        }
        self.report(node, None, None);
    }

    fn report(&self, node: NodeName, hash: Option<Digest>, task: Option<String>) {
        self.reporter.send(Report::Inventory { node, hash, task }).ok();
    }
}
