//! The planner's [`Fleet`], read from the cluster and kept up to date.

use anyhow::{Result, ensure};
use futures::{Stream, StreamExt, future::try_join_all, stream::select_all};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Node, Secret},
};
use kube::{
    Resource,
    api::{ListParams, ObjectMeta, WatchEvent, WatchParams},
    core::Request,
};
use refit_api::{ConditionKind, NodeCapability, Phase, PluginName, PluginRelease, SyncTask};
use refit_planner::{Explanation, Fleet, Kind, Object, Release, explain};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::{Cluster, is_denied, no_release, refusal};

/// Releases come last, so that each is resolved once, against all of its sources.
const RELEASE_KINDS: [Kind; 4] = [Kind::ConfigMap, Kind::Secret, Kind::Revision, Kind::Release];
const NODE_KINDS: [Kind; 3] = [Kind::Node, Kind::NodeCapability, Kind::Task];
/// With more nodes than this, to list them all takes a noticeable time and loads the API server.
const MANY_NODES: u32 = 500;

#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) fleet: Fleet,
    /// The releases that name a Secret which the user may not read.
    pub(crate) with_hidden_secrets: Vec<PluginName>,
    /// The resourceVersion of each kind's list. A kind that was not listed has no entry.
    versions: Vec<(Kind, String)>,
}

pub(crate) struct Change(Kind, WatchEvent<Value>);

impl Cluster {
    pub(crate) async fn view(&self) -> Result<View> {
        self.with_nodes(self.view_of_releases().await?, None).await
    }

    /// A view of the releases and their sources, with no nodes or tasks.
    pub(crate) async fn view_of_releases(&self) -> Result<View> {
        self.extend(View::default(), &RELEASE_KINDS, None).await
    }

    /// Adds every node with its tasks, or `only` the named one.
    pub(crate) async fn with_nodes(&self, view: View, only: Option<&str>) -> Result<View> {
        self.extend(view, &NODE_KINDS, only).await
    }

    async fn extend(&self, mut view: View, kinds: &[Kind], node: Option<&str>) -> Result<View> {
        let list = async |&kind: &Kind| {
            let (labels, fields) = selectors(kind);
            let field = if kind == Kind::Task { "spec.nodeName" } else { "metadata.name" };
            let fields = node.map(|node| format!("{field}={node}")).or(fields);
            let params =
                ListParams { label_selector: labels, field_selector: fields, ..Default::default() };
            match self.list_at(&self.path(kind).await?, &params, move |it| decode(kind, it)).await {
                Err(error) if kind == Kind::Secret && is_denied(&error) => Ok(None),
                listed => listed.map(|listed| Some((kind, listed))),
            }
        };
        let (mut objects, lists) = (Vec::new(), try_join_all(kinds.iter().map(list)).await?);
        for (kind, listed) in lists.into_iter().flatten() {
            objects.extend(listed.items);
            view.versions.push((kind, listed.resource_version));
        }
        view.insert(objects);
        Ok(view)
    }

    /// Watches for changes since `view` was read. A `None` item means that one watch has ended, and
    /// the caller must read a new view.
    pub(crate) async fn changes(
        &self,
        view: &View,
    ) -> Result<impl Stream<Item = Option<Result<Change>>> + Unpin + use<>> {
        let watch = async |(kind, version): &(Kind, String)| {
            let (kind, (labels, fields)) = (*kind, selectors(*kind));
            let params = WatchParams {
                label_selector: labels,
                field_selector: fields,
                ..Default::default()
            };
            let request = Request::new(self.path(kind).await?).watch(&params, version)?;
            let events = self.client.request_events(request).await.map_err(refusal)?;
            let changes =
                events.map(move |it| Some(it.map(|it| Change(kind, it)).map_err(refusal)));
            anyhow::Ok(changes.chain(futures::stream::iter([None])).boxed())
        };
        Ok(select_all(try_join_all(view.versions.iter().map(watch)).await?))
    }

    async fn path(&self, kind: Kind) -> Result<String> {
        Ok(match kind {
            Kind::Release => PluginRelease::url_path(&(), None),
            Kind::Node => Node::url_path(&(), None),
            Kind::NodeCapability => NodeCapability::url_path(&(), None),
            Kind::Task => SyncTask::url_path(&(), None),
            Kind::Revision => ControllerRevision::url_path(&(), Some(self.namespace().await?)),
            Kind::Secret => Secret::url_path(&(), Some(self.namespace().await?)),
            Kind::ConfigMap => ConfigMap::url_path(&(), Some(self.namespace().await?)),
        })
    }
}

