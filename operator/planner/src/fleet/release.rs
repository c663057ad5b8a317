//! A PluginRelease, whether or not its spec can be used.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicObject;
use refit_api::{
    Controls, DeletionPolicy, Dependency, Downloads, FINALIZER, Guardrails, InvalidSpec, Mirrors,
    PluginName, PluginReleaseSpec, PluginReleaseStatus, Resolved, Rollout, SETTINGS, Selector,
    Sources, StoredRevision,
};
use serde::Deserialize;
use serde_json::from_value;

use super::Node;
use crate::hash::stable_hash;

#[derive(Clone, Debug)]
pub struct Release {
    pub name: PluginName,
    pub metadata: ObjectMeta,
    pub status: PluginReleaseStatus,
    /// A newer operator wrote its status, which cannot be read. Such a release is left alone, since
    /// starting from an empty status could close an open breaker.
    pub is_unreadable: bool,
    pub spec: Result<PluginReleaseSpec, InvalidSpec>,
    /// Also an error when a source is missing or a guardrail forbids it.
    pub(crate) desired: Result<Desired, InvalidSpec>,
    pub(crate) safeguards: Safeguards,
    /// `spec.rollout`. It is parsed separately, so that a rollback obeys it while the rest of the
    /// spec is invalid.
    pub(crate) rules: Rollout,
    pub(crate) controls: Controls,
    /// The field manager that last wrote the spec.
    pub(crate) applied_by: Option<String>,
    /// The ledger's outline of the stable revision, for when its ControllerRevision is gone. It has
    /// nothing to install.
    pub(crate) stable_outline: Option<StoredRevision>,
    pub(crate) seed: u64,
}

/// The fields that still apply while the rest of the spec is invalid, so that a typo elsewhere
/// drops no safeguard.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Safeguards {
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
    pub(super) fn new(object: DynamicObject, sources: &Sources) -> Self {
        let DynamicObject { mut metadata, mut data, .. } = object;
        let name = PluginName::from(metadata.name.as_deref().unwrap_or_default());
        let spec = PluginReleaseSpec::parse(&data["spec"]);
        let status = from_value::<Option<PluginReleaseStatus>>(data["status"].take());
        let (is_unreadable, status) = (status.is_err(), status.ok().flatten().unwrap_or_default());
        let outline = status.ledger.as_ref().and_then(|ledger| ledger.stable_outline.as_ref());
        let writers = (metadata.managed_fields.take().into_iter().flatten())
            .filter(|it| it.fields_v1.as_ref().is_some_and(|it| it.0.get("f:spec").is_some()));
        Self {
            desired: desire(&name, &spec, sources),
            rules: Rollout::deserialize(&data["spec"]["rollout"]).unwrap_or_default(),
            safeguards: from_value(data["spec"].take()).unwrap_or_default(),
            controls: Controls::from_annotations(&metadata.annotations.clone().unwrap_or_default()),
            applied_by: writers.max_by_key(|it| it.time.clone()).and_then(|it| it.manager),
            stable_outline: outline.map(|it| StoredRevision {
                plugin: name.clone(),
                reference: it.revision.clone(),
                content: it.to_content(),
            }),
            seed: stable_hash(name.as_bytes()),
            is_unreadable,
            status,
            name,
            spec,
            metadata,
        }
    }

    pub(super) fn resolve(&mut self, sources: &Sources) {
        self.desired = desire(&self.name, &self.spec, sources);
    }

    /// The revision that the spec asks for.
    pub fn revision(&self) -> Result<&StoredRevision, &InvalidSpec> {
        self.desired.as_ref().map(|desired| &desired.revision)
    }

    pub fn downloads(&self) -> Option<&Downloads> {
        self.desired.as_ref().ok().map(|desired| &desired.downloads)
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.safeguards.node_selector.as_ref().is_none_or(|selector| selector.matches(&node.labels))
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
    }
}

pub(super) fn guardrails(sources: &Sources) -> Result<Guardrails, String> {
    let (name, key) = SETTINGS;
    let json = sources.config_maps.get(name).and_then(|settings| settings.values.get(key));
    let json = json.ok_or_else(|| format!("ConfigMap {name} has no {key}; run helm upgrade"))?;
    serde_json::from_slice(json).map_err(|error| format!("{key} in ConfigMap {name}: {error}"))
}

fn desire(
    name: &PluginName,
    spec: &Result<PluginReleaseSpec, InvalidSpec>,
    sources: &Sources,
) -> Result<Desired, InvalidSpec> {
    let Resolved { content, mirrors, secrets } =
        spec.as_ref().map_err(Clone::clone)?.resolve(sources)?;
    let downloads = Downloads::new(mirrors, secrets);
    let expanded =
        |it: &Mirrors| Mirrors { urls: downloads.urls(&it.digest, &content.version), ..it.clone() };
    let mirrors = Vec::from_iter(downloads.mirrors.iter().map(expanded));
    guardrails(sources)
        .unwrap_or_default()
        .check(&content, &mirrors)
        .map_err(InvalidSpec::whole)?;
    Ok(Desired { revision: StoredRevision::new(name, content), downloads })
}
