//! The files of `examples/` on containerd 1.7 and 2, with cgroup v2.

use std::fs;

use anyhow::{Context, Result};
use refit_testbed::kubelet::{Cluster, Debian};
use refit_testbed::origin::Origin;
use refit_testbed::registry::Registry;
use serde_json::json;

use super::repository::{Manager, Repository};
use super::{boots, cluster, machine, sh};
use crate::recipe::{self, Recipe};
use crate::recipes::{self, Edition};

#[tokio::test]
#[ignore = "slow: many recipes"]
async fn the_recipes_for_pods_run_on_containerd_1_7() -> Result<()> {
    for_pods(Debian::Trixie, "1.7.").await
}

#[tokio::test]
#[ignore = "slow: many recipes"]
async fn the_recipes_for_pods_run_on_containerd_2() -> Result<()> {
    for_pods(Debian::Forky, "2.").await
}

#[tokio::test]
#[ignore = "slow: three restarts of containerd"]
async fn a_runtime_runs_on_containerd_2_with_a_file_of_version_2() -> Result<()> {
    recipes::runtimes::crun_runs_with_a_file_of_version_2(&cluster(Debian::Forky).await?).await
}

#[tokio::test]
#[ignore = "slow: eight boots"]
async fn the_recipes_for_the_system_run_on_trixie() -> Result<()> {
    for_the_system(Debian::Trixie).await
}

#[tokio::test]
#[ignore = "slow: eight boots"]
async fn the_recipes_for_the_system_run_on_forky() -> Result<()> {
    for_the_system(Debian::Forky).await
}

async fn for_pods(system: Debian, containerd: &str) -> Result<()> {
    let cluster = cluster(system).await?;
    let banner = sh(machine(&cluster), "containerd --version")?;
    let version = banner.split(' ').nth(2).context("it names its version")?;
    assert!(version.trim_start_matches('v').starts_with(containerd), "{banner}");
    recipes::run_on(&cluster).await?;
    let registry = Registry::of(&cluster).await?;
    recipes::runtimes::run_on(&cluster, &registry).await?;
    recipes::settings::run_on(&cluster, &registry).await
}

/// A script that prints one word for each thing that the recipes set.
const SYSTEM: &str = "cat /usr/bin/amazon-ssm-agent /usr/bin/t-curl /usr/bin/t-openssl /usr/bin/t-nfs; \
    systemctl is-active iscsid amazon-ssm-agent kdump-tools; grep -oE 'crashkernel=[^ ]*|iommu=pt' /proc/cmdline | sort; \
    cat /proc/sys/vm/nr_hugepages; grep -c pam_limits /etc/pam.d/common-session; \
    ls /sys/module | grep -xE 'dm_crypt|iscsi_tcp|nfs|sctp|sctp_diag'; true";

async fn for_the_system(system: Debian) -> Result<()> {
    let cluster = cluster(system).await?;
    let (node, origin) = (machine(&cluster), cluster.origin()?);
    let repository = Repository::of_debs(&system.downloads()?)?;
    for name in ["t-curl", "t-openssl"] {
        node.write("/tmp/package", 0o644, fs::read(repository.add(name, 1, &[], "")?)?)?;
        sh(node, "dpkg -i /tmp/package")?;
        [2, 3].into_iter().try_for_each(|it| repository.add(name, it, &[], "").map(drop))?;
    }
    repository.add("t-nfs", 1, &[], "")?;
    repository.add("kdump-tools", 1, &[], "")?;
    repository.serve(&origin, node)?;
    sh(node, "update-grub")?;
    let state = || anyhow::Ok(Vec::from_iter(sh(node, SYSTEM)?.split_whitespace()).join(" "));
    let (tree, before, packages) = (node.tree()?, state()?, sh(node, "dpkg-query --show")?);

    let mut all = Vec::new();
    for edition in [Edition::First, Edition::Second] {
        // The reboots come last, so that all the others have to survive them.
        all = system_recipes(&cluster, &origin, edition)?;
        recipe::roll_out(&cluster, &[], &all[..4]).await?;
        recipe::roll_out(&cluster, &[], &all[4..]).await?;
        let expected = edition.pick(
            "1 2 2 1 active active active crashkernel=256M iommu=pt 8 1 iscsi_tcp nfs sctp",
            "2 3 3 1 active active active crashkernel=128M iommu=pt 4 1 dm_crypt iscsi_tcp nfs sctp sctp_diag",
        );
        assert_eq!(state()?, expected);
    }

    drop(origin);
    recipe::remove(&cluster, &all[..4]).await?;
    recipe::remove(&cluster, &all[4..]).await?;
    assert_eq!((state()?, sh(node, "dpkg-query --show")?, boots(node)?), (before, packages, 7));
    // The package's script made this file. It rightly stays, since storage servers know the node by
    // it.
    sh(node, "rm /etc/iscsi/initiatorname.iscsi && rmdir /etc/iscsi")?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);

    let mut blocked = Recipe::load(&cluster, "blocked-modules")?;
    blocked.patch(json!({"modules": {"block": ["sctp"]}}));
    sh(node, "modprobe sctp")?;
    recipe::roll_out(&cluster, &[], &[blocked]).await?;
    assert!(sh(node, "modprobe sctp").is_err() && boots(node)? == 8);
    Ok(())
}

fn system_recipes(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Vec<Recipe>> {
    let load = |name| Recipe::load(cluster, name);
    let (mut storage, mut sctp, mut kdump) =
        (load("storage-clients")?, load("sctp")?, load("kdump")?);
    let (mut agent, mut updates, mut gpu) =
        (load("ssm-agent")?, load("security-updates")?, load("gpu-tuning")?);
    storage.spec()["packages"][1]["name"] = json!("t-nfs");
    let debs = Repository::new(Manager::Apt)?;
    let package = debs.add("amazon-ssm-agent", edition.pick(1, 2), &[], "")?;
    agent.publish(origin, edition.version(), fs::read(package)?)?;
    agent.patch(json!({"variants": null}));
    let version = edition.pick("2-1", "3-1");
    updates.patch(json!({"packages": (["t-curl", "t-openssl"].map(|it| json!({"name": it, "version": version})))}));
    gpu.spec()["sysfs"] =
        json!({"kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": edition.pick(8, 4)});
    if edition == Edition::Second {
        storage.patch(json!({"modules": {"load": ["iscsi_tcp", "nfs", "dm-crypt"]}}));
        sctp.patch(json!({"modules": {"load": ["sctp", "sctp_diag"]}}));
        kdump.patch(json!({"kernelArgs": ["crashkernel=128M"]}));
    }
    Ok(vec![storage, sctp, agent, updates, kdump, gpu])
}
