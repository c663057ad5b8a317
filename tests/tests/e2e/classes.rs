//! A mixed fleet, with a node of each class under that class's real conditions.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::Api;
use kube::api::ListParams;
use refit_api::Capability::{self, Root, Shell, Systemd};
use refit_api::NodeClass::{self, Container, Edge, Hardened, Restricted, Server};
use refit_api::{BreakerReason, Liveness, Phase, PluginReleaseStatus, Reason, SyncTask, TaskPhase};
use refit_testbed::archive::tar_gz;
use refit_testbed::control_plane::log;
use refit_testbed::kubelet::{Cluster, GATEWAY, Node, OPERATOR_ON_FIRST_NODE};
use refit_testbed::local::page;
use refit_testbed::origin::{Origin, Published, sha256};
use refit_testbed::process::ProcessRecord;
use refit_testbed::release::Release;
use serde_json::{Value, json};

/// Each class with its node's index. Before them is a server that runs the operators.
const CLASSES: [(NodeClass, usize); 5] =
    [(Server, 1), (Edge, 2), (Container, 3), (Restricted, 4), (Hardened, 5)];
/// Read-only on the operators' node, and noexec on the hardened one.
const TOOL_FOLDER: &str = "/opt/tool";
/// A small disk on every node.
const PLUGIN_FOLDER: &str = "/var/lib/plugin";
const DISK_MIB: usize = 48;
const PORT: u16 = 8080;

#[tokio::test]
async fn five_classes_of_node_take_what_fits_and_survive_each_failure() -> Result<()> {
    let cluster = mixed_fleet().await?;
    let origin = cluster.origin()?;
    let busybox = origin.publish("/busybox", fs::read("/bin/busybox")?);

    each_node_is_probed_for_its_class(&cluster).await?;
    one_release_installs_where_it_can_and_says_why_not_elsewhere(&cluster, &busybox).await?;

    for_each_class(&cluster, &busybox, async |host| host.settle_on("1").await).await?;
    an_offline_node_queues_and_catches_up(&cluster, &busybox).await?;
    for_each_class(&cluster, &busybox, a_wrong_digest_touches_no_host).await?;
    let too_much = vec![0; (DISK_MIB + 1) << 20];
    let ballast = origin.publish("/ballast.tar.gz", tar_gz(&[("zeros", 0o644, &too_much)])?);
    let full_disk = async |host| a_full_disk_leaves_the_old_version(host, &ballast).await;
    for_each_class(&cluster, &busybox, full_disk).await?;
    for_each_class(&cluster, &busybox, a_failing_plugin_is_undone).await?;
    an_api_outage_stops_no_service_and_loses_no_receipt(&cluster, &origin, &busybox).await
}

async fn mixed_fleet() -> Result<Cluster> {
    let mut cluster = Cluster::start(6).await?;
    let [_, edge, container, restricted, hardened] = CLASSES.map(|(_, index)| index);
    let init = include_str!("container-init.sh");
    cluster.nodes()[container].write("/usr/lib/systemd/systemd", 0o755, init)?;
    cluster.node_mut(container).power_on()?;
    let nodes = cluster.nodes();
    cluster.wait_until_ready(&nodes[container]).await?;

    let label = |node: &Node, label| cluster.kubectl().run(["label", "node", node.name(), label]);
    label(&nodes[edge], "node-role.kubernetes.io/edge=")?;
    label(&nodes[restricted], "refit.dev/profile=unprivileged")?;
    let mount = |node: &Node, folder, options: &str| {
        node.run(["mount", "--mkdir", "--types=tmpfs", "--options", options, "tmpfs", folder])
    };
    mount(&nodes[0], TOOL_FOLDER, "ro")?;
    mount(&nodes[hardened], TOOL_FOLDER, "noexec")?;
    for node in nodes {
        mount(node, PLUGIN_FOLDER, &format!("size={DISK_MIB}m"))?;
    }
    nodes[hardened].run(["rm", "/bin/sh"])?;

    let values = [
        OPERATOR_ON_FIRST_NODE,
        "operator.grace=5s",
        "heartbeat.interval=1s,heartbeat.timeout=4s,heartbeat.suspicionWindow=1s",
        "guardrails.classPlugins.Edge={edge,demanding}",
        "unprivileged.volume.emptyDir.medium=Memory",
        &format!("unprivileged.volume.emptyDir.sizeLimit={DISK_MIB}Mi"),
    ];
    cluster.install_refit(&values).await?;
    Ok(cluster)
}

