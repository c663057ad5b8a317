//! The snapshots' ConfigMaps. None is watched or cached: each is read when an answer needs it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use prometheus::IntCounter;
use refit_api::{INVENTORY_LABEL, InventoryAnswer, NodeCapability, NodeName};
use refit_inventory::{Header, Snapshot, Verdict, judge};
use refit_service::{ApiClock, backoff, is_gone};
use tokio::time::sleep;
use tracing::debug;

use crate::lease::Fence;

const PAGE: u32 = 500;
/// How often one answer is judged and written, at most.
const ATTEMPTS: usize = 5;
/// A snapshot that is dated further ahead than this was stored under a wrong clock.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Store {
    pub(super) api: Api<ConfigMap>,
    pub(super) fence: Fence,
    pub(super) clock: ApiClock,
    pub(super) conflicts: IntCounter,
}

impl Store {
    /// Lists the snapshots' headers. A snapshot whose metadata is damaged is left out, and so is
    /// replaced by a full sync.
    pub(super) async fn headers(&self) -> kube::Result<Vec<Header>> {
        let mut params = ListParams::default().labels(INVENTORY_LABEL).limit(PAGE);
        let mut headers = Vec::new();
        loop {
            let page = self.api.list_metadata(&params).await?;
            headers.extend(page.iter().filter_map(|map| Header::try_from(&map.metadata).ok()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(headers);
            }
        }
    }

    pub(super) async fn header(&self, node: &NodeName) -> kube::Result<Option<Header>> {
        let map = self.api.get_metadata_opt(&Snapshot::name(node)).await?;
        Ok(map.and_then(|map| Header::try_from(&map.metadata).ok()).map(|it| self.undated(it)))
    }

    /// Keeps a date in the future from making every answer look stale.
    fn undated(&self, header: Header) -> Header {
        let is_ahead = header.taken_at.duration_since(self.clock.now()) > CLOCK_TOLERANCE;
        Header { taken_at: if is_ahead { Timestamp::MIN } else { header.taken_at }, ..header }
    }

    /// Judges an answer, and writes what comes of it. Gives the header that is stored afterwards.
    pub(super) async fn apply(
        &self,
        capability: &NodeCapability,
        answer: &InventoryAnswer,
        taken_at: Timestamp,
    ) -> anyhow::Result<(Verdict, Option<Header>)> {
        let mut delays = backoff().take(ATTEMPTS - 1);
        loop {
            let error = match self.try_apply(capability, answer, taken_at).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            let is_conflict = matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
            self.conflicts.inc_by(is_conflict.into());
            let Some(delay) = delays.next() else { return Err(error) };
            debug!(node = capability.name_any(), %error, "storing an inventory again");
            sleep(if is_conflict { Duration::ZERO } else { delay }).await;
        }
    }

    async fn try_apply(
        &self,
        capability: &NodeCapability,
        answer: &InventoryAnswer,
        taken_at: Timestamp,
    ) -> anyhow::Result<(Verdict, Option<Header>)> {
        let node = NodeName::from(capability.name_any());
        let name = Snapshot::name(&node);
        let fetched = self.api.get_opt(&name).await?;
        anyhow::ensure!(
            fetched.iter().all(is_snapshot),
            "ConfigMap {name} is not a snapshot; give it another name"
        );
        let stored = fetched.as_ref().and_then(|map| Snapshot::try_from(map).ok());
        let stored = stored.map(|it| Snapshot { header: self.undated(it.header), ..it });
        let verdict = judge(stored.as_ref(), &node, answer, taken_at);
        let Verdict::Store(snapshot) = &verdict else {
            return Ok((verdict, stored.map(|snapshot| snapshot.header)));
        };

        // It keeps the resourceVersion that was read, which makes the write conditional.
        let mut map = fetched.unwrap_or_default();
        snapshot.write_to(&mut map)?;
        map.metadata.owner_references = Some(capability.owner_ref(&()).into_iter().collect());
        self.fence.ensure_open()?;
        match map.metadata.resource_version {
            Some(_) => self.api.replace(&name, &PostParams::default(), &map).await?,
            None => self.api.create(&PostParams::default(), &map).await?,
        };
        let header = snapshot.header.clone();
        Ok((verdict, Some(header)))
    }

    pub(super) async fn delete(&self, node: &NodeName) -> anyhow::Result<()> {
        let name = Snapshot::name(node);
        let is_ours = match self.api.get_metadata(&name).await {
            Err(error) if is_gone(&error, &name) => false,
            answer => is_snapshot(&answer?),
        };
        if !is_ours {
            return Ok(());
        }
        self.fence.ensure_open()?;
        match self.api.delete(&name, &DeleteParams::default()).await {
            Err(error) if is_gone(&error, &name) => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }
}

/// Someone else's ConfigMap may have a snapshot's name.
fn is_snapshot(map: &impl Resource) -> bool {
    map.labels().contains_key(INVENTORY_LABEL)
}
