//! Changes that break a node's pods and nothing else, in releases with no checks and default settings.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::{BreakerReason, PluginReleaseStatus, Reason, WorkloadCheck};
use refit_testbed::kubelet::{BROKEN_BRIDGE, Cluster};
use serde_json::{Value, json};

const CRI: &str = "io.containerd.grpc.v1.cri";
pub(crate) const NETWORK: &str = "/etc/cni/net.d/pods.conflist";

pub(crate) async fn cluster_with_a_deployment(size: u8) -> Result<Cluster> {
    let cluster = Cluster::start(size).await?;
    cluster.install_refit(&[]).await?;
    cluster.deploy("app", 2 * usize::from(size), "busybox sleep inf").await?;
    cluster.wait_until_deployed("app").await?;
    Ok(cluster)
}

fn edit(path: &str, format: &str, key: &[&str], value: Value, restart: &[&str]) -> Value {
    let edit = json!({"path": path, "format": format, "set": [{"key": key, "value": value}]});
    json!({"edits": [edit], "restart": restart})
}

fn containerd(key: &[&str], value: &str) -> Value {
    let key = [&["plugins", CRI], key].concat();
    edit("/etc/containerd/config.toml", "toml", &key, json!(value), &["containerd.service"])
}

fn kubelet(key: &str, value: Value) -> Value {
    edit("/etc/kubelet.yaml", "yaml", &[key], value, &["kubelet.service"])
}

pub(crate) fn sysctl(name: &str, value: &str) -> Value {
    json!({"sysctls": {name: value}})
}

/// The mistake reaches one node, which is none of the operator's, and is undone there.
async fn is_undone(cluster: &Cluster, name: &str, mut spec: Value, words: &str) -> Result<()> {
    spec["version"] = json!(name);
    let release = cluster.release(name);
    release.apply(spec).await?;
    let is_over = |it: &PluginReleaseStatus| {
        it.breaker.is_open()
            && (it.nodes.updated, it.nodes.in_flight, it.nodes.rolling_back) == (0, 0, 0)
    };
    let (status, reached) =
        release.noting_nodes(release.shows(&format!("{name} is undone"), is_over)).await?;
    ensure!(
        status.breaker.reason == Some(BreakerReason::WorkloadsBroken),
        "{name}: {:?}",
        status.breaker
    );
    let [failure] = &status.failures[..] else { anyhow::bail!("{name}: {:?}", status.failures) };
    ensure!(
        failure.reason == Reason::WorkloadsBroken && failure.message.contains(words),
        "{name}: {failure:?}"
    );
    // The undo is confirmed only once the node is Ready again, which takes the kubelet a moment.
    let undone = format!("and undone on {}", failure.node);
    let says_so = |it: &PluginReleaseStatus| it.conditions[0].message.contains(&undone);
    release.shows("the undo is confirmed", says_so).await?;
    let screen = cluster.kubectl().refit(["status", name])?.run()?;
    ensure!(screen.contains("WorkloadsBroken"), "{screen}");
    ensure!(screen.contains(&undone), "{screen}");
    println!("{screen}");
    assert_eq!(reached, [&*failure.node], "{name}");

    let own = cluster.kubectl().list::<Pod>()?;
    let mut operators = own.iter().filter(|it| it.name_any().starts_with("refit-operator"));
    ensure!(
        operators.all(|it| json!(it.spec)["nodeName"] != *failure.node),
        "the operator was the canary"
    );
    let canary =
        cluster.nodes().iter().find(|it| *it.name() == *failure.node).context("no such node")?;
    cluster.wait_until_pods_work(canary).await?;
    release.delete().await?;
    cluster.wait_until_online().await?;
    no_probe_is_left(cluster).await
}

pub(crate) async fn no_probe_is_left(cluster: &Cluster) -> Result<()> {
    let are_gone = async || {
        let pods = cluster.kubectl().list::<Pod>()?;
        ensure!(pods.iter().all(|it| !it.name_any().starts_with("refit-probe")), "some are there");
        Ok(())
    };
    cluster.until("the probes are gone", are_gone).await?;
    for node in cluster.nodes() {
        let log = node.read("/var/log/kubelet.log").context("the kubelet has no log")?;
        ensure!(!log.contains("Observed a panic"), "{}'s kubelet has crashed", node.name());
    }
    Ok(())
}