async fn each_node_is_probed_for_its_class(cluster: &Cluster) -> Result<()> {
    for (class, index) in CLASSES {
        let report = cluster.report(&cluster.nodes()[index]).await?;
        let lacks = |capability: &Capability| !report.capabilities.contains(capability);
        let lacking: Vec<_> = [Root, Systemd, Shell].into_iter().filter(lacks).collect();
        let expected: &[_] = match class {
            Server | Edge => &[],
            Container => &[Systemd],
            Restricted => &[Root, Systemd, Shell],
            Hardened => &[Shell],
        };
        assert_eq!((report.class, &lacking[..]), (Some(class), expected));
    }
    Ok(())
}

async fn one_release_installs_where_it_can_and_says_why_not_elsewhere(
    cluster: &Cluster,
    busybox: &Published,
) -> Result<()> {
    let (tool, demanding) = (cluster.release("tool"), cluster.release("demanding"));
    let mut everywhere = web_server(TOOL_FOLDER, "0", busybox);
    everywhere["rollout"]["maxUnavailable"] = json!("100%");
    let status = tool.roll_out(everywhere).await?;
    assert_skips(
        &status,
        [
            ("node-1", "/opt/tool is mounted read-only"),
            ("node-3", "on a node of class Edge, which the chart's guardrails.classPlugins"),
            ("node-6", "/opt/tool is mounted noexec"),
        ],
    );
    for (class, index) in CLASSES {
        let host = Host::new(cluster, busybox, (class, index));
        match class {
            Server | Container | Restricted => host.serves("0").await?,
            Edge | Hardened => assert!(host.node.run(["test", "-e", "/opt/tool/version"]).is_err()),
        }
        if class == Restricted {
            let pid = host.node.run(["pgrep", "--full", "--uid=65532", "busybox httpd"]);
            pid.context("the unprivileged sidecar's user runs no web server")?;
            assert_eq!(host.node.read("/opt/tool/version"), None, "it is confined to its volume");
        }
    }
    tool.delete().await?;

    let spec = json!({
        "version": "1",
        "requires": {"capabilities": ["Root", "Systemd", "Shell"]},
        "files": [{"path": "/etc/demanding", "content": "1"}],
        "rollout": {"steps": [], "maxUnavailable": "100%"},
    });
    assert_skips(
        &demanding.roll_out(spec).await?,
        [
            ("node-4", "lacks the capability Systemd"),
            ("node-5", "lacks the capability Root"),
            ("node-6", "lacks the capability Shell"),
        ],
    );
    demanding.delete().await
}

#[track_caller]
fn assert_skips(status: &PluginReleaseStatus, skips: [(&str, &str); 3]) {
    let nodes = status.nodes;
    assert_eq!((nodes.updated, nodes.unsupported, nodes.failed), (3, 3, 0), "{status:#?}");
    for (node, words) in skips {
        let mut failures = status.failures.iter();
        let is_named = failures.any(|it| *it.node == *node && it.message.contains(words));
        assert!(is_named, "{node} is not skipped for {words:?}: {:#?}", status.failures);
    }
}

