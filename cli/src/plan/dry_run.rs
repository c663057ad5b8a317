//! The objects of a file as the API server would store them, with its defaults and its checks.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Resource,
    api::{DynamicObject, Patch, PatchParams},
};
use refit_planner::Object;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::{
    cluster::{Cluster, is_denied, refusal, write_params},
    lint::Schema,
    manifest::Document,
    output,
};

/// Requests for a whole folder at once could queue up and run into their timeouts.
const AT_ONCE: usize = 4;

pub(super) async fn apply(cluster: &Cluster, documents: &[Document]) -> Result<Vec<Object>> {
    let schema = Schema::of_release();
    let store = async |document: &Document| {
        let object = if document.is_release() {
            release(cluster, &schema, document).await.map(|it| Some(Object::Release(it.into())))
        } else if document.is::<ConfigMap>() {
            source(cluster, document).await.map(|it| it.map(Object::ConfigMap))
        } else if document.is::<Secret>() {
            source(cluster, document).await.map(|it| it.map(Object::Secret))
        } else {
            Ok(None)
        };
        object.with_context(|| format!("{}: {}", document.file, document.name()))
    };
    let stored: Vec<_> =
        stream::iter(documents).map(&store).buffered(AT_ONCE).try_collect().await?;
    Ok(stored.into_iter().flatten().collect())
}

fn dry_run() -> PatchParams {
    write_params().dry_run().validation_strict()
}

/// The file's spec replaces the stored one whole, whoever owns its fields.
async fn release(cluster: &Cluster, schema: &Schema, document: &Document) -> Result<DynamicObject> {
    // Checked here first, since a patch shows the API server only the spec.
    let mut object = document.object.clone();
    let problems = schema.admit(&mut object)?;
    let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let (releases, name) = (cluster.releases(), document.name());
    if !problems.is_empty() {
        bail!("it would be refused:\n{}", problems.join("\n"));
    }
    let stored = releases.get_opt(name).await.map_err(refusal)?;
    let (params, patch) = match stored {
        Some(_) => {
            let edit = json!([{"op": "replace", "path": "/spec", "value": object["spec"]}]);
            (dry_run(), Patch::Json(from_value(edit)?))
        }
        None => (dry_run().force(), Patch::Apply(as_new(&object))),
    };
    match releases.patch(name, &params, &patch).await.map_err(refusal) {
        Err(error) if is_denied(&error) => {
            output::note(&format!("you may not apply {name}, so admission has not seen it"));
            let mut release = stored.map_or_else(|| from_value(as_new(&object)), Ok)?;
            release.data["spec"] = object["spec"].take();
            Ok(release)
        }
        answer => answer,
    }
}

/// `None` for one that would go to another namespace than Refit's.
async fn source<K>(cluster: &Cluster, document: &Document) -> Result<Option<Box<K>>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    let namespace = document.object["metadata"]["namespace"].as_str();
    if namespace.unwrap_or(cluster.default_namespace()) != cluster.namespace().await? {
        return Ok(None);
    }
    let (params, patch) = (dry_run().force(), Patch::Apply(as_new(&document.object)));
    match cluster
        .namespaced::<K>()
        .await?
        .patch(document.name(), &params, &patch)
        .await
        .map_err(refusal)
    {
        // A Secret's hash depends on its UID, which only the API server knows.
        Err(error) if is_denied(&error) && document.is::<Secret>() => {
            output::note(&format!(
                "you may not apply the Secret {}, so it is left out",
                document.name()
            ));
            Ok(None)
        }
        Err(error) if is_denied(&error) => Ok(Some(from_value(as_new(&document.object))?)),
        // The API server's message can quote the Secret's value, so it is not shown.
        Err(_) if document.is::<Secret>() => {
            bail!("the API server did not take the Secret; see: kubectl apply --dry-run=server")
        }
        answer => Ok(Some(answer?.into())),
    }
}

/// Without what `kubectl get -o yaml` adds.
fn as_new(object: &Value) -> Value {
    let mut object = object.clone();
    let metadata = &object["metadata"];
    let kept = ["name", "labels", "annotations"].into_iter();
    object["metadata"] =
        kept.filter_map(|field| Some((field, metadata.get(field)?.clone()))).collect();
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    object
}
