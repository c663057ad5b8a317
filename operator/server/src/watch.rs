//! The kinds that the operator watches, as one stream of changes.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream, select_all},
};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, WatchEvent, WatchParams},
    runtime::watcher,
};
use parking_lot::Mutex;
use refit_api::{NodeCapability, SyncTask};
use refit_planner::{Change, Content, Key, Kind, NodeSummary, Object};
use refit_service::is_gone;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::{
    guarded::{Guarded, Salvage},
    untyped::UntypedRelease,
};

pub(crate) struct Apis {
    pub(crate) releases: Api<UntypedRelease>,
    pub(crate) nodes: Api<NodeSummary>,
    pub(crate) capabilities: Api<NodeCapability>,
    pub(crate) tasks: Api<SyncTask>,
    pub(crate) revisions: Api<ControllerRevision>,
    pub(crate) secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    client: Client,
}

pub(crate) enum Update {
    Changed(Change),
    /// One kind's first list is complete.
    Listed,
}

pub(crate) const KINDS: usize = 7;
/// kube asks the API server to end a watch after 290 s, so one that is still open by now is stuck.
const LONGEST_WATCH: Duration = Duration::from_secs(295);

impl Apis {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        Self {
            releases: Api::all(client.clone()),
            nodes: Api::all(client.clone()),
            capabilities: Api::all(client.clone()),
            tasks: Api::all(client.clone()),
            revisions: Api::namespaced(client.clone(), namespace),
            secrets: Api::namespaced(client.clone(), namespace),
            config_maps: Api::namespaced(client.clone(), namespace),
            client: client.clone(),
        }
    }

    /// A list of each kind, then its changes. The stream must be dropped at its first error. A new
    /// list follows an error, and would not report the objects that were deleted meanwhile.
    pub(crate) fn watch(&self) -> impl Stream<Item = watcher::Result<Update>> + Unpin + use<> {
        let streams: [_; KINDS] = [
            updates(self.releases.clone()),
            updates(self.nodes.clone()),
            updates(Api::<Guarded<NodeCapability>>::all(self.client.clone())),
            task_updates(Api::all(self.client.clone())),
            updates(self.revisions.clone()),
            updates(self.secrets.clone()),
            updates(self.config_maps.clone()),
        ];
        select_all(streams)
    }

    pub(crate) async fn read_task(&self, name: &str) -> kube::Result<Option<Change>> {
        match Api::<Guarded<SyncTask>>::all(self.client.clone()).get(name).await {
            Err(error) if is_gone(&error, name) => Ok(None),
            read => Ok(Some(read?.into_change())),
        }
    }
}

/// Lists only the tasks that have not succeeded, from the API server's cache, and then watches all.
/// Reading a large fleet's history from etcd would hold up a new leader for half a minute.
fn task_updates(api: Api<Guarded<SyncTask>>) -> BoxStream<'static, watcher::Result<Update>> {
    let all = async move {
        let open = ListParams::default().fields("status.phase!=Succeeded").match_any();
        let list = api.list(&open).await.map_err(watcher::Error::InitialListFailed)?;
        let listed = list.items.into_iter().map(|task| Update::Changed(task.into_change()));
        let watch = move |since: String| {
            let api = api.clone();
            async move { api.watch(&WatchParams::default(), &since).await }
        };
        let version = list.metadata.resource_version.unwrap_or_default();
        let later = changes_since(version, watch, LONGEST_WATCH);
        Ok(stream::iter(listed.chain([Update::Listed]).map(Ok)).chain(later))
    };
    stream::once(all).try_flatten().boxed()
}

/// Watches from `version`, and opens the watch again whenever it ends. kube's watcher cannot do
/// this, since it resumes only from a list of its own with the same selector.
fn changes_since<K: Watched, Events, Opening>(
    version: String,
    watch: impl Fn(String) -> Opening,
    longest: Duration,
) -> impl Stream<Item = watcher::Result<Update>>
where
    Events: Stream<Item = kube::Result<WatchEvent<K>>>,
    Opening: Future<Output = kube::Result<Events>>,
{
    let version = Arc::new(Mutex::new(version));
    let watches = stream::repeat(version.clone()).then(move |since| watch(since.lock().clone()));
    let events = watches.map_ok(move |events| events.take_until(sleep(longest))).try_flatten();
    events.map_err(watcher::Error::WatchFailed).try_filter_map(move |event| {
        let change = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => object.into_change(),
            WatchEvent::Deleted(object) => object.change(Content::Deleted),
            WatchEvent::Error(status) => return ready(Err(watcher::Error::WatchError(status))),
            WatchEvent::Bookmark(bookmark) => {
                *version.lock() = bookmark.metadata.resource_version;
                return ready(Ok(None));
            }
        };
        *version.lock() = change.version.to_string();
        ready(Ok(Some(Update::Changed(change))))
    })
}

