//! The files of `examples/`, installed, upgraded and removed together on one node.

mod files;
mod k3s;
mod mirror;
pub(crate) mod runtimes;
pub(crate) mod settings;
mod upstream;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use refit_api::{Reason, SyncTask, TaskPhase};
use refit_testbed::kubelet::{Cluster, Node, OPERATOR_ON_FIRST_NODE};
use refit_testbed::local::Spec;
use refit_testbed::origin::sha256;
use serde_json::json;

use self::mirror::{IMAGE, Mirror, REGISTRY};
pub(crate) use self::upstream::Edition;

use crate::{exporter, machine, recipe};

/// With the default grace, since replacing a sidecar's pod can outlast the short one of other tests.
pub(crate) const VALUES: [&str; 2] = [OPERATOR_ON_FIRST_NODE, "operator.replicas=1"];
const EXPORTER: &str = "refit-node-exporter-exporter.service";
const CRUN: &str = "/usr/local/bin/crun";
const PROVIDERS: &str = "/etc/kubernetes/credential-providers.yaml";
const SOMAXCONN: [&str; 2] = ["cat", "/proc/sys/net/core/somaxconn"];

#[tokio::test]
async fn each_recipe_installs_upgrades_and_leaves_the_host_as_it_was() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    cluster.install_refit(&VALUES).await?;
    files::are_refused_only_for_their_digests_and_have_the_right_variants(&cluster)?;
    run_on(&cluster).await
}

pub(crate) async fn run_on(cluster: &Cluster) -> Result<()> {
    tokio::select! {
        tasks = two_changes_at_once(cluster) => bail!("{:?} ran side by side", tasks?),
        result = install_upgrade_and_remove(cluster) => result,
    }
}

async fn install_upgrade_and_remove(cluster: &Cluster) -> Result<()> {
    let (node, origin) = (recipe::node(cluster), cluster.origin()?);
    upstream::provision(node)?;
    let (tree, somaxconn) = (node.tree()?, node.run(SOMAXCONN)?);

    let mut recipes = Vec::new();
    for edition in [Edition::First, Edition::Second] {
        let mirror = Mirror::start(cluster).await?;
        recipes = upstream::recipes(cluster, &origin, edition)?;
        let starts = machine::containerd_starts(node);
        recipe::roll_out(cluster, &[mirror.secret()], &recipes).await?;
        // containerd restarts once for crun, and once for the mirror unless its file already names
        // the folder of registries.
        assert!((1..=2).contains(&(machine::containerd_starts(node) - starts)));
        the_host_has(edition, node, &mirror)?;
        a_pod_uses(edition, cluster).await?;
        if edition == Edition::First {
            a_second_claim_to_a_path_changes_nothing(cluster).await?;
            new_sidecars_restart_nothing(cluster).await?;
        }
    }

    recipe::remove(cluster, &recipes).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    assert_eq!(node.run(SOMAXCONN)?, somaxconn);
    assert!(node.pid_of("node_exporter").is_err());
    assert!(!kubelet_flags(node)?.contains("credential-provider"));
    let is_unlabelled =
        |node: &core::Node| !node.labels().keys().any(|key| key.contains("example"));
    cluster.watch(&Api::all(cluster.client()), node.name(), "is unlabelled", is_unlabelled).await?;
    cluster.wait_until_ready(node).await
}

fn the_host_has(edition: Edition, node: &Node, mirror: &Mirror) -> Result<()> {
    let has =
        |path, content| anyhow::Ok(node.run(["sha256sum", path])?.contains(&sha256(content)[7..]));
    let (bridge, crun) = (edition.of(upstream::cni("bridge")?), edition.of(upstream::crun(node)?));
    assert!(has("/opt/cni/bin/bridge", &bridge)? && has(CRUN, &crun)?);
    assert_eq!(node.read("/opt/cni/bin/README.md"), None);

    let pid = exporter::serving(node)?;
    assert_eq!(node.main_pid(EXPORTER)?, pid);
    assert_eq!(node.run(["stat", "--format=%U", &format!("/proc/{pid}")])?, "nobody\n");

    let providers = node.read(PROVIDERS).context("there are no providers")?;
    assert!(providers.starts_with(upstream::OTHER_PROVIDER), "{providers}");
    assert!(kubelet_flags(node)?.contains(PROVIDERS));

    let hosts = node.read("/etc/containerd/certs.d/docker.io/hosts.toml").unwrap_or_default();
    assert!(hosts.contains(&format!("http://{}:30020", node.link().ip())), "{hosts}");

    node.write("/tmp/mirror.crt", 0o644, mirror.certificate.as_str())?;
    node.run(["openssl", "verify", "/tmp/mirror.crt"])?;

    assert_eq!(node.run(SOMAXCONN)?, edition.pick("8192\n", "16384\n"));
    Ok(())
}

