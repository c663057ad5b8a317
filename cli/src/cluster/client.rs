//! Reads and lists objects, and turns the API server's errors into readable messages.

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PatchParams},
    core::{Request, Status},
};
use refit_api::{PluginRelease, PluginReleaseStatus, SETTINGS};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use super::ConnectionOptions;
use crate::output;

/// Where the documentation installs the chart.
const USUAL_NAMESPACE: &str = "refit-system";
/// Not `kubectl-refit`: Flux reverts the fields of every manager whose name starts with `kubectl`.
const FIELD_MANAGER: &str = "refit-cli";
/// Listed from the API server's cache, which can be a moment behind but spares it decoding every
/// object from etcd. A release is always read as it is now.
const LARGE_KINDS: [&str; 3] = ["/nodes", "/nodecapabilities", "/synctasks"];

pub(crate) struct Cluster {
    pub(super) client: Client,
    namespace: OnceCell<String>,
}

/// The items of a list, and the version from which to watch for changes.
pub(crate) struct Listed<T> {
    pub(crate) items: Vec<T>,
    pub(super) resource_version: String,
}

impl Cluster {
    pub(crate) async fn connect(access: &ConnectionOptions) -> Result<Self> {
        let namespace = OnceCell::new_with(access.namespace.clone());
        Ok(Self { client: access.client().await?, namespace })
    }

    /// The namespace that the chart is installed in.
    pub(crate) async fn namespace(&self) -> Result<&str> {
        Ok(self.namespace.get_or_try_init(|| self.find_namespace()).await?)
    }

    async fn find_namespace(&self) -> Result<String> {
        let (name, _) = SETTINGS;
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = match self.all::<ConfigMap>().list_metadata(&named).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                let settings = Api::<ConfigMap>::namespaced(self.client.clone(), USUAL_NAMESPACE);
                let context = "cannot find Refit's namespace; name it with -n";
                settings.list_metadata(&named).await.map_err(refusal).context(context)?
            }
            answer => answer.map_err(refusal)?,
        };
        match &found.iter().filter_map(ResourceExt::namespace).collect::<Vec<_>>()[..] {
            [namespace] => Ok(namespace.clone()),
            [] => bail!("found no ConfigMap {name}; install Refit, or name its namespace with -n"),
            many => bail!("{} each have a {name}; name Refit's namespace with -n", many.join(", ")),
        }
    }

    /// Where kubectl puts an object that names no namespace.
    pub(crate) fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The API for objects of a kind in Refit's namespace.
    pub(crate) async fn namespaced<K>(&self) -> Result<Api<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Ok(Api::namespaced(self.client.clone(), self.namespace().await?))
    }

    /// Untyped, so that an Invalid release can be read too.
    pub(crate) fn releases(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &ApiResource::erase::<PluginRelease>(&()))
    }

    pub(crate) async fn release(&self, name: &str) -> Result<(DynamicObject, PluginReleaseStatus)> {
        let release = self.releases().get_opt(name).await.map_err(refusal)?;
        let release = release.ok_or_else(|| no_release(name))?;
        let status = status_of(&release);
        Ok((release, status))
    }

    pub(crate) async fn list<K>(&self, api: &Api<K>, params: &ListParams) -> Result<Vec<K>>
    where
        K: Resource + serde::de::DeserializeOwned + Send + 'static,
    {
        Ok(self.list_at(api.resource_url(), params, |item| K::deserialize(item)).await?.items)
    }

    /// Decodes on a thread of its own, so that several lists use several cores. An item that cannot
    /// be read is left out, as the operator leaves it out, so that one node cannot hide the rest.
    pub(super) async fn list_at<T: Send + 'static>(
        &self,
        path: &str,
        params: &ListParams,
        decode: impl Fn(&RawValue) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<Listed<T>> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: kube::api::ListMeta,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let is_large = LARGE_KINDS.iter().any(|kind| path.ends_with(kind));
        let params = if is_large { params.clone().match_any() } else { params.clone() };
        let request = Request::new(path).list(&params)?;
        let json = self.client.request_text(request).await.map_err(refusal)?;
        let path = path.to_owned();
        let decode_all = move || {
            let List { metadata, items } = serde_json::from_str(&json)?;
            let complain = |error: &_| output::note(&format!("left out one of {path}: {error}"));
            let items = items.into_iter().filter_map(|it| decode(it).inspect_err(complain).ok());
            let resource_version = metadata.resource_version.unwrap_or_default();
            Ok(Listed { items: items.collect(), resource_version })
        };
        tokio::task::spawn_blocking(decode_all).await?
    }
}

/// The default status if the release has none, or one that cannot be parsed.
pub(crate) fn status_of(release: &DynamicObject) -> PluginReleaseStatus {
    PluginReleaseStatus::deserialize(&release.data["status"]).unwrap_or_default()
}

pub(crate) fn write_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub(crate) fn no_release(name: &str) -> anyhow::Error {
    anyhow!("there is no release {name}; list them with: kubectl get pluginreleases")
}

/// The API server's own words, without the dump of its answer that kube adds.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message.trim())]
pub(crate) struct Refusal(Box<Status>);

pub(crate) fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        // A 404 for a missing object names it in the details. With no name, the CRD is missing.
        kube::Error::Api(status)
            if status.code == 404
                && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
        {
            anyhow!(
                "this cluster does not know Refit's kinds; install the chart, or check --context"
            )
        }
        kube::Error::Api(status) => Refusal(status).into(),
        kube::Error::Service(cause) => anyhow::Error::from_boxed(cause).context(NO_ANSWER),
        other => other.into(),
    }
}

const NO_ANSWER: &str = "no answer from the API server";

/// Whether RBAC refused, as opposed to admission, which judges the object and not the user.
pub(crate) fn is_denied(error: &anyhow::Error) -> bool {
    let denied = |Refusal(status): &_| status.is_forbidden() && status.message.contains("User \"");
    error.downcast_ref().is_some_and(denied)
}
