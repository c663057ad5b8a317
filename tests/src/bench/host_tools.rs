//! Changes that the host's own programs carry out, on one real kubelet, beside the same by hand.

use std::fs;

use anyhow::{Result, ensure};
use refit_api::{Phase, PluginReleaseStatus};
use serde_json::{Value, json};

use super::by_hand;
use super::figure::{Figure, RUNS};
use super::rig::{beside, seconds};
use crate::kubelet::Cluster;
use crate::paths::scratch;
use crate::process::Cmd;

const FILES: [usize; 2] = [1, 2000];
const RUNTIMES: [usize; 2] = [1, 8];
const CONFIG: &str = "/etc/containerd/config.toml";
/// The node has apt's programs, and none of its folders.
const SET_UP_APT: &str = "mkdir -p /etc/apt/apt.conf.d /etc/apt/preferences.d /var/log/apt \
    /var/cache/apt/archives/partial /var/lib/apt/lists/partial /var/lib/dpkg/info \
    /var/lib/dpkg/updates; touch /var/lib/dpkg/status /etc/apt/sources.list";

pub(super) async fn run() -> Result<Vec<Figure>> {
    let cluster = Cluster::start(1).await?;
    cluster.install_refit(&["operator.replicas=1"]).await?;
    cluster.nodes()[0].run(["sh", "-c", SET_UP_APT])?;
    let mut figures = Vec::new();
    for files in FILES {
        figures.push(package(&cluster, files).await?);
    }
    for runtimes in RUNTIMES {
        figures.push(containerd(&cluster, runtimes).await?);
    }
    Ok(figures)
}

/// Seconds from the apply until the release is Healthy. The node must then have `text` in
/// `path`, and the release is deleted.
async fn roll_out(cluster: &Cluster, mut spec: Value, (path, text): (&str, &str)) -> Result<f64> {
    spec["version"] = json!("1");
    spec["health"] = json!({"stableFor": "0s"});
    spec["rollout"] = json!({"steps": [], "workloadCheck": false});
    let release = cluster.release("host-tools");
    let is_healthy = |it: &PluginReleaseStatus| it.phase == Some(Phase::Healthy);
    let time = seconds(async {
        release.apply(spec).await?;
        cluster.watch_release(&release, "is healthy", is_healthy).await
    });
    let time = time.await?;
    ensure!(
        cluster.nodes()[0].read(path).is_some_and(|it| it.contains(text)),
        "{path} lacks {text}"
    );
    release.delete().await.map(|()| time)
}

async fn package(cluster: &Cluster, files: usize) -> Result<Figure> {
    let (node, origin, mut runs) = (&cluster.nodes()[0], cluster.origin()?, Vec::new());
    for run in 0..RUNS {
        let package = build_package(files, run)?;
        node.write("/tmp/timed.deb", 0o644, &*package)?;
        let published = origin.publish("/timed.deb", package);
        let spec = json!({
            "artifacts": [published.artifact("package")],
            "packages": [{"artifact": "package"}],
        });
        let refit = roll_out(cluster, spec, ("/opt/timed/0", "0")).await?;
        ensure!(node.read("/opt/timed/0").is_none(), "the package is left");
        let install = async { node.run(["apt-get", "install", "--yes", "/tmp/timed.deb"]) };
        runs.push((refit, seconds(install).await?));
        node.run(["dpkg", "--purge", "timed"])?;
    }
    Ok(beside(format!("seconds to install a package of {files} files"), "apt-get", &runs))
}

fn build_package(files: usize, version: usize) -> Result<Vec<u8>> {
    let folder = scratch("package")?;
    let [root, file] = ["root", "timed.deb"].map(|name| folder.path().join(name));
    ["DEBIAN", "opt/timed"].iter().try_for_each(|it| fs::create_dir_all(root.join(it)))?;
    let control = format!(
        "Package: timed\nVersion: 1.{version}\nArchitecture: all\nMaintainer: Refit\nDescription: a test\n"
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    for number in 0..files {
        fs::write(root.join(format!("opt/timed/{number}")), format!("{number}\n").repeat(2000))?;
    }
    Cmd::new("dpkg-deb").arg("--build").args([&root, &file]).run()?;
    Ok(fs::read(file)?)
}

async fn containerd(cluster: &Cluster, count: usize) -> Result<Figure> {
    let (node, mut runs) = (&cluster.nodes()[0], Vec::new());
    let (kind, names) = ("io.containerd.runc.v2", (0..count).map(|it| format!("timed-{it}")));
    let runtimes =
        Value::from_iter(names.clone().map(|name| (name, json!({"runtime_type": kind}))));
    let table = r#"plugins."io.containerd.grpc.v1.cri".containerd.runtimes"#;
    let tables =
        String::from_iter(names.map(|it| format!("[{table}.{it}]\nruntime_type = '{kind}'\n")));
    let original = node.read(CONFIG).unwrap_or_default();
    let restart_with = |config: &str| {
        node.write(CONFIG, 0o644, config)?;
        node.run(["sh", "-c", "systemctl restart containerd && ctr version"])
    };
    for _ in 0..RUNS {
        let refit =
            roll_out(cluster, json!({"containerd": {"runtimes": runtimes}}), (CONFIG, "timed-0"))
                .await?;
        runs.push((refit, seconds(async { restart_with(&(original.clone() + &tables)) }).await?));
        restart_with(&original)?;
        cluster.wait_until_online().await?;
    }
    Ok(beside(format!("seconds to give containerd {count} runtimes"), by_hand::NAME, &runs))
}
