//! The manual's example of taking over from an installer DaemonSet.

use std::fs;

use anyhow::{Context, Result, ensure};
use refit_testbed::archive::tar;
use refit_testbed::image::ARCH;
use refit_testbed::kubelet::Cluster;
use refit_testbed::paths::repo;
use refit_testbed::registry::Registry;

const IMAGE: &str = "registry.example.com/net/cni:1.4";

#[tokio::test]
#[ignore = "slow: a pod pulls an image"]
async fn a_release_takes_over_from_a_daemon_set_and_no_file_is_ever_missing() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (registry, node, kubectl) =
        (Registry::of(&cluster).await?, &cluster.nodes()[0], cluster.kubectl());
    cluster.install_refit(&crate::recipes::VALUES).await?;
    let busybox = fs::read("/bin/busybox")?;
    let base = tar(&["bin/sh", "bin/cp", "bin/sleep"].map(|path| (path, 0o755, &busybox[..])))?;
    let top = tar(&[("opt/cni/bin/net", 0o755, b"plugin")])?;
    let image = registry.push_image("net/cni:1.4", "sh", &[(ARCH, &[&base, &top])])?;
    let page = fs::read_to_string(repo().join("docs/migrating.md"))?;
    let block = |i| {
        let block = page.split("```yaml\n").nth(i).and_then(|it| it.split("```").next());
        let (before, after) =
            block.and_then(|it| it.split_once(IMAGE)).context("it names the image")?;
        anyhow::Ok(format!("{before}{image}{}", after.trim_start_matches(|c| c != '\n')))
    };
    let is_whole = || {
        let found =
            ["/opt/cni/bin/net", "/etc/net.conf"].map(|path| node.read(path).unwrap_or_default());
        ensure!(found == ["plugin", "node=node-1\n"], "the node has {found:?}");
        Ok(())
    };
    kubectl.apply(block(1)?)?;
    cluster.until("the DaemonSet has installed it", async || is_whole()).await?;

    kubectl.apply(block(2)?)?;
    let takes_over = async {
        cluster.release("net").reaches(refit_api::Phase::Healthy).await?;
        let delete = kubectl.cmd(&refit_testbed::paths::tool("kubectl")?);
        let delete = delete.args(["delete", "daemonset", "net-installer", "--cascade=foreground"]);
        // On another thread, so that the files are watched meanwhile.
        tokio::task::spawn_blocking(move || delete.run()).await?
    };
    let has_a_gap = async {
        while is_whole().is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        () = has_a_gap => anyhow::bail!("a file was missing"),
        result = takes_over => result.and_then(|_| is_whole())?,
    }
    node.run(["rm", "/opt/cni/bin/net"])?;
    cluster.until("Refit has repaired it", async || is_whole()).await
}