/// A consistent list of the tasks that [`Apis::watch`] leaves out of its own.
pub(crate) fn succeeded_tasks(
    api: &Api<SyncTask>,
) -> impl Stream<Item = watcher::Result<SyncTask>> + use<> {
    let api = Api::<Guarded<SyncTask>>::all(api.clone().into_client());
    watcher(api, watcher::Config::default().fields("status.phase=Succeeded"))
        .try_take_while(|event| ready(Ok(!matches!(event, watcher::Event::InitDone))))
        .try_filter_map(|event| {
            let watcher::Event::InitApply(Guarded::Readable(mut task)) = event else {
                return ready(Ok(None));
            };
            task.metadata.managed_fields = None;
            ready(Ok(Some(task)))
        })
}

/// A consistent list, then changes.
fn updates<K: Watched>(api: Api<K>) -> BoxStream<'static, watcher::Result<Update>> {
    let (labels, fields) = K::KIND.selectors();
    let config = watcher::Config {
        label_selector: labels.map(String::from),
        field_selector: fields.map(String::from),
        ..watcher::Config::default()
    };
    let update = |event| match event {
        watcher::Event::Init => None,
        watcher::Event::InitDone => Some(Update::Listed),
        watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
            Some(Update::Changed(K::into_change(object)))
        }
        watcher::Event::Delete(object) => Some(Update::Changed(object.change(Content::Deleted))),
    };
    watcher(api, config)
        .filter_map(move |event| async move { event.map(update).transpose() })
        .boxed()
}

pub(crate) trait Watched:
    Resource + Clone + DeserializeOwned + Debug + Send + 'static
{
    const KIND: Kind;

    fn into_content(self) -> Content;

    fn into_change(mut self) -> Change {
        let change = self.change(Content::Deleted);
        // managedFields are a third of most objects. Only a release's are used, to say who applied
        // it.
        if Self::KIND != Kind::Release {
            self.meta_mut().managed_fields = None;
        }
        Change { content: self.into_content(), ..change }
    }

    fn change(&self, content: Content) -> Change {
        let meta = self.meta();
        // Within one resource, versions are integers that rise.
        let version = meta.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0);
        Change { key: Key(Self::KIND, meta.name.clone().unwrap_or_default()), version, content }
    }
}

macro_rules! watched {
    ($($type:ty => $kind:ident),+) => {$(
        impl Watched for $type {
            const KIND: Kind = Kind::$kind;

            fn into_content(self) -> Content {
                Content::Object(Object::$kind(self.into()))
            }
        }
    )+};
}

watched!(
    UntypedRelease => Release, NodeSummary => Node, NodeCapability => NodeCapability, SyncTask => Task,
    ControllerRevision => Revision, Secret => Secret, ConfigMap => ConfigMap
);

impl<K: Watched<DynamicType = ()> + Salvage> Watched for Guarded<K> {
    const KIND: Kind = K::KIND;

    fn into_content(self) -> Content {
        match self {
            Self::Readable(object) => object.into_content(),
            Self::Unreadable { cause, .. } => Content::Unreadable(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[tokio::test]
    async fn a_watch_that_is_stuck_is_opened_again_where_it_stopped() {
        let one_event_and_silence = |since: String| {
            let next = (since.parse::<u64>().unwrap() + 1).to_string();
            let map: ConfigMap =
                from_value(json!({"metadata": {"resourceVersion": next}})).unwrap();
            ready(Ok(stream::iter([Ok(WatchEvent::Modified(map))]).chain(stream::pending())))
        };
        let version = |update| match update {
            Ok(Update::Changed(Change { version, .. })) => Some(version),
            _ => None,
        };
        let changes = changes_since("7".into(), one_event_and_silence, Duration::from_millis(10));
        let versions = changes.map(version).take(3).collect::<Vec<_>>();
        let versions = tokio::time::timeout(Duration::from_secs(60), versions).await;
        assert_eq!(versions.unwrap(), [8, 9, 10].map(Some));
    }
}
