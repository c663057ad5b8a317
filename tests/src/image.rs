//! Builds container images with no registry or daemon, the same bytes from the same files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::archive::{self, Member};
use crate::origin::sha256;
use crate::paths::product;

/// The name by which the chart's default values find the image.
pub const NAME: &str = concat!("refit:", env!("CARGO_PKG_VERSION"));

/// This machine's architecture, as images and Kubernetes name it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Writes Refit's image: the two servers of the running build profile, and nothing else.
pub fn write(path: &Path) -> Result<()> {
    let operator = fs::read(product("refit-operator")?)?;
    let sidecar = fs::read(product("refit-sidecar")?)?;
    let files = [("refit-operator", 0o755, &*operator), ("refit-sidecar", 0o755, &*sidecar)];
    let config = json!({
        "User": "65532:65532",
        "Cmd": ["/refit-operator"],
        "Labels": {
            "org.opencontainers.image.title": "Refit",
            "org.opencontainers.image.version": env!("CARGO_PKG_VERSION"),
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        },
    });
    fs::create_dir_all(path.parent().context("an image needs a folder")?)?;
    fs::write(path, from_scratch(NAME, &files, &config)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// An image of one layer, in the format of `docker save`, which every container tool reads.
pub fn from_scratch(name: &str, files: &[Member<'_>], config: &Value) -> Result<Vec<u8>> {
    for_architecture(ARCH, name, files, config)
}

/// The same, labelled as any architecture.
pub fn for_architecture(
    arch: &str,
    name: &str,
    files: &[Member<'_>],
    config: &Value,
) -> Result<Vec<u8>> {
    let layer = archive::tar(files)?;
    let config = serde_json::to_vec(&json!({
        "architecture": arch,
        "os": "linux",
        "created": "1970-01-01T00:00:00Z",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [sha256(&layer)]},
    }))?;
    let manifest = serde_json::to_vec(
        &json!([{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]),
    )?;
    archive::tar(&[
        ("manifest.json", 0o644, &manifest),
        ("config.json", 0o644, &config),
        ("layer.tar", 0o644, &layer),
    ])
}
