//! The files of `examples/` on containerd 1.7 and 2, with cgroup v2.

use anyhow::{Context, Result};
use refit_testbed::kubelet::{Cluster, Debian};
use serde_json::json;

use super::repository::Repository;
use super::{boots, cluster, machine, reboot, sh};
use crate::recipe::{self, Recipe};
use crate::recipes;

#[tokio::test]
#[ignore = "slow: every recipe"]
async fn every_recipe_runs_on_containerd_1_7() -> Result<()> {
    every_recipe(Debian::Trixie, "1.7.").await
}

#[tokio::test]
#[ignore = "slow: every recipe"]
async fn every_recipe_runs_on_containerd_2() -> Result<()> {
    every_recipe(Debian::Forky, "2.").await
}

async fn every_recipe(system: Debian, containerd: &str) -> Result<()> {
    let cluster = cluster(system).await?;
    let banner = sh(machine(&cluster), "containerd --version")?;
    let version = banner.split(' ').nth(2).context("it names its version")?;
    assert!(version.trim_start_matches('v').starts_with(containerd), "{banner}");
    recipes::run_on(&cluster).await?;
    recipes::runtimes::run_on(&cluster).await?;
    iscsi_and_blocked_modules_survive_a_reboot_and_go(&cluster, system).await
}

async fn iscsi_and_blocked_modules_survive_a_reboot_and_go(
    cluster: &Cluster,
    system: Debian,
) -> Result<()> {
    let (node, origin) = (machine(cluster), cluster.origin()?);
    Repository::of_debs(&system.downloads()?)?.serve(&origin, node)?;
    let packages = sh(node, "dpkg-query --show")?;
    let works =
        "systemctl is-active iscsid && systemctl is-enabled iscsid && ls /sys/module/iscsi_tcp";
    let mut iscsi = Recipe::load(cluster, "iscsi")?;
    recipe::roll_out(cluster, &[], &[iscsi.clone()]).await?;
    sh(node, works)?;
    reboot(cluster).await?;
    sh(node, works)?;
    iscsi.patch(json!({"modules": {"load": ["iscsi_tcp", "dm-crypt"]}}));
    recipe::roll_out(cluster, &[], &[iscsi.clone()]).await?;
    sh(node, &format!("{works} /sys/module/dm_crypt"))?;

    drop(origin);
    recipe::remove(cluster, &[iscsi]).await?;
    assert_eq!(sh(node, "dpkg-query --show")?, packages);
    let left =
        "ls /sys/module | grep -xE 'iscsi_tcp|dm_crypt'; pgrep iscsid; find /etc -name '*iscsi*'";
    assert_eq!(sh(node, left)?, "");

    let (mut blocked, before) = (Recipe::load(cluster, "blocked-modules")?, boots(node)?);
    blocked.patch(json!({"modules": {"block": ["sctp"]}}));
    sh(node, "modprobe sctp")?;
    recipe::roll_out(cluster, &[], &[blocked]).await?;
    assert!(sh(node, "modprobe sctp").is_err() && boots(node)? == before + 1);
    Ok(())
}
