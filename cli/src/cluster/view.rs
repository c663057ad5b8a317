//! The planner's [`Fleet`], read from the cluster and kept up to date.

use anyhow::{Context, Result, bail};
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
use refit_api::{NodeCapability, Phase, PluginRelease, SyncTask};
use refit_planner::{Explanation, Fleet, Kind, Object, Release, explain};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use super::{Cluster, is_denied, no_release, refusal};

/// Releases come last, so that each is resolved once, against all of its sources.
const KINDS: [Kind; 7] = [
    Kind::ConfigMap,
    Kind::Secret,
    Kind::Revision,
    Kind::Node,
    Kind::NodeCapability,
    Kind::Task,
    Kind::Release,
];

#[derive(Default)]
pub(crate) struct View {
    pub(crate) fleet: Fleet,
    /// Where the list of each kind that the user may read has ended.
    versions: Vec<(Kind, String)>,
}

pub(crate) struct Change(Kind, WatchEvent<Value>);

impl Cluster {
    pub(crate) async fn view(&self) -> Result<View> {
        let list = async |kind: Kind| {
            let (labels, fields) = selectors(kind);
            let params =
                ListParams { label_selector: labels, field_selector: fields, ..Default::default() };
            match self.list_at(&self.path(kind).await?, &params, move |it| decode(kind, it)).await {
                Err(error) if kind == Kind::Secret && is_denied(&error) => Ok(None),
                listed => listed.map(|listed| Some((kind, listed))),
            }
        };
        let mut view = View::default();
        for (kind, listed) in try_join_all(KINDS.map(list)).await?.into_iter().flatten() {
            for object in listed.items {
                view.fleet.insert(object);
            }
            view.versions.push((kind, listed.resource_version));
        }
        Ok(view)
    }

    /// What happens after `view` was read. At the first `None` a watch has ended: read a new view.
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
    pub(crate) fn apply(&mut self, Change(kind, event): Change) -> Result<()> {
        let name = |object: &Value| object["metadata"]["name"].as_str().map(String::from);
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                match decode(kind, &object) {
                    Ok(object) => drop(self.fleet.insert(object)),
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

    /// The release, and the planner's account of it unless that needs a Secret that is hidden.
    pub(crate) fn explain(&self, name: &str) -> Result<(&Release, Option<Explanation>)> {
        let release = self.fleet.releases.get(name).ok_or_else(|| no_release(name))?;
        let reads_secrets = self.versions.iter().any(|(kind, _)| *kind == Kind::Secret);
        let is_hidden = !reads_secrets && release.spec.as_ref().is_ok_and(|it| it.names_a_secret());
        let explanation = || explain(&self.fleet, name, Timestamp::now());
        Ok((
            release,
            (!is_hidden || release.metadata.deletion_timestamp.is_some())
                .then(explanation)
                .flatten(),
        ))
    }

    /// For a command that is of no use without that account.
    pub(crate) fn explain_in_full(&self, name: &str) -> Result<(&Release, Explanation)> {
        let (release, explanation) = self.explain(name)?;
        let hidden = || format!("{name} names a Secret, and you may not list Refit's Secrets");
        let explanation = explanation.with_context(hidden)?;
        if explanation.phase == Phase::Invalid {
            bail!("{name} is Invalid, so no node gets it: {}", explanation.message);
        }
        Ok((release, explanation))
    }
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
            let Lean { metadata, spec, status } = Lean::deserialize(json)?;
            Object::NodeCapability(NodeCapability { metadata: metadata.rest, spec, status }.into())
        }
        Kind::Task => {
            let Lean { metadata, spec, status } = Lean::deserialize(json)?;
            Object::Task(SyncTask { metadata: metadata.rest, spec, status }.into())
        }
    })
}

/// An object without its managed fields, which would take longer to read than all the rest.
#[derive(Deserialize)]
struct Lean<Spec, Status> {
    metadata: LeanMetadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct LeanMetadata {
    #[serde(rename = "managedFields")]
    _managed_fields: Option<IgnoredAny>,
    #[serde(flatten)]
    rest: ObjectMeta,
}
