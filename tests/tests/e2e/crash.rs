//! The real sidecar on a host that fails it: SIGKILL in each kind of step, and full disks.

use anyhow::{Context, Result, ensure};
use refit_api::{NodeCapability, Phase, Reason, TaskPhase};
use refit_testbed::archive::tar_gz;
use refit_testbed::kubelet::{Cluster, Node};
use refit_testbed::local::{Spec, VERSION_FILE};
use serde_json::json;

use crate::{machine, plugin};

const STATE: &str = "/var/lib/refit";
const SERVICE: &str = "refit-plugin-plugin.service";

/// The script behind every command of [`everything`]. It notes the version at each step. If the
/// step is armed with the sidecar's process id, it kills the sidecar. After that, `validate`
/// refuses the version, so that the test sees its undo.
const TRAP: &str = r#"#!/bin/sh
read -r version </etc/plugin/version
[ "$1" = validate ] && [ -e "/run/trap/killed-by-$version" ] && exit 1
echo "$version" >"/run/trap/$1"
if mv "/run/trap/armed-$1" "/run/trap/killed-by-$version" 2>/dev/null; then
  kill -KILL "$(cat "/run/trap/killed-by-$version")"
fi
[ "$1" != service ] || exec sleep inf
"#;

#[tokio::test]
async fn a_host_stays_whole_when_its_sidecar_is_killed_or_its_disk_is_full() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes()[0];
    mount_small_disk(node, STATE, "256m")?;
    node.run(["mv", "/run/systemd/system", "/run/systemd/hidden"])?;
    cluster.install_refit(&machine::VALUES).await?;

    a_child_of_an_earlier_sidecar_becomes_a_unit(&cluster).await?;
    a_kill_in_any_step_leaves_one_version(&cluster).await?;
    awkward_units_and_sysctls_are_left_as_they_were(&cluster).await?;
    a_full_disk_harms_nothing_and_a_retry_is_clean(&cluster).await
}

#[tokio::test]
async fn restarts_keep_their_order_and_a_full_state_disk_stops_no_way_back() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, release) = (&cluster.nodes()[0], cluster.release(plugin::NAME));
    mount_small_disk(node, STATE, "256m")?;
    cluster.install_refit(&machine::VALUES).await?;
    for (unit, pause) in [("a", 0), ("b", 1)] {
        let start = format!("/bin/sh -c 'sleep {pause}; echo {unit} >>/run/order'");
        let text = format!("[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={start}\n");
        node.write_unit(&format!("{unit}.service"), &text)?;
        node.run(["systemctl", "start", unit])?;
    }
    // These nodes have no SELinux, so a stand-in notes what would be labelled.
    node.write("/usr/sbin/restorecon", 0o755, "#!/bin/sh\necho \"$@\" >>/run/labelled\n")?;
    node.write("/etc/motd", 0o644, "host's")?;
    let spec = |version: &str, backlog: &str| {
        Spec::version(version).all_at_once().with(json!({
            "files": [{"path": "/etc/motd", "content": version}, {"path": "/opt/new/a", "content": ""}],
            "sysctls": {"net.core.somaxconn": backlog},
            "restart": ["b.service", "a.service"],
            "health": {"stableFor": "0s"},
        }))
    };
    let mut seen = Vec::new();
    release.roll_out(spec("1", "500")).await?;
    seen.push(node.run(["cat", "/run/order"])?.replace('\n', ""));
    let labelled = node.run(["cat", "/run/labelled"]).unwrap_or_default();
    seen.extend(labelled.split_whitespace().filter(|it| it.starts_with("/opt")).map(Into::into));
    release.apply(spec("2", "many")).await?;
    let status = release.shows("it has failed", |it| !it.failures.is_empty()).await?;
    seen.push(format!("{:?}", status.failures[0].reason.fault()));
    assert_eq!(seen, ["abba", "/opt/new", "/opt/new/a", "Revision"]);

    let fill = || node.run(["sh", "-c", &format!("cat /dev/zero >>{STATE}/filler")]).is_err();
    release.roll_out(spec("3", "500")).await?;
    assert!(fill());
    cluster.kubectl().refit(["rollback", plugin::NAME])?.run()?;
    release.shows("it is back", |it| it.nodes.rolled_back == 1).await?;
    assert_eq!(node.read("/etc/motd").as_deref(), Some("1"));
    assert!(fill());
    release.delete().await?;
    assert_eq!(node.read("/etc/motd").as_deref(), Some("host's"));
    Ok(())
}