/// One pod needs the mirror, the credential provider, the CNI plugins, crun and the profile.
async fn a_pod_uses(edition: Edition, cluster: &Cluster) -> Result<()> {
    let (node, kubectl) = (recipe::node(cluster), cluster.kubectl());
    let profile = json!({"type": "Localhost", "localhostProfile": "profiles/no-links.json"});
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "user", "namespace": "default"},
        "spec": {
            "runtimeClassName": "crun",
            "securityContext": {"seccompProfile": profile},
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "user", "image": IMAGE, "imagePullPolicy": "Always"}],
        },
    });
    kubectl.apply(manifest.to_string())?;
    let container = |pod: &core::Pod| {
        let status = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
        Some(status.container_id.as_ref().filter(|_| status.ready)?.replace("containerd://", ""))
    };
    let pods = Api::namespaced(cluster.client(), "default");
    let pod = cluster.watch(&pods, "user", "runs", |pod| container(pod).is_some()).await?;

    let id = container(&pod).context("it has a container")?;
    let state = node.run([CRUN, "--root=/run/containerd/runc/k8s.io", "state", &id])?;
    assert!(state.contains("running"), "{state}");
    let request = node.run(["cat", &format!("/run/credential-request-{}", edition.pick(1, 2))])?;
    assert!(request.contains(REGISTRY), "{request}");
    let exec = |line: &str| kubectl.run(format!("exec user -- /bin/busybox {line}").split(' '));
    let refusal = exec("ln -s /bin /link").expect_err("the profile forbids links").to_string();
    assert!(refusal.contains("not permitted"), "{refusal}");
    assert_eq!(exec("mkdir /folder").is_ok(), edition == Edition::First);
    kubectl.run(["delete", "pod", "user"]).map(drop)
}

async fn a_second_claim_to_a_path_changes_nothing(cluster: &Cluster) -> Result<()> {
    let (node, rival) = (recipe::node(cluster), cluster.release("rival"));
    let tree = node.tree()?;
    let files = json!([{"path": "/etc/rival", "content": ""}, {"path": CRUN, "content": ""}]);
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": node.name()}});
    rival.apply(Spec::version("1").with(json!({"files": files, "nodeSelector": selector}))).await?;
    let status = rival.shows("it is refused", |status| !status.failures.is_empty()).await?;
    assert_eq!(status.failures[0].reason, Reason::Conflict);
    assert!(status.failures[0].message.contains(CRUN), "{:?}", status.failures);
    rival.delete().await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

async fn new_sidecars_restart_nothing(cluster: &Cluster) -> Result<()> {
    let node = recipe::node(cluster);
    let units = [EXPORTER, "containerd.service", "kubelet.service"];
    let processes = || units.iter().map(|unit| node.main_pid(unit)).collect::<Result<Vec<_>>>();
    let (before, tree, report) = (processes()?, node.tree()?, cluster.report(node).await?);

    let values = [&VALUES[..], &["sidecar.podAnnotations.round=b"]].concat();
    cluster.kubectl().install_chart(&values)?;
    cluster.wait_until_recovered(node, &report).await?;
    assert_eq!(processes()?, before);
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

fn kubelet_flags(node: &Node) -> Result<String> {
    node.run(["cat", &format!("/proc/{}/cmdline", node.main_pid("kubelet.service")?)])
}

/// Returns only if the node ever runs two installs or removals at the same time.
async fn two_changes_at_once(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let tasks = watcher(Api::<SyncTask>::all(cluster.client()), watcher::Config::default());
    let (mut tasks, mut running) = (std::pin::pin!(tasks.applied_objects()), BTreeSet::new());
    while running.len() < 2 {
        let task = tasks.try_next().await?.context("the watch ended")?;
        if task.changes().is_some() && task.phase() == TaskPhase::Running {
            running.insert(task.name_any());
        } else {
            running.remove(&task.name_any());
        }
    }
    Ok(running)
}

#[tokio::test]
#[ignore = "slow: the kubelet has to be found dead"]
async fn a_credential_provider_that_stops_the_kubelet_is_undone() -> Result<()> {
    let cluster = machine::cluster(1).await?;
    let (node, origin) = (recipe::node(&cluster), cluster.origin()?);
    let tree = node.tree()?;
    let mut provider = upstream::credential_provider(&cluster, &origin, Edition::First)?;
    provider.spec()["edits"][0]["set"][2]["value"]["matchImages"] = json!([]);
    provider.patch(json!({"health": {"timeout": "5s"}}));
    recipe::apply(&cluster, &[], &[provider])?;

    let release = cluster.release("credential-provider");
    let status = release.shows("it has failed", |status| status.breaker.is_open()).await?;
    assert!(status.failures[0].message.contains("kubelet"), "{:?}", status.failures);
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    cluster
        .until("the kubelet runs as it did", async || {
            ensure!(!kubelet_flags(node)?.contains("credential-provider"), "it has the flags");
            node.run(["busybox", "wget", "-q", "-O", "-", "http://127.0.0.1:10248/healthz"])
        })
        .await
        .map(drop)
}
