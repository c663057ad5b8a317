//! Where the repository, the pinned tools and the built programs are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// The root of the repository.
pub fn repo() -> PathBuf {
    let mut folder = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    folder.pop();
    folder
}

/// The Helm chart.
pub fn chart() -> PathBuf {
    repo().join("charts/refit")
}

/// The ignored folder for clusters, images and results.
pub fn dev() -> PathBuf {
    repo().join(".dev")
}

/// One of the pinned tools. Those of Kubernetes have the version in `KUBERNETES`, if it is set.
pub fn tool(name: &str) -> Result<PathBuf> {
    if !name.starts_with("kube") {
        return installed(repo().join(".tools/env/bin").join(name), "make tools");
    }
    let pinned = include_str!("../kubernetes-version").trim();
    let version = std::env::var("KUBERNETES").unwrap_or_else(|_| pinned.into());
    let path = repo().join(format!(".tools/kubernetes-{version}/bin/{name}"));
    installed(path, &format!("make tools KUBERNETES={version}"))
}

/// The last major version of Helm before the pinned one, which the chart supports too.
pub fn helm3() -> Result<PathBuf> {
    installed(repo().join(".tools/helm3/bin/helm"), "make tools")
}

/// The last major version of cosign before the pinned one, which signs in other formats.
pub fn cosign2() -> Result<PathBuf> {
    installed(repo().join(".tools/cosign2/bin/cosign"), "make tools")
}

/// One of this workspace's programs, from the same build profile as the running one.
pub fn product(name: &str) -> Result<PathBuf> {
    let mut folder = std::env::current_exe()?;
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    installed(folder.join(name), "cargo build --workspace")
}

/// A new folder that is deleted on drop. It is not in `/tmp`, which may forbid execution.
pub fn scratch(prefix: &str) -> Result<TempDir> {
    let parent = dev().join("scratch");
    std::fs::create_dir_all(&parent)?;
    TempDir::with_prefix_in(format!("{prefix}-"), &parent)
        .with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// A path as an argument or a value in a manifest.
pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

fn installed(path: PathBuf, remedy: &str) -> Result<PathBuf> {
    ensure!(path.exists(), "{} is missing; run `{remedy}`", path.display());
    Ok(path)
}
