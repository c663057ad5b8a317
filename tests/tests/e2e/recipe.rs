//! A file of `examples/`, with what its user fills in, and made to roll out quickly.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::digest;
use refit_api::{Algorithm, Digest, Phase, PluginReleaseStatus};
use refit_testbed::archive::tar;
use refit_testbed::image::ARCH;
use refit_testbed::kubelet::{Cluster, Node};
use refit_testbed::origin::Origin;
use refit_testbed::paths::{repo, text};
use refit_testbed::registry::Registry;
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Recipe {
    /// The name of its file, and of its release.
    pub(crate) name: &'static str,
    objects: Vec<Value>,
}

/// The node that gets the recipes.
pub(crate) fn node(cluster: &Cluster) -> &Node {
    &cluster.nodes()[cluster.nodes().len() - 1]
}

pub(crate) fn folder() -> PathBuf {
    repo().join("examples")
}

/// A file's objects as kubectl reads them, whose YAML differs from other parsers'.
pub(crate) fn read(cluster: &Cluster, name: &str) -> Result<Vec<Value>> {
    let file = text(folder().join(format!("{name}.yaml")));
    let create = ["create", "--dry-run=client", "--validate=false", "--output=json", "-f", &file];
    let output = cluster.kubectl().run(create)?;
    Ok(serde_json::Deserializer::from_str(&output).into_iter().collect::<Result<_, _>>()?)
}

impl Recipe {
    pub(crate) fn load(cluster: &Cluster, name: &'static str) -> Result<Self> {
        let mut recipe = Self { name, objects: read(cluster, name)? };
        let selector =
            json!({"matchLabels": {"kubernetes.io/hostname": node(cluster).name(), "pool": null}});
        recipe.patch(json!({"nodeSelector": selector, "rollout": {"steps": []}, "health": {"stableFor": "0s"}}));
        // An emulated processor takes half a minute for each pod of the workload check.
        recipe.patch(json!({"rollout": {"workloadCheck": !node(cluster).is_virtual()}}));
        Ok(recipe)
    }

    pub(crate) fn object(&mut self, kind: &str) -> &mut Value {
        let found = self.objects.iter_mut().find(|object| object["kind"] == kind);
        found.unwrap_or_else(|| panic!("{} has no {kind}", self.name))
    }

    pub(crate) fn spec(&mut self) -> &mut Value {
        &mut self.object("PluginRelease")["spec"]
    }

    /// Changes the spec, as a JSON merge patch does.
    pub(crate) fn patch(&mut self, patch: Value) {
        json_patch::merge(self.spec(), &patch);
    }

    /// Serves a download at upstream's path, and fills in the version, the origin and the digest.
    pub(crate) fn publish(&mut self, origin: &Origin, version: &str, file: Vec<u8>) -> Result<()> {
        self.patch(json!({"version": version}));
        let sources = self.spec()["artifacts"][0]["sources"].as_array_mut();
        for source in sources.context("the recipe downloads nothing")? {
            let url = source["urls"][0].as_str().context("a source has a URL")?;
            let path = format!("/{}", url.splitn(4, '/').last().context("a URL has a path")?);
            let is_long = source["digest"].as_str().is_some_and(|it| it.starts_with("sha512:"));
            let algorithm = if is_long { Algorithm::Sha512 } else { Algorithm::Sha256 };
            source["digest"] =
                json!(Digest::new(algorithm, digest(algorithm.implementation(), &file)));
            source["urls"] = json!([origin.url(&path)]);
            if source["arch"] == ARCH {
                origin.publish(&path.replace("$(VERSION)", version), file.clone());
            }
        }
        Ok(())
    }

    /// Pushes an image under upstream's name, and fills in the version, the registry and the digest.
    /// Its other architecture has nothing that a node could use.
    pub(crate) fn push(
        &mut self,
        registry: &Registry,
        version: &str,
        layers: &[&[u8]],
    ) -> Result<()> {
        self.patch(json!({"version": version}));
        let image = &mut self.spec()["artifacts"][0]["image"];
        let name = image.as_str().and_then(|it| it.split_once('/')?.1.split('@').next());
        let name = name.context("the recipe takes no image")?.replace("$(VERSION)", version);
        let other = tar(&[("other", 0o644, b"")])?;
        *image = json!(registry.push_image(
            &name,
            "/bin/sh",
            &[("s390x", &[&other]), (ARCH, layers)]
        )?);
        Ok(())
    }
}

/// Runs one `kubectl apply` on recipes, and on other objects before them.
pub(crate) fn apply(cluster: &Cluster, others: &[Value], recipes: &[Recipe]) -> Result<()> {
    let items: Vec<_> = others.iter().chain(recipes.iter().flat_map(|it| &it.objects)).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    cluster.kubectl().apply(list.to_string()).map(drop)
}

/// Applies them, and waits until each release is Healthy on a new revision. None may fail first.
pub(crate) async fn roll_out(
    cluster: &Cluster,
    others: &[Value],
    recipes: &[Recipe],
) -> Result<()> {
    let mut earlier = Vec::new();
    for recipe in recipes {
        earlier.push(cluster.release(recipe.name).status().await.ok().and_then(|it| it.revision));
    }
    apply(cluster, others, recipes)?;
    for (recipe, earlier) in recipes.iter().zip(earlier) {
        let has_ended = |status: &PluginReleaseStatus| {
            status.revision != earlier
                && (status.phase == Some(Phase::Healthy) || !status.failures.is_empty())
        };
        let what = format!("{} has rolled out", recipe.name);
        let status = cluster.release(recipe.name).shows(&what, has_ended).await?;
        ensure!(status.failures.is_empty(), "{} failed: {:#?}", recipe.name, status.failures);
    }
    Ok(())
}

pub(crate) async fn remove(cluster: &Cluster, recipes: &[Recipe]) -> Result<()> {
    let releases: Vec<_> = recipes.iter().map(|recipe| cluster.release(recipe.name)).collect();
    futures::future::try_join_all(releases.iter().map(|release| release.delete())).await.map(drop)
}
