//! The runtimes that come as archives. Debian has `runsc`; the two shims are stand-ins.

use std::fs;

use anyhow::{Result, ensure};
use refit_testbed::archive::tar_gz;
use refit_testbed::kubelet::{BUSYBOX, Cluster, require};
use refit_testbed::origin::Origin;
use serde_json::json;

use super::upstream::{Edition, tar_of_a_folder};
use crate::machine;
use crate::recipe::{self, Recipe};

#[tokio::test]
#[ignore = "slow: bzip2, and six restarts of containerd"]
async fn containerd_starts_the_shims_of_gvisor_and_wasmtime_until_they_are_removed() -> Result<()> {
    run_on(&machine::cluster(1).await?).await
}

pub(crate) async fn run_on(cluster: &Cluster) -> Result<()> {
    let (node, origin) = (recipe::node(cluster), cluster.origin()?);
    let tree = node.tree()?;

    let mut recipes = Vec::new();
    for edition in [Edition::First, Edition::Second] {
        recipes = vec![gvisor(cluster, &origin, edition)?, wasmtime(cluster, &origin, edition)?];
        recipe::roll_out(cluster, &[], &recipes).await?;
        for class in recipes.iter().map(|recipe| recipe.name) {
            let spec = json!({"spec": {"runtimeClassName": class}}).to_string();
            cluster.kubectl().run(["run", class, "--image", BUSYBOX, "--overrides", &spec])?;
            let started = async || {
                ensure!(node.run(["cat", &format!("/run/{class}")])?.trim() == edition.version());
                Ok(())
            };
            cluster.until(&format!("containerd has started the shim of {class}"), started).await?;
            cluster.kubectl().run(["delete", "pod", class, "--force"])?;
        }
    }

    recipe::remove(cluster, &recipes).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

fn gvisor(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Recipe> {
    let runsc = edition.of(fs::read(require("/usr/bin/runsc", "runsc")?)?);
    let shim = shim("gvisor", edition);
    let members = [
        ("runsc", 0o755, &runsc[..]),
        ("containerd-shim-runsc-v1", 0o755, shim.as_bytes()),
        ("gvisor-bin/gvisor_sentry", 0o755, b""),
    ];
    let mut recipe = Recipe::load(cluster, "gvisor")?;
    recipe.publish(origin, edition.version(), tar_of_a_folder(&members, "bzip2 -1")?)?;
    Ok(recipe)
}

fn wasmtime(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Recipe> {
    let shim = shim("wasmtime", edition);
    let archive = tar_gz(&[("containerd-shim-wasmtime-v1", 0o755, shim.as_bytes())])?;
    let mut recipe = Recipe::load(cluster, "wasmtime")?;
    recipe.publish(origin, edition.version(), archive)?;
    Ok(recipe)
}

/// It leaves its version in a file, and starts nothing.
fn shim(class: &str, edition: Edition) -> String {
    format!("#!/bin/sh\necho {} >/run/{class}\nexit 1\n", edition.version())
}
