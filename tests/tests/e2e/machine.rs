//! Small clusters for tests of one host, and ways to harm its sidecar.

use anyhow::{Context, Result};
use refit_testbed::kubelet::{Cluster, Node, OPERATOR_ON_FIRST_NODE};

pub(crate) const VALUES: [&str; 3] =
    [OPERATOR_ON_FIRST_NODE, "operator.replicas=1", "operator.grace=5s"];

/// A cluster with Refit, and one operator on `node-1`.
pub(crate) async fn cluster(size: u8) -> Result<Cluster> {
    let cluster = Cluster::start(size).await?;
    cluster.install_refit(&VALUES).await?;
    Ok(cluster)
}

/// How often containerd has been started since the node was made.
pub(crate) fn containerd_starts(node: &Node) -> usize {
    let journal = || node.run(["journalctl", "--unit=containerd", "--output=cat"]).ok();
    let log = node.read("/var/log/containerd.log").or_else(journal).unwrap_or_default();
    log.matches(r#"msg="starting containerd""#).count()
}

/// The id of the sidecar's process. Its children run the same program, but with other arguments.
pub(crate) fn sidecar(node: &Node) -> Result<u32> {
    let processes = node.run(["busybox", "ps", "-o", "pid,args"])?;
    let line = processes.lines().find(|line| line.contains("/refit-sidecar --"));
    Ok(line.and_then(|line| line.split_whitespace().next()).context("no sidecar runs")?.parse()?)
}

pub(crate) fn kill_sidecar(node: &Node) -> Result<()> {
    node.run(["busybox", "kill", "-KILL", &sidecar(node)?.to_string()]).map(drop)
}

/// Makes the next stop of containerd kill the sidecar, as a runtime does that takes its
/// containers with it.
pub(crate) fn tie_sidecar_to_containerd(node: &Node) -> Result<()> {
    let pid = sidecar(node)?;
    let unit = format!("[Service]\nExecStopPost=-/bin/busybox kill -KILL {pid}\n");
    node.write_unit("containerd.service.d/sidecar.conf", &unit)
}
