//! Refit installs where the cluster is not ready for it, and takes nothing from what is there.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::{Api, ResourceExt};
use refit_api::Liveness;
use refit_testbed::kubelet::{BUSYBOX, Cluster};
use refit_testbed::local::Spec;
use serde_json::json;

use crate::plugin;
use crate::workloads::NETWORK;

const TAINT: &str = "startup-taint.cluster-autoscaler.kubernetes.io/refit";

#[tokio::test]
async fn it_brings_up_a_cluster_that_has_no_pod_network() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let (kubectl, nodes) = (cluster.kubectl(), Api::<core::Node>::all(cluster.client()));
    let mut networks = Vec::new();
    for node in cluster.nodes() {
        networks.push(node.read(NETWORK).context("it has no network")?);
        node.run(["rm", NETWORK])?;
        kubectl.run(["taint", "node", node.name(), &format!("{TAINT}:NoSchedule")])?;
    }
    for node in cluster.nodes() {
        let is_unready = |it: &core::Node| json!(it.spec).to_string().contains("not-ready");
        cluster.watch(&nodes, node.name(), "is not Ready", is_unready).await?;
    }
    cluster.install_refit(&[&format!("startupTaint={TAINT}")]).await?;

    // Each node has a subnet of its own.
    for (node, network) in cluster.nodes().iter().zip(networks) {
        let spec = json!({
            "version": "1",
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node.name()}},
            "files": [{"path": NETWORK, "content": network}],
        });
        cluster.release(node.name()).roll_out(spec).await?;
        let is_free = |it: &core::Node| json!(it.spec)["taints"].is_null();
        cluster.watch(&nodes, node.name(), "has no taint", is_free).await?;
        cluster.wait_until_pods_work(node).await?;
    }

    // A node that loses its pod network after it has had one counts as offline.
    kubectl.run(["delete", "pluginrelease", "node-2"])?;
    let is_offline = async || {
        let liveness = cluster.report(&cluster.nodes()[1]).await?.liveness;
        ensure!(liveness == Some(Liveness::Offline), "it is {liveness:?}");
        Ok(())
    };
    cluster.until("the node is offline", is_offline).await
}

#[tokio::test]
async fn a_port_that_is_taken_costs_only_its_feature() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let (kubectl, taken) = (cluster.kubectl(), &cluster.nodes()[1]);
    // The scheduler knows the ports that the pod declares, and two programs really hold them.
    let ports = [(9091, "TCP"), (9092, "TCP"), (9092, "UDP")];
    let ports = ports.map(|(port, protocol)| json!({"containerPort": port, "protocol": protocol}));
    let command = ["/bin/busybox", "httpd", "-f", "-p", "9091"];
    let containers =
        [json!({"name": "main", "image": BUSYBOX, "command": command, "ports": ports})];
    let spec = json!({"nodeName": taken.name(), "hostNetwork": true, "containers": containers});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "broker"}, "spec": spec});
    kubectl.apply(pod.to_string())?;
    kubectl.run(["wait", "pod/broker", "--for=condition=Ready", "--timeout=4m"])?;
    let dnsmasq =
        ["dnsmasq", "--port=9092", "--no-resolv", "--no-hosts", "--user=root", "--group=root"];
    taken.run(["systemd-run", "--property=Type=forking"].into_iter().chain(dnsmasq))?;

    kubectl.install_chart(&["sidecar.port=9091,heartbeat.port=9092"])?;
    let spec = Spec::version("1").all_at_once();
    cluster
        .until("the chart is in force", async || {
            cluster.release(plugin::NAME).apply(spec.clone()).await
        })
        .await?;
    cluster.release(plugin::NAME).shows("both nodes have it", |it| it.nodes.updated == 2).await?;
    let broker = cluster.pods().get("broker").await?;
    assert_eq!(broker.metadata.deletion_timestamp, None);
    for pod in kubectl.list::<Pod>()?.iter().filter(|it| it.name_any().starts_with("refit-sidecar"))
    {
        let container = &json!(pod.status)["containerStatuses"][0];
        assert!(
            container["restartCount"] == 0
                && json!(pod.spec)["containers"][0]["livenessProbe"].is_null()
        );
    }
    Ok(())
}
