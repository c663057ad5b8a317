//! Plugins across reboots: those that they ask for, and those that they do not.

use std::fs;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as core;
use refit_api::{HoldReason, Liveness, Phase};
use refit_testbed::kubelet::{BUSYBOX, Cluster};
use refit_testbed::process::Cmd;
use serde_json::json;

use crate::recipe::{self, Recipe};
use crate::{machine, plugin};

const RECIPE: &str = "blocked-modules";
const BLOCKED: &str = "/etc/modprobe.d/refit-blocked-modules.conf";
const SERVICE: &str = "refit-plugin-plugin.service";

#[tokio::test]
async fn a_node_is_drained_and_rebooted_once_and_gets_back_what_a_boot_loses() -> Result<()> {
    let mut cluster = machine::cluster(2).await?;
    let (etc, image) = (cluster.nodes()[1].file("/etc"), cluster.dir().join("etc-image"));
    Cmd::new("cp").arg("--archive").args([&etc, &image]).run()?;
    let set = json!([{"key": ["PLUGIN"], "value": "yes"}]);
    let spec = plugin::healthy("1").all_at_once().with(json!({
        "edits": [{"path": "/etc/default/kubelet", "format": "env", "set": set}],
        "sysctls": {"net.core.somaxconn": 5000},
    }));
    cluster.release(plugin::NAME).roll_out(spec).await?;

    a_reboot_waits_for_the_disruption_budget(&mut cluster).await?;

    // Boot with the original /etc, as a host does that keeps it in memory.
    let node = &cluster.nodes()[1];
    let (tree, report) = (node.tree()?, cluster.report(node).await?);
    cluster.node_mut(1).power_off()?;
    fs::remove_dir_all(&etc)?;
    fs::rename(&image, &etc)?;
    cluster.node_mut(1).power_on()?;
    let node = &cluster.nodes()[1];
    cluster.wait_until_recovered(node, &report).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    assert_eq!(node.run(["cat", "/proc/sys/net/core/somaxconn"])?, "5000\n");
    node.main_pid(SERVICE).map(drop)
}

async fn a_reboot_waits_for_the_disruption_budget(cluster: &mut Cluster) -> Result<()> {
    let (kubectl, node) = (cluster.kubectl(), &cluster.nodes()[1]);
    let first_boot = node.boot_id()?;
    let is_cordoned = || -> Result<bool> {
        let spec = kubectl.get::<core::Node>("node-2")?.spec.context("a Node has a spec")?;
        Ok(spec.unschedulable == Some(true))
    };
    let pod = json!({"spec": {"nodeName": node.name(), "terminationGracePeriodSeconds": 1}});
    kubectl.run(["run", "tenant", "--image", BUSYBOX, "--overrides", &pod.to_string()])?;
    kubectl.run("create pdb tenant --selector=run=tenant --min-available=1".split(' '))?;
    kubectl.run("wait pod/tenant --for=condition=Ready --timeout=4m".split(' '))?;

    let mut recipe = Recipe::load(cluster, RECIPE)?;
    recipe.patch(json!({"rollout": {"drain": {"force": true}}}));
    recipe::apply(cluster, &[], &[recipe])?;
    let release = cluster.release(RECIPE);
    let refused = async || {
        let hold = release.status().await?.hold.context("nothing holds it")?;
        ensure!(hold.reason == HoldReason::Draining && hold.message.contains("budget"), "{hold:?}");
        Ok(())
    };
    cluster.until("the budget holds the drain", refused).await?;
    assert!(is_cordoned()? && !node.file(BLOCKED).exists());

    kubectl.run(["delete", "pdb", "tenant"])?;
    cluster.wait_until_off(node).await?;
    assert_eq!(kubectl.run(["get", "pods", "--output=name"])?, "");
    cluster.complete_reboot(1).await?;

    // The test powers the node on only once, so a second reboot would make this wait fail.
    cluster.release(RECIPE).reaches(Phase::Healthy).await?;
    let uncordoned = async || {
        ensure!(!is_cordoned()?, "it is not");
        Ok(())
    };
    cluster.until("the node is uncordoned", uncordoned).await?;
    let node = &cluster.nodes()[1];
    assert_ne!(node.boot_id()?, first_boot);
    assert!(node.file(BLOCKED).exists());
    node.main_pid(SERVICE).map(drop)
}

#[tokio::test]
async fn a_reboot_for_one_release_is_no_evidence_against_another() -> Result<()> {
    let mut cluster = machine::cluster(2).await?;
    let other = cluster.release(plugin::NAME);
    other.apply(plugin::healthy("1").bake("1h")).await?;
    other.holds_for(HoldReason::Baking).await?;

    recipe::apply(&cluster, &[], &[Recipe::load(&cluster, RECIPE)?])?;
    cluster.wait_until_off(&cluster.nodes()[1]).await?;
    let is_offline = async || {
        let liveness = cluster.report(&cluster.nodes()[1]).await?.liveness;
        ensure!(liveness == Some(Liveness::Offline), "it is {liveness:?}");
        Ok(())
    };
    cluster.until("the boot has taken so long that the node is offline", is_offline).await?;
    cluster.complete_reboot(1).await?;
    cluster.release(RECIPE).reaches(Phase::Healthy).await?;

    let status = cluster.release(plugin::NAME).status().await?;
    assert!(!status.breaker.is_open(), "{:?}", status.breaker);
    cluster.release(plugin::NAME).holds_for(HoldReason::Baking).await?;
    assert_eq!(plugin::versions(&cluster), ["1"]);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: a node boots four times"]
async fn an_upgrade_and_a_removal_each_reboot_the_node_too() -> Result<()> {
    let mut cluster = machine::cluster(2).await?;
    let (tree, mut recipe) = (cluster.nodes()[1].tree()?, Recipe::load(&cluster, RECIPE)?);
    for module in ["dccp", "tipc"] {
        recipe.patch(json!({"modules": {"block": [module]}}));
        recipe::apply(&cluster, &[], std::slice::from_ref(&recipe))?;
        cluster.complete_reboot(1).await?;
        cluster.release(RECIPE).reaches(Phase::Healthy).await?;
        let content = format!("blacklist {module}\ninstall {module} /bin/false\n");
        assert_eq!(cluster.nodes()[1].read(BLOCKED), Some(content));
    }

    cluster.kubectl().run(["delete", "pluginrelease", RECIPE, "--wait=false"])?;
    cluster.complete_reboot(1).await?;
    cluster.kubectl().run(["wait", "pluginrelease", RECIPE, "--for=delete", "--timeout=4m"])?;
    assert_eq!(cluster.nodes()[1].tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: a node boots twice"]
async fn a_service_starts_again_after_a_power_cut_with_no_sidecar() -> Result<()> {
    let mut cluster = plugin::cluster(3).await?;
    let kubelet = cluster.nodes()[2].file("/etc/default/kubelet");
    fs::write(&kubelet, "KUBELET_EXTRA_ARGS=--no-such-flag\n")?;
    cluster.node_mut(2).power_on()?;
    let node = &cluster.nodes()[2];
    cluster.until("the service runs", async || node.main_pid(SERVICE)).await?;
    assert!(machine::sidecar(node).is_err());

    fs::remove_file(kubelet)?;
    cluster.wait_until_ready(node).await?;
    cluster.wait_until_online().await?;
    cluster.release(plugin::NAME).roll_out(plugin::healthy("2").all_at_once()).await?;
    assert_eq!(plugin::versions(&cluster), ["2", "2"]);
    Ok(())
}
