//! The recipes that change the settings of a node's own services, and its chain of CNI plugins.

use anyhow::{Result, ensure};
use refit_testbed::archive::tar;
use refit_testbed::kubelet::{BUSYBOX, Cluster, Node};
use refit_testbed::registry::Registry;
use serde_json::json;

use super::upstream::{Edition, cni};
use crate::recipe::{self, Recipe};

const SSHD: &str = "Port 22\n#LoginGraceTime 2m\nMatch User backup\n  X11Forwarding no\n";
const CHRONY: &str = "pool 2.debian.pool.ntp.org iburst\nrtcsync\n";

#[tokio::test]
#[ignore = "slow: restarts of containerd and the kubelet"]
async fn the_hosts_own_services_take_each_setting_and_give_it_back() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let registry = Registry::of(&cluster).await?;
    cluster.install_refit(&super::VALUES).await?;
    run_on(&cluster, &registry).await
}

/// A running service that keeps, in `/run/NAME.started`, what a file held when it was started.
pub(super) fn stand_in(node: &Node, name: &str, path: &str, content: &str) -> Result<()> {
    node.write(path, 0o755, content)?;
    let unit =
        format!("[Service]\nExecStartPre=cp {path} /run/{name}.started\nExecStart=sleep inf\n");
    node.write_unit(&format!("{name}.service"), &unit)?;
    node.run(["systemctl", "start", name]).map(drop)
}

pub(super) fn started_with(node: &Node, name: &str) -> Result<String> {
    node.run(["cat", &format!("/run/{name}.started")])
}

pub(crate) async fn run_on(cluster: &Cluster, registry: &Registry) -> Result<()> {
    let node = recipe::node(cluster);
    stand_in(node, "ssh", "/etc/ssh/sshd_config", SSHD)?;
    stand_in(node, "chrony", "/etc/chrony/chrony.conf", CHRONY)?;
    let tree = node.tree()?;
    let environment =
        || node.run(["cat", &format!("/proc/{}/environ", node.main_pid("containerd")?)]);

    let mut recipes = Vec::new();
    for edition in [Edition::First, Edition::Second] {
        recipes = self::recipes(cluster, registry, edition)?;
        recipe::roll_out(cluster, &[], &recipes).await?;
        let number = edition.pick(30, 40);
        let sshd = started_with(node, "ssh")?;
        let line = sshd.find(&format!("\nLoginGraceTime {number}\n"));
        assert!(line.is_some() && line < sshd.find("Match"), "{sshd}");
        let pool = edition.pick("time.example.com iburst", "other.example.com");
        assert_eq!(started_with(node, "chrony")?, format!("pool {pool}\nrtcsync\n"));
        let (found, port) = (environment()?, edition.pick(":3128", ":8080"));
        assert!(found.contains(port) && found.contains(&node.link().ip().to_string()), "{found}");
        let config = format!("/api/v1/nodes/{}/proxy/configz", node.name());
        let config = cluster.kubectl().run(["get", "--raw", &config])?;
        assert!(
            config.contains(&format!(r#""containerLogMaxFiles":{}"#, edition.pick(3, 4))),
            "{config}"
        );
        a_pod_is_set_up_by_the_images_plugin(cluster, edition).await?;
    }

    recipe::remove(cluster, &recipes).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    assert_eq!([started_with(node, "ssh")?, started_with(node, "chrony")?], [SSHD, CHRONY]);
    ensure!(!environment()?.contains("PROXY"), "containerd still has the proxy");
    Ok(())
}

fn recipes(cluster: &Cluster, registry: &Registry, edition: Edition) -> Result<Vec<Recipe>> {
    let load = |name| Recipe::load(cluster, name);
    let (mut sshd, mut time, mut logs) =
        (load("sshd")?, load("time-servers")?, load("kubelet-logs")?);
    let (mut proxy, mut plugin) = (load("containerd-proxy")?, load("cni-from-image")?);
    logs.spec()["edits"][0]["path"] = json!("/etc/kubelet.yaml");
    if edition == Edition::Second {
        sshd.spec()["edits"][0]["set"][0]["value"] = json!(40);
        time.spec()["edits"][0]["set"][0]["value"] = json!("other.example.com");
        logs.spec()["edits"][0]["set"][1]["value"] = json!(4);
        let content = &mut proxy.spec()["files"][0]["content"];
        *content = json!(content.as_str().unwrap_or_default().replace(":3128", ":8080"));
    }
    let member = "opt/cni/bin/istio-cni";
    let layers = [
        tar(&[(member, 0o755, b"an earlier build")])?,
        tar(&[(member, 0o755, &edition.of(cni("tuning")?))])?,
        tar(&[("opt/cni/README", 0o644, b"")])?,
    ];
    plugin.push(registry, edition.version(), &layers.each_ref().map(Vec::as_slice))?;
    plugin.spec()["edits"][0]["set"][0]["value"]["sysctl"] =
        json!({"net.ipv4.tcp_fin_timeout": edition.pick("31", "41")});
    Ok(vec![sshd, time, logs, proxy, plugin])
}

async fn a_pod_is_set_up_by_the_images_plugin(cluster: &Cluster, edition: Edition) -> Result<()> {
    let place = json!({"spec": {"nodeName": recipe::node(cluster).name()}}).to_string();
    let kubectl = cluster.kubectl();
    kubectl.run(["run", "tuned", "--image", BUSYBOX, "--overrides", &place])?;
    let read = "exec tuned -- /bin/busybox cat /proc/sys/net/ipv4/tcp_fin_timeout";
    let timeout = cluster.until("the pod runs", async || kubectl.run(read.split(' '))).await?;
    assert_eq!(timeout.trim(), edition.pick("31", "41"));
    kubectl.run(["delete", "pod", "tuned", "--grace-period=1"]).map(drop)
}
