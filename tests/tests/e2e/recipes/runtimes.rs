//! The recipes that give containerd a runtime or a snapshotter. Debian has `runsc` and crun; the rest
//! are stand-ins.

use std::fs;

use anyhow::{Result, ensure};
use refit_testbed::archive::{Member, tar, tar_gz};
use refit_testbed::kubelet::{BUSYBOX, Cluster, require};
use refit_testbed::origin::Origin;
use refit_testbed::registry::Registry;
use serde_json::json;

use super::upstream::{Edition, crun_recipe, tar_of_a_folder};
use crate::recipe::{self, Recipe};

const CLASSES: [&str; 4] = ["gvisor", "spin", "kata", "nvidia"];

#[tokio::test]
#[ignore = "slow: bzip2, and fifteen restarts of containerd"]
async fn containerd_starts_each_runtime_until_it_is_removed() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let registry = Registry::of(&cluster).await?;
    cluster.install_refit(&super::VALUES).await?;
    run_on(&cluster, &registry).await
}

pub(crate) async fn run_on(cluster: &Cluster, registry: &Registry) -> Result<()> {
    let (node, origin) = (recipe::node(cluster), cluster.origin()?);
    let tree = node.tree()?;

    let mut recipes = Vec::new();
    for edition in [Edition::First, Edition::Second] {
        recipes = archives(cluster, &origin, edition)?;
        recipes.extend([nvidia(cluster, registry, edition)?, nydus(cluster, registry, edition)?]);
        recipe::roll_out(cluster, &[], &recipes).await?;
        let has_run = |name: &str| {
            ensure!(node.run(["cat", &format!("/run/{name}")])?.trim() == edition.version());
            Ok(())
        };
        for class in CLASSES {
            start_pod(cluster, class)?;
            cluster
                .until(&format!("containerd has started {class}"), async || has_run(class))
                .await?;
            cluster.kubectl().run(["delete", "pod", class, "--force"])?;
        }
        has_run("nydus")?;
        assert!(node.run(["ctr", "plugins", "list"])?.contains(" nydus "));
        assert_eq!(
            node.read("/usr/lib/libnvidia-container.so.1").as_deref(),
            Some(edition.version())
        );
    }

    recipe::remove(cluster, &recipes).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

/// A host that was upgraded to containerd 2 still has a configuration file of version 2.
pub(crate) async fn crun_runs_with_a_file_of_version_2(cluster: &Cluster) -> Result<()> {
    let (node, origin) = (recipe::node(cluster), cluster.origin()?);
    let cri = r#"plugins."io.containerd.grpc.v1.cri""#;
    let config = format!(
        "version = 2\n[{cri}]\nsandbox_image = '{BUSYBOX}'\n[{cri}.containerd.runtimes.runc]\n\
         runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n"
    );
    node.write("/etc/containerd/config.toml", 0o644, &*config)?;
    node.run(["systemctl", "restart", "containerd"])?;
    let recipes = [crun_recipe(cluster, &origin, Edition::First)?];
    recipe::roll_out(cluster, &[], &recipes).await?;
    start_pod(cluster, "crun")?;
    cluster.kubectl().run(["wait", "pod/crun", "--for=condition=Ready", "--timeout=5m"])?;
    let containers = node.run([super::CRUN, "--root=/run/containerd/runc/k8s.io", "list"])?;
    assert!(containers.contains("running"), "{containers}");
    cluster.kubectl().run(["delete", "pod", "crun", "--grace-period=1"])?;
    recipe::remove(cluster, &recipes).await?;
    assert_eq!(node.read("/etc/containerd/config.toml"), Some(config));
    Ok(())
}

fn start_pod(cluster: &Cluster, class: &str) -> Result<()> {
    let spec = json!({"spec": {"runtimeClassName": class}}).to_string();
    cluster.kubectl().run(["run", class, "--image", BUSYBOX, "--overrides", &spec]).map(drop)
}

fn archives(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Vec<Recipe>> {
    // An emulated processor takes longer to start the real one than the recipe's check allows.
    let runsc = match recipe::node(cluster).is_virtual() {
        true => stand_in("runsc", edition, "exit 0"),
        false => edition.of(fs::read(require("/usr/bin/runsc", "runsc")?)?),
    };
    let [gvisor, spin, kata, _] = CLASSES.map(|class| stand_in(class, edition, "exit 1"));
    let gvisor: [Member; 3] = [
        ("runsc", 0o755, &runsc),
        ("containerd-shim-runsc-v1", 0o755, &gvisor),
        ("gvisor-bin/gvisor_sentry", 0o755, b""),
    ];
    let kata: [Member; 2] = [
        ("opt/kata/bin/containerd-shim-kata-v2", 0o755, &kata),
        ("opt/kata/share/defaults/kata-containers/configuration-qemu.toml", 0o644, b""),
    ];
    let archives = [
        tar_of_a_folder(&gvisor, "bzip2 -1")?,
        tar_gz(&[("containerd-shim-spin-v2", 0o755, &spin)])?,
        tar_of_a_folder(&kata, "zstd")?,
    ];
    let publish = |(class, archive)| {
        let mut recipe = Recipe::load(cluster, class)?;
        recipe.publish(origin, edition.version(), archive).map(|()| recipe)
    };
    CLASSES.into_iter().zip(archives).map(publish).collect()
}

fn nvidia(cluster: &Cluster, registry: &Registry, edition: Edition) -> Result<Recipe> {
    let (runtime, library) = (stand_in("nvidia", edition, "exit 1"), edition.version().as_bytes());
    let libraries = tar(&[
        ("usr/lib64/libnvidia-container.so.1", 0o755, library),
        ("usr/lib64/libnvidia-container-go.so.1", 0o755, library),
    ])?;
    let programs = tar(&[
        ("usr/bin/nvidia-container-runtime", 0o755, &runtime),
        ("usr/bin/nvidia-container-runtime-hook", 0o755, b"#!/bin/sh\n"),
        ("usr/bin/nvidia-container-cli", 0o755, b"#!/bin/sh\n"),
        ("usr/bin/nvidia-ctk", 0o755, b"#!/bin/sh\n"),
    ])?;
    let mut recipe = Recipe::load(cluster, "nvidia")?;
    recipe.push(registry, edition.version(), &[&libraries, &programs]).map(|()| recipe)
}

fn nydus(cluster: &Cluster, registry: &Registry, edition: Edition) -> Result<Recipe> {
    let layer = tar(&[
        (
            "opt/nydus-artifacts/usr/local/bin/containerd-nydus-grpc",
            0o755,
            &stand_in("nydus", edition, "exec sleep inf"),
        ),
        ("opt/nydus-artifacts/usr/local/bin/nydusd", 0o755, b""),
        ("opt/nydus-artifacts/usr/local/bin/nydus-image", 0o755, b""),
        ("opt/nydus-artifacts/etc/nydus/nydusd-fusedev.json", 0o644, b"{}"),
    ])?;
    let mut recipe = Recipe::load(cluster, "nydus")?;
    recipe.spec()["containerd"]["set"][1]["value"] = json!("overlayfs");
    recipe.push(registry, edition.version(), &[&layer]).map(|()| recipe)
}

/// A script in place of a real program. It writes its version to `/run/NAME`.
fn stand_in(name: &str, edition: Edition, then: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {} >/run/{name}\n{then}\n", edition.version()).into()
}

#[tokio::test]
#[ignore = "slow: four restarts of containerd"]
async fn a_runtime_outlasts_the_release_that_made_containerds_file() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    cluster.install_refit(&super::VALUES).await?;
    let node = recipe::node(&cluster);
    node.run(["rm", "/etc/containerd/config.toml"])?;
    for name in ["first", "second"] {
        let runtimes = json!({name: {"runtime_type": "io.containerd.runc.v2"}});
        // With no file containerd has no sandbox image here, so no pod can start.
        let rollout = json!({"steps": [], "workloadCheck": false});
        cluster
            .release(name)
            .roll_out(
                json!({"version": "1", "containerd": {"runtimes": runtimes}, "rollout": rollout}),
            )
            .await?;
    }
    cluster.release("first").delete().await?;
    let is_whole = async || {
        let dump = node.run(["containerd", "config", "dump"])?;
        ensure!(dump.contains("runtimes.second]") && dump.contains("runtimes.runc]"), "{dump}");
        ensure!(
            node.read("/etc/containerd/config.toml").is_some_and(|it| it.contains("version = 2"))
        );
        Ok(())
    };
    cluster.until("the second has what it needs", is_whole).await?;
    cluster.release("second").reaches(refit_api::Phase::Healthy).await.map(drop)
}