#[tokio::test]
async fn five_ordinary_mistakes_each_reach_one_node_and_are_undone() -> Result<()> {
    let cluster = cluster_with_a_deployment(4).await?;
    let bridge = json!({"path": "/opt/cni/bin/bridge", "mode": "0755", "content": BROKEN_BRIDGE});
    let runc = ["containerd", "runtimes", "runc", "options", "BinaryName"];
    for (name, spec, words) in [
        ("cni", json!({"files": [bridge]}), "no bridge today"),
        ("runc", containerd(&runc, "/usr/bin/runcc"), "/usr/bin/runcc"),
        (
            "sandbox",
            containerd(&["sandbox_image"], "testbed.invalid/pause:0"),
            "testbed.invalid/pause:0",
        ),
        ("max-pods", kubelet("maxPods", json!(2)), "capacity: 2"),
        ("forwarding", sysctl("net.ipv4.ip_forward", "0"), "a new pod"),
    ] {
        is_undone(&cluster, name, spec, words).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "slow: seven more rollouts"]
async fn other_mistakes_are_undone_too() -> Result<()> {
    let cluster = cluster_with_a_deployment(4).await?;
    let file = |path, content: String| json!({"files": [{"path": path, "content": content}]});
    let ipam =
        json!({"type": "host-local", "subnet": "10.99.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge = json!({"type": "bridge", "bridge": "other", "isGateway": true, "ipam": ipam});
    let unrouted = json!({"cniVersion": "0.4.0", "name": "other", "plugins": [bridge]});
    for (name, spec, words) in [
        ("subnet", file(NETWORK, unrouted.to_string()), "10.99.0."),
        ("truncated", file(NETWORK, "{\"cniVersion\":".into()), "etwork"),
        ("arp", sysctl("net.ipv4.conf.cni0.arp_ignore", "8"), "a new pod"),
        ("resolver", kubelet("clusterDNS", json!(["10.96.0.100"])), "cannot resolve"),
        (
            "runtime-type",
            containerd(
                &["containerd", "runtimes", "runc", "runtime_type"],
                "io.containerd.runc.v3",
            ),
            "runc",
        ),
    ] {
        is_undone(&cluster, name, spec, words).await?;
    }
    a_runtime_class_is_tried(&cluster).await
}

async fn a_runtime_class_is_tried(cluster: &Cluster) -> Result<()> {
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": {"name": "second"}, "handler": "second",
    });
    cluster.kubectl().apply(class.to_string())?;
    let adding = |handler| {
        let key = ["containerd", "runtimes", handler, "runtime_type"];
        let mut spec = containerd(&key, "io.containerd.runc.v2");
        spec["version"] = json!(handler);
        spec["rollout"] =
            json!({"steps": [{"nodes": 1, "bake": "0s"}], "workloadRuntimeClass": "second"});
        spec
    };
    is_undone(cluster, "handler", adding("secnod"), "with the RuntimeClass second").await?;
    let unchecked = cluster.release("handler").roll_out(adding("second")).await?.unchecked;
    ensure!(unchecked.iter().all(|it| it.check == WorkloadCheck::Reach), "{unchecked:?}");
    Ok(())
}

#[tokio::test]
async fn a_change_that_harms_only_the_pods_that_were_there_is_undone() -> Result<()> {
    let cluster = Cluster::start(4).await?;
    cluster.install_refit(&[]).await?;
    cluster.deploy("app", 8, "busybox sleep inf").await?;
    // The application needs a file of its host, which a release then empties.
    let licence = "/var/lib/licence/key";
    cluster.nodes().iter().try_for_each(|node| node.write(licence, 0o644, "key"))?;
    let check =
        json!({"exec": {"command": ["/bin/busybox", "test", "-s", licence]}, "periodSeconds": 2});
    let container = json!({
        "name": "main", "readinessProbe": check,
        "volumeMounts": [{"name": "host", "mountPath": "/var/lib/licence"}],
    });
    let volume = json!({"name": "host", "hostPath": {"path": "/var/lib/licence"}});
    let patch =
        json!({"spec": {"template": {"spec": {"containers": [container], "volumes": [volume]}}}});
    cluster.kubectl().run(["patch", "deployment/app", "--patch", &patch.to_string()])?;
    cluster.kubectl().run(["rollout", "status", "deployment/app", "--timeout=4m"])?;

    let spec = json!({"files": [{"path": licence, "content": ""}]});
    is_undone(&cluster, "licence", spec, "the pod default/app-").await?;
    cluster.wait_until_deployed("app").await
}