async fn an_offline_node_queues_and_catches_up(
    cluster: &Cluster,
    busybox: &Published,
) -> Result<()> {
    let outage = async |host: Host<'_>| {
        host.node.link().cut()?;
        let offline = async || {
            ensure!(cluster.report(host.node).await?.liveness == Some(Liveness::Offline));
            Ok(())
        };
        cluster.until(&format!("{} is Offline", host.node.name()), offline).await?;
        host.release.apply(host.spec("2")).await?;
        let status = host.release.shows("the node is queued", |it| it.nodes.queued == 1).await?;
        assert_eq!((status.nodes.in_flight, status.breaker.is_open()), (0, false));

        host.node.link().mend()?;
        host.settle_on("2").await
    };
    // In two groups, since it takes two nodes to notice a silent one.
    for group in CLASSES.chunks(3) {
        try_join_all(group.iter().map(|class| outage(Host::new(cluster, busybox, *class)))).await?;
        cluster.wait_until_online().await?;
    }
    Ok(())
}

async fn a_wrong_digest_touches_no_host(host: Host<'_>) -> Result<()> {
    let mut spec = host.spec("3");
    spec["artifacts"][0]["sources"][0]["digest"] = sha256(b"another program").into();
    host.release.apply(spec).await?;
    let status = host.release.shows("the breaker is open", |it| it.breaker.is_open()).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::DigestMismatch));
    assert_eq!(host.failure_of("3", Reason::DigestMismatch).await?.claimed_at(), None);
    host.serves("2").await
}

async fn a_full_disk_leaves_the_old_version(host: Host<'_>, ballast: &Published) -> Result<()> {
    let mut spec = host.spec("4");
    let file = json!({"path": format!("{PLUGIN_FOLDER}/ballast"), "from": {"artifact": "ballast"}});
    for (list, entry) in [("artifacts", ballast.artifact("ballast")), ("files", file)] {
        spec[list].as_array_mut().context("it is no list")?.push(entry);
    }
    host.release.apply(spec).await?;
    host.failure_of("4", Reason::WriteFailed).await?;
    host.serves("2").await
}

async fn a_failing_plugin_is_undone(host: Host<'_>) -> Result<()> {
    let mut spec = host.spec("5");
    spec["services"][0]["command"][1] = "false".into();
    spec["health"]["timeout"] = "2s".into();
    host.release.apply(spec).await?;
    host.release.reaches(Phase::RolledBack).await?;
    host.failure_of("5", Reason::Unhealthy).await?;
    host.serves("2").await
}

async fn an_api_outage_stops_no_service_and_loses_no_receipt(
    cluster: &Cluster,
    origin: &Origin,
    busybox: &Published,
) -> Result<()> {
    let port = reqwest::Url::parse(&origin.url("/"))?.port();
    let gate = |host: &Host<'_>| format!("/gate/{}", host.class);
    let begin = async |host: Host<'_>| {
        let mut spec = host.spec("6");
        spec["health"]["checks"] =
            json!([{"httpGet": {"host": GATEWAY, "port": port, "path": gate(&host)}}]);
        spec["health"]["timeout"] = "10m".into();
        host.release.apply(spec).await?;
        host.serves("6").await?;
        host.address().await
    };
    let addresses = for_each_class(cluster, busybox, begin).await?;

    let api_server = ProcessRecord::of(&log(cluster.dir(), "kube-apiserver"))?;
    api_server.kill();
    let finish = async |(host, address): (Host<'_>, SocketAddr)| {
        origin.publish(&gate(&host), "open");
        let asked = origin.requests(&gate(&host));
        let passed = async || {
            ensure!(origin.requests(&gate(&host)) > asked + 2, "it has not");
            Ok(())
        };
        cluster.until("the plugin has passed its checks", passed).await?;
        assert_eq!(page(address, "/version").await?, "6");
        anyhow::Ok(())
    };
    let hosts = CLASSES.map(|class| Host::new(cluster, busybox, class));
    try_join_all(hosts.into_iter().zip(addresses).map(finish)).await?;

    let _api_server = api_server.spawn()?;
    let report = async |host: Host<'_>| {
        host.release.reaches(Phase::Healthy).await?;
        let phases: Vec<_> = host.tasks("6").await?.iter().map(SyncTask::phase).collect();
        assert_eq!(phases, [TaskPhase::Succeeded]);
        host.serves("6").await
    };
    for_each_class(cluster, busybox, report).await.map(drop)
}

