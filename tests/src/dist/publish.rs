//! Pushes a release to a registry and signs it, with the login in Docker's `config.json`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::archives::{Archives, CLI, VERSION};
use crate::origin::sha256;
use crate::paths::tool;
use crate::process::Cmd;

/// Krew wants the file to have the plugin's name.
pub(super) const KREW_MANIFEST: &str = "refit.yaml";

#[derive(Debug, clap::Args)]
pub struct Destination {
    /// Push the image to REGISTRY/refit, and the chart to REGISTRY/charts/refit
    #[arg(long, required = false, requires = "downloads")]
    registry: String,
    /// The URL at which the folder's files will be served, for the krew manifest
    #[arg(long, required = false, requires = "registry")]
    downloads: String,
    /// A cosign key to sign with. Without one, cosign signs as the workflow that runs it.
    #[arg(long, requires = "registry")]
    key: Option<PathBuf>,
}

impl Destination {
    pub(super) fn image(&self) -> String {
        self.in_registry("refit")
    }

    fn in_registry(&self, path: &str) -> String {
        format!("{}/{path}", self.registry.trim_start_matches("oci://").trim_end_matches('/'))
    }

    pub(super) fn write_krew_manifest(&self, dir: &Path, all: &[Archives]) -> Result<()> {
        let mut platforms = Vec::new();
        for Archives { arch, cli, .. } in all {
            platforms.push(json!({
                "selector": {"matchLabels": {"os": "linux", "arch": arch}},
                "uri": format!("{}/{cli}", self.downloads.trim_end_matches('/')),
                "sha256": sha256(&fs::read(dir.join(cli))?).trim_start_matches("sha256:"),
                "bin": CLI,
            }));
        }
        let manifest = json!({
            "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
            "kind": "Plugin",
            "metadata": {"name": "refit"},
            "spec": {
                "version": format!("v{VERSION}"),
                "shortDescription": "Preview, follow and undo changes to hosts",
                "description": "Writes Refit's PluginReleases, previews and follows their rollouts, and rolls them back.",
                "platforms": platforms,
            },
        });
        Ok(fs::write(dir.join(KREW_MANIFEST), serde_saphyr::to_string(&manifest)?)?)
    }

    /// Pushes each architecture's image, and one index of them under the version's tag.
    pub(super) fn push_image(&self, dir: &Path, all: &[Archives]) -> Result<()> {
        let (crane, tagged) = (client("crane")?, format!("{}:{VERSION}", self.image()));
        let mut index = crane.clone().args(["index", "append", "--docker-empty-base"]);
        for Archives { arch, image, .. } in all {
            let push = crane.clone().arg("push").arg(dir.join(image));
            index = index.flag("manifest", push.arg(format!("{tagged}-{arch}")).run()?.trim());
        }
        index.flag("tag", &tagged).run()?;
        self.sign_pushed(&self.image())
    }

    pub(super) fn push_chart(&self, chart: &Path) -> Result<()> {
        let folder = format!("oci://{}", self.in_registry("charts"));
        client("helm")?.arg("push").arg(chart).arg(folder).run()?;
        self.sign_pushed(&self.in_registry("charts/refit"))
    }

    pub(super) fn sign_file(&self, file: &Path) -> Result<()> {
        let bundle = file.with_added_extension("sigstore.json");
        self.cosign("sign-blob")?.flag("bundle", bundle).arg(file).run().map(drop)
    }

    fn sign_pushed(&self, repository: &str) -> Result<()> {
        let tagged = format!("{repository}:{VERSION}");
        let digest = client("crane")?.args(["digest", &tagged]).run()?;
        self.cosign("sign")?.arg(format!("{repository}@{}", digest.trim())).run().map(drop)
    }

    /// A release that is signed with a key may be private, so it stays out of the public log.
    fn cosign(&self, verb: &str) -> Result<Cmd> {
        let cosign = client("cosign")?.args([verb, "--yes"]);
        let private = ["--use-signing-config=false", "--tlog-upload=false"];
        Ok(self.key.iter().fold(cosign, |cosign, key| cosign.flag("key", key).args(private)))
    }
}

fn client(name: &str) -> Result<Cmd> {
    Ok(Cmd::new(tool(name)?).with_proxy())
}
