//! A PluginRelease, whether or not its spec can be used.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicObject;
use refit_api::{
    Content, Controls, DeletionPolicy, Dependency, FINALIZER, InvalidSpec, Mirrors, PluginName,
    PluginReleaseSpec, PluginReleaseStatus, Resolved, Selector, expand,
};
use serde::Deserialize;
use serde_json::from_value;

use super::{Downloads, Fleet, Node, StoredRevision, stable_hash};

#[derive(Clone, Debug)]
pub struct Release {
    pub name: PluginName,
    pub metadata: ObjectMeta,
    pub status: PluginReleaseStatus,
    /// Its status is a newer operator's, and cannot be read. To start afresh could close a breaker.
    pub is_foreign: bool,
    pub spec: Result<PluginReleaseSpec, InvalidSpec>,
    /// Also an error when a source is missing or a guardrail forbids it.
    pub(crate) desired: Result<Desired, InvalidSpec>,
    pub(crate) duties: Duties,
    pub(crate) controls: Controls,
    pub(crate) seed: u64,
}

/// What a release goes on asking for while the rest of its spec is invalid, so that a typo
/// elsewhere drops no safeguard.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Duties {
    pub(crate) deletion_policy: DeletionPolicy,
    pub(crate) depends_on: Vec<Dependency>,
    pub(crate) required_at_startup: bool,
    node_selector: Option<Selector>,
}

#[derive(Clone, Debug)]
pub(crate) struct Desired {
    pub(crate) revision: StoredRevision,
    pub(crate) downloads: Downloads,
}

impl Release {
    pub(super) fn new(
        DynamicObject { metadata, mut data, .. }: DynamicObject,
        fleet: &Fleet,
    ) -> Self {
        let name = PluginName::from(metadata.name.as_deref().unwrap_or_default());
        let spec = PluginReleaseSpec::parse(&data["spec"]);
        let status = from_value::<Option<_>>(data["status"].take());
        Self {
            desired: desire(&name, &spec, fleet),
            duties: from_value(data["spec"].take()).unwrap_or_default(),
            controls: metadata
                .annotations
                .as_ref()
                .map(Controls::from_annotations)
                .unwrap_or_default(),
            is_foreign: status.is_err(),
            status: status.ok().flatten().unwrap_or_default(),
            seed: stable_hash(name.as_bytes()),
            name,
            spec,
            metadata,
        }
    }

    pub(super) fn resolve(&mut self, fleet: &Fleet) {
        self.desired = desire(&self.name, &self.spec, fleet);
    }

    /// The revision that the spec asks for.
    pub fn revision(&self) -> Result<&StoredRevision, &InvalidSpec> {
        self.desired.as_ref().map(|desired| &desired.revision)
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.duties.node_selector.as_ref().is_none_or(|selector| selector.matches(&node.labels))
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
    }
}

fn desire(
    name: &PluginName,
    spec: &Result<PluginReleaseSpec, InvalidSpec>,
    fleet: &Fleet,
) -> Result<Desired, InvalidSpec> {
    let Resolved { content, mirrors, secrets } =
        spec.as_ref().map_err(Clone::clone)?.resolve(&fleet.sources)?;
    let guardrails = fleet.guardrails().unwrap_or_default();
    guardrails.check(&content, &with_version(&mirrors, &content)).map_err(InvalidSpec::whole)?;
    Ok(Desired {
        revision: StoredRevision::new(name, content),
        downloads: Downloads::new(mirrors, secrets),
    })
}

/// The version is the one variable in a URL that the release's author sets.
fn with_version(mirrors: &[Mirrors], content: &Content) -> Vec<Mirrors> {
    let mut mirrors = mirrors.to_vec();
    for url in mirrors.iter_mut().flat_map(|mirrors| &mut mirrors.urls) {
        *url = expand(url, |name| (name == "VERSION").then(|| content.version.clone()));
    }
    mirrors
}