/// Runs a stage on all five nodes at once.
async fn for_each_class<'a, T>(
    cluster: &'a Cluster,
    busybox: &'a Published,
    stage: impl AsyncFn(Host<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    try_join_all(CLASSES.map(|class| stage(Host::new(cluster, busybox, class)))).await
}

/// A class's node, with a release of its own, so that one class's breaker spares the others.
struct Host<'a> {
    class: NodeClass,
    node: &'a Node,
    release: Release<'a, Cluster>,
    cluster: &'a Cluster,
    busybox: &'a Published,
}

impl<'a> Host<'a> {
    fn new(
        cluster: &'a Cluster,
        busybox: &'a Published,
        (class, index): (NodeClass, usize),
    ) -> Self {
        let release = cluster.release(&class.to_string().to_lowercase());
        Self { class, node: &cluster.nodes()[index], release, cluster, busybox }
    }

    fn spec(&self, version: &str) -> Value {
        let mut spec = web_server(PLUGIN_FOLDER, version, self.busybox);
        spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": self.node.name()}});
        spec
    }

    /// Rolls out a version, and waits until it is the one that a rollback returns to.
    async fn settle_on(&self, version: &str) -> Result<()> {
        self.release.roll_out(self.spec(version)).await?;
        self.release.shows("it is stable", |it| it.stable_revision == it.revision).await?;
        self.serves(version).await
    }

    /// Where the plugin listens: on the node's address, or the unprivileged pod's.
    async fn address(&self) -> Result<SocketAddr> {
        let heartbeats = self.cluster.report(self.node).await?.address.context("it has none")?;
        Ok(SocketAddr::new(heartbeats.parse::<SocketAddr>()?.ip(), PORT))
    }

    async fn serves(&self, version: &str) -> Result<()> {
        let probe = async || {
            let served = page(self.address().await?, "/version").await?;
            ensure!(served == version, "it serves {served}");
            Ok(())
        };
        self.cluster.until(&format!("the {} node serves {version}", self.class), probe).await
    }

    async fn tasks(&self, version: &str) -> Result<Vec<SyncTask>> {
        let ours = ListParams::default().fields(&format!("spec.plugin={}", self.release.name));
        let mut tasks = Api::<SyncTask>::all(self.cluster.client()).list(&ours).await?.items;
        tasks.retain(|task| task.spec.revision.iter().any(|it| it.version == version));
        Ok(tasks)
    }

    async fn failure_of(&self, version: &str, reason: Reason) -> Result<SyncTask> {
        let failed = async || {
            let mut tasks = self.tasks(version).await?.into_iter();
            tasks.find(|task| task.reason() == Some(reason)).context("no task has")
        };
        self.cluster.until(&format!("the {} node reports {reason}", self.class), failed).await
    }
}

/// A plugin that needs neither a shell nor root, and serves its own version.
fn web_server(folder: &str, version: &str, busybox: &Published) -> Value {
    let (program, home) = (format!("{folder}/busybox"), format!("$(ROOT){folder}"));
    let address = format!("$(NODE_IP):{PORT}");
    json!({
        "version": version,
        "artifacts": [busybox.artifact("busybox")],
        "files": [
            {"path": program, "from": {"artifact": "busybox"}, "mode": "0755"},
            {"path": format!("{folder}/version"), "content": version},
        ],
        "services": [{"name": "web", "command": [program, "httpd", "-f", "-p", address, "-h", home]}],
        "health": {
            "checks": [{"httpGet": {"port": PORT, "path": "/version", "contains": "$(VERSION)"}}],
            "stableFor": "0s",
            "interval": "500ms",
        },
        "rollout": {"steps": [], "breaker": {"observationWindow": "1s", "consecutiveFailures": 1}},
    })
}