impl View {
    fn insert(&mut self, objects: impl IntoIterator<Item = Object>) {
        objects.into_iter().for_each(|object| _ = self.fleet.insert(object));
        if !self.has(Kind::Secret) {
            self.fleet.learn_secret_hashes();
            self.with_hidden_secrets = self.fleet.assume_unchanged_secrets();
        }
    }

    /// Adds objects from a file, as if they had been applied.
    pub(crate) fn insert_unapplied(&mut self, objects: Vec<Object>) {
        objects.into_iter().for_each(|object| _ = self.fleet.insert(object));
        if !self.has(Kind::Secret) {
            self.with_hidden_secrets = self.fleet.assume_unchanged_secrets();
        }
    }

    pub(crate) fn apply(&mut self, Change(kind, event): Change) -> Result<()> {
        let name = |object: &Value| object["metadata"]["name"].as_str().map(String::from);
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                match decode(kind, &object) {
                    Ok(object) => self.insert([object]),
                    Err(_) => self.fleet.remove(kind, &name(&object).unwrap_or_default()),
                }
            }
            WatchEvent::Deleted(object) => {
                self.fleet.remove(kind, &name(&object).unwrap_or_default());
            }
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => return Err(refusal(kube::Error::Api(status))),
        }
        Ok(())
    }

    fn has(&self, kind: Kind) -> bool {
        self.versions.iter().any(|(listed, _)| *listed == kind)
    }

    pub(crate) fn has_nodes(&self) -> bool {
        self.has(Kind::Node)
    }

    /// Whether the release has many nodes and its status lists every problem, so that the nodes
    /// need not be read.
    pub(crate) fn is_large_and_uneventful(&self, name: &str) -> bool {
        let status = self.fleet.releases.get(name).map(|release| &release.status);
        status.is_some_and(|it| {
            let lists_all_unsupported = it.nodes.unsupported as usize == it.failures.len();
            it.nodes.targeted > MANY_NODES && it.is_uneventful() && lists_all_unsupported
        })
    }

    pub(crate) fn explain(&self, name: &str) -> Result<(&Release, Explanation)> {
        let explanation = explain(&self.fleet, name, Timestamp::now());
        self.fleet.releases.get(name).zip(explanation).ok_or_else(|| no_release(name))
    }

    /// Like `explain`, for a release as it is stored. If the user may not read one of its Secrets,
    /// only the operator can tell that it is invalid, so the operator's status is used.
    pub(crate) fn explain_stored(&self, name: &str) -> Result<(&Release, Explanation)> {
        let (release, mut explanation) = self.explain(name)?;
        let status = &release.status;
        if self.with_hidden_secrets.contains(&release.name)
            && status.phase == Some(Phase::Invalid)
            && release.metadata.generation == Some(status.observed_generation)
        {
            let cause = status.condition(ConditionKind::Ready);
            explanation.message = cause.map(|it| it.message.to_string()).unwrap_or_default();
            explanation.phase = Phase::Invalid;
        }
        Ok((release, explanation))
    }
}

/// Fails if the release is invalid, for commands that have nothing to show then.
pub(crate) fn refuse_invalid(name: &str, explanation: &Explanation) -> Result<()> {
    let Explanation { phase, message, .. } = explanation;
    ensure!(*phase != Phase::Invalid, "{name} is Invalid, so no node gets it: {message}");
    Ok(())
}

fn selectors(kind: Kind) -> (Option<String>, Option<String>) {
    let (labels, fields) = kind.selectors();
    (labels.map(String::from), fields.map(String::from))
}

fn decode<'de, D: Deserializer<'de>>(kind: Kind, json: D) -> Result<Object, D::Error> {
    Ok(match kind {
        Kind::Release => Object::Release(Box::deserialize(json)?),
        Kind::Node => Object::Node(Box::deserialize(json)?),
        Kind::Revision => Object::Revision(Box::deserialize(json)?),
        Kind::Secret => Object::Secret(Box::deserialize(json)?),
        Kind::ConfigMap => Object::ConfigMap(Box::deserialize(json)?),
        Kind::NodeCapability => {
            let WithoutManagedFields { metadata, spec, status } =
                WithoutManagedFields::deserialize(json)?;
            Object::NodeCapability(NodeCapability { metadata: metadata.rest, spec, status }.into())
        }
        Kind::Task => {
            let WithoutManagedFields { metadata, spec, status } =
                WithoutManagedFields::deserialize(json)?;
            Object::Task(SyncTask { metadata: metadata.rest, spec, status }.into())
        }
    })
}

/// An object without its managed fields, which would take longer to read than all the rest.
#[derive(Deserialize)]
struct WithoutManagedFields<Spec, Status> {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "managedFields")]
    _managed_fields: Option<IgnoredAny>,
    #[serde(flatten)]
    rest: ObjectMeta,
}