/// The first sidecar finds no systemd, and the second does.
async fn a_child_of_an_earlier_sidecar_becomes_a_unit(cluster: &Cluster) -> Result<()> {
    let (node, release) = (&cluster.nodes()[0], cluster.release(plugin::NAME));
    let spec = Spec::version("0").service(&["/usr/bin/tail", "-f", "/dev/null"]).all_at_once();
    release.roll_out(spec.with(json!({"health": {"stableFor": "0s"}}))).await?;
    let (child, report) = (node.pid_of("tail")?, cluster.report(node).await?);
    node.run(["mv", "/run/systemd/hidden", "/run/systemd/system"])?;
    assert!(node.main_pid(SERVICE).is_err());

    machine::kill_sidecar(node)?;
    cluster.wait_until_recovered(node, &report).await?;
    assert_eq!(node.pid_of("tail")?, node.main_pid(SERVICE)?);
    assert_ne!(node.pid_of("tail")?, child);
    Ok(())
}

/// A version with every kind of step, each of which leaves that number on the host.
fn everything(version: u32) -> Spec {
    let (text, trap) = (version.to_string(), |step| json!({"command": ["/opt/trap", step]}));
    let set = json!([{"key": ["VERSION"], "value": version}]);
    Spec::version(&text).service(&["/opt/trap", "service"]).all_at_once().with(json!({
        "files": [
            {"path": VERSION_FILE, "content": format!("{version}\n")},
            {"path": "/etc/plugin/link", "link": text},
            {"path": format!("/opt/plugin/{version}"), "content": ""},
        ],
        "edits": [{"path": "/etc/default/other", "format": "env", "set": set}],
        "sysctls": {"net.ipv4.tcp_keepalive_probes": version},
        "hooks": {"validate": trap("validate"), "afterApply": trap("afterApply")},
        "restart": ["other.service"],
        "health": {"checks": [{"exec": trap("check")}], "stableFor": "0s"},
    }))
}

/// The version that each part of [`everything`] has left.
fn versions(node: &Node) -> Result<Vec<String>> {
    let probes: [&[&str]; 9] = [
        &["cat", VERSION_FILE],
        &["readlink", "/etc/plugin/link"],
        &["ls", "--almost-all", "/opt/plugin"],
        &["sed", "s/VERSION=//", "/etc/default/other"],
        &["cat", "/proc/sys/net/ipv4/tcp_keepalive_probes"],
        &["sed", "--quiet", "s/^net.*= *//p", "/etc/sysctl.d/90-refit-plugin.conf"],
        &["cat", "/run/trap/afterApply"],
        &["cat", "/run/trap/service"],
        &["cat", "/run/trap/restart"],
    ];
    node.main_pid(SERVICE)?;
    probes.into_iter().map(|argv| Ok(node.run(argv)?.trim().to_owned())).collect()
}

async fn a_kill_in_any_step_leaves_one_version(cluster: &Cluster) -> Result<()> {
    let (node, release) = (&cluster.nodes()[0], cluster.release(plugin::NAME));
    node.write("/opt/trap", 0o755, TRAP)?;
    node.run(["mkdir", "/run/trap"])?;
    let other = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/opt/trap restart\n";
    node.write_unit("other.service", other)?;
    node.run(["systemctl", "start", "other.service"])?;
    release.roll_out(everything(1)).await?;

    for (version, step) in (2..).zip(["validate", "afterApply", "service", "restart", "check"]) {
        let sidecar = machine::sidecar(node)?;
        node.write(&format!("/run/trap/armed-{step}"), 0o644, sidecar.to_string())?;
        release.apply(everything(version)).await?;
        let revision = release.shows("it is seen", |_| true).await?.revision;
        let answered = |node: &NodeCapability| {
            let outcome = node.status.as_ref().and_then(|status| status.outcome(plugin::NAME));
            outcome.is_some_and(|outcome| outcome.revision == revision)
        };
        let node_api = cluster.capabilities();
        let report = cluster.watch(&node_api, node.name(), "has answered", answered).await?.status;
        let report = report.context("it has a status")?;
        let has = &report.plugin(plugin::NAME).context("the plugin is gone")?.version;
        let succeeded =
            report.outcome(plugin::NAME).map(|it| it.phase) == Some(TaskPhase::Succeeded);
        assert_eq!(*has == version.to_string(), succeeded, "{step}: {report:#?}");
        assert_ne!(machine::sidecar(node)?, sidecar, "{step}");

        let whole = async || {
            let versions = versions(node)?;
            ensure!(versions.iter().all(|part| part == has), "its parts have {versions:?}");
            Ok(())
        };
        cluster.until(&format!("a kill in {step} has left only version {has}"), whole).await?;
        assert_eq!(node.run(["find", "/etc", "/opt", "-name", ".refit-*"])?, "", "{step}");
    }
    Ok(())
}

