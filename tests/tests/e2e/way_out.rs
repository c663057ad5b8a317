//! A plugin that has broken every node's pods: the operator still acts, and so can a person on a node.

use anyhow::{Result, ensure};
use refit_api::{Phase, PluginReleaseStatus, Reason};
use refit_testbed::kubelet::{Cluster, Node};
use serde_json::json;

use crate::workloads::{NETWORK, sysctl};

const RESCUE: &str = "/var/lib/refit/refit-rescue";

fn forwards(node: &Node) -> Result<bool> {
    Ok(node.run(["cat", "/proc/sys/net/ipv4/ip_forward"])?.trim() == "1")
}

#[tokio::test]
async fn with_no_pod_network_abort_works_and_so_does_the_command_on_the_host() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    cluster.install_refit(&[]).await?;
    let (release, nodes) = (cluster.release("tuning"), cluster.nodes());
    let mut spec = sysctl("net.ipv4.ip_forward", "0");
    spec["version"] = json!("1");
    spec["rollout"] = json!({"steps": [], "workloadCheck": false});
    release.roll_out(spec).await?;

    // On one node the sidecar lives. The other has no link, no runtime and no sidecar.
    nodes[1].link().cut()?;
    nodes[1].run(["systemctl", "stop", "kubelet", "containerd"])?;
    nodes[1].run(["pkill", "-KILL", "refit-sidecar"])?;
    for node in nodes {
        ensure!(!forwards(node)?, "the plugin is not on {}", node.name());
        ensure!(
            node.run([RESCUE, "undo", "tunning"])
                .is_err_and(|it| it.to_string().contains("it has: tuning"))
        );
        node.run([RESCUE, "undo", "tuning"])?;
        ensure!(forwards(node)?, "the plugin is still on {}", node.name());
        assert_eq!(node.run([RESCUE, "list"])?, "tuning (kept off)\n");
    }
    nodes[1].link().mend()?;
    nodes[1].run(["systemctl", "start", "containerd", "kubelet"])?;
    let is_off = |it: &PluginReleaseStatus| {
        let says_so = |it: &refit_api::Failure| {
            it.reason == Reason::Unsupported && it.message.contains("refit-rescue allow tuning")
        };
        it.failures.len() == 2 && it.failures.iter().all(says_so)
    };
    release.shows("both nodes keep it off", is_off).await?;
    ensure!(forwards(&nodes[0])? && forwards(&nodes[1])?, "it has come back by itself");

    nodes.iter().try_for_each(|node| node.run([RESCUE, "allow", "tuning"]).map(drop))?;
    release.shows("it is back on both", |it| it.nodes.updated == 2).await?;
    cluster.kubectl().refit(["abort", "tuning"])?.run()?;
    release.reaches(Phase::RolledBack).await?;
    ensure!(forwards(&nodes[0])? && forwards(&nodes[1])?, "the abort has left it");
    Ok(())
}

#[tokio::test]
async fn a_node_with_no_peer_undoes_a_change_that_leaves_it_not_ready() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    cluster.install_refit(&[]).await?;
    let (release, node) = (cluster.release("network"), &cluster.nodes()[0]);
    let original = node.read(NETWORK);
    // With the workload check on, the rollback could start before the Node stops being Ready.
    let rollout = json!({"steps": [{"nodes": 1, "bake": "1h"}], "workloadCheck": false});
    let files = json!([{"path": NETWORK, "content": "{"}]);
    release.apply(json!({"version": "1", "files": files, "rollout": rollout})).await?;

    let is_undone = |it: &PluginReleaseStatus| {
        it.conditions.iter().any(|it| it.message.contains("and undone on"))
    };
    let status = release.shows("it is undone", is_undone).await?;
    assert_eq!(status.failures[0].reason, Reason::NodeSilent);
    assert_eq!(node.read(NETWORK), original);
    cluster.wait_until_pods_work(node).await
}