/// A stopped unit, a mistyped one, a value that the kernel respells, and two that bound each other.
async fn awkward_units_and_sysctls_are_left_as_they_were(cluster: &Cluster) -> Result<()> {
    let (node, release) = (&cluster.nodes()[0], cluster.release("awkward"));
    node.write_unit("stopped.service", "[Service]\nExecStart=sleep inf\n")?;
    let names = ["ip_local_port_range", "ip_unprivileged_port_start", "tcp_fastopen"];
    let values = || names.map(|name| node.run(["cat", &format!("/proc/sys/net/ipv4/{name}")]).ok());
    let spec = |unit| {
        Spec::version("1").all_at_once().with(json!({
            "files": [{"path": "/etc/awkward", "content": ""}],
            "sysctls": {
                "net.ipv4.ip_local_port_range": "40000 60000",
                "net.ipv4.ip_unprivileged_port_start": 35000,
                "net.ipv4.tcp_fastopen": "0x3",
            },
            "restart": [unit],
            "health": {"stableFor": "0s", "timeout": "1h"},
        }))
    };
    let before = values();
    release.apply(spec("mistyped.service")).await?;
    let status = release.shows("it has failed", |status| !status.failures.is_empty()).await?;
    assert!(status.failures[0].message.contains("no unit mistyped"), "{:?}", status.failures);
    assert_eq!(values(), before);

    release.roll_out(spec("stopped.service")).await?;
    assert!(node.main_pid("stopped.service").is_err());
    let readbacks = node.run(["cat", &format!("{STATE}/plugins/awkward/sysctls.json")])?;
    assert_eq!(readbacks, r#"{"net.ipv4.tcp_fastopen=0x3":"3"}"#);
    cluster.kubectl().run(["delete", "pluginrelease", "awkward", "--timeout=4m"])?;
    assert_eq!(values(), before);
    Ok(())
}

async fn a_full_disk_harms_nothing_and_a_retry_is_clean(cluster: &Cluster) -> Result<()> {
    let (node, origin, release) =
        (&cluster.nodes()[0], cluster.origin()?, cluster.release("large"));
    mount_small_disk(node, "/opt/small", "8m")?;
    let spec = |version: u8| -> Result<Spec> {
        let content = vec![version; 2 << 20];
        let archive = tar_gz(&[("data", 0o644, &content)])?;
        let file = origin.publish(&format!("/{version}.tar.gz"), archive);
        Ok(Spec::version(&version.to_string()).all_at_once().with(json!({
            "artifacts": [file.artifact("data")],
            "files": [{"path": "/opt/small/large", "from": {"artifact": "data"}}],
        })))
    };
    let has = |version: u8| -> Result<()> {
        assert_eq!(node.run(["ls", "--almost-all", "/opt/small/large"])?, "data\n");
        assert!(node.run(["cat", "/opt/small/large/data"])?.as_bytes() == vec![version; 2 << 20]);
        Ok(())
    };
    release.roll_out(spec(1)?).await?;

    // The archive fits on the disk, and its content does not: first where it is unpacked, then at
    // its destination.
    for (version, disk) in [(2, STATE), (3, "/opt/small")] {
        let filler = format!("{disk}/filler");
        let free = node.run(["df", "--block-size=1", "--output=avail", disk])?;
        let free: u64 = free.lines().last().context("df has a row")?.trim().parse()?;
        node.run(["fallocate", &format!("--length={}", free - (1 << 20)), &filler])?;
        release.apply(spec(version)?).await?;
        let status = release.shows("it has failed", |status| !status.failures.is_empty()).await?;
        assert_eq!(status.failures[0].reason, Reason::WriteFailed);
        let message = &status.failures[0].message;
        assert!(message.contains("space") || message.contains("free"), "{message}");
        has(version - 1)?;

        node.run(["rm", &filler])?;
        let retry = format!("refit.dev/retry={}", status.revision.context("it has a revision")?);
        cluster.kubectl().run(["annotate", "--overwrite", "pluginrelease", "large", &retry])?;
        release.reaches(Phase::Healthy).await?;
        has(version)?;
    }
    Ok(())
}

fn mount_small_disk(node: &Node, path: &str, size: &str) -> Result<()> {
    let options = format!("--options=size={size},mode=755");
    node.run(["mount", "--mkdir", "--types=tmpfs", &options, "small", path]).map(drop)
}
