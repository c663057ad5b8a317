//! One file from the top layer of a large image, over a link of 100 Mbit/s.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::LocalBoxFuture;
use refit_api::ConditionKind;
use serde_json::json;

use super::daemon_set::{self, DaemonSet};
use super::figure::{Figure, Series};
use crate::archive::{gzip, tar};
use crate::image::ARCH;
use crate::kubelet::Cluster;
use crate::registry::Registry;

const MEGABYTE: usize = 1_000_000;

pub(super) async fn run() -> Result<Vec<Figure>> {
    let cluster = Cluster::start(1).await?;
    let (registry, node) = (Registry::of(&cluster).await?, &cluster.nodes()[0]);
    cluster.install_refit(&["operator.replicas=1"]).await?;
    let noise = |megabytes| {
        let mut bytes = vec![0; megabytes * MEGABYTE];
        fastrand::fill(&mut bytes);
        bytes
    };
    let (tool, mut layers) =
        (noise(20), vec![tar(&[("bin/busybox", 0o755, &fs::read("/bin/busybox")?)])?]);
    for name in ["a", "b", "c"] {
        layers.push(gzip(&tar(&[(name, 0o644, &noise(160))])?)?);
    }
    layers.push(tar(&[("tool", 0o755, &tool)])?);
    let layers = Vec::from_iter(layers.iter().map(Vec::as_slice));
    let image = registry.push_image("large:1", "/tool", &[(ARCH, &layers)])?;
    node.link().limit("100mbit")?;

    let measure = async |path: &str, work: LocalBoxFuture<'_, Result<()>>| {
        let (start, before) = (Instant::now(), node.link().bytes_received()?);
        work.await?;
        let (time, bytes) = (start.elapsed(), node.link().bytes_received()? - before);
        ensure!(fs::read(node.file(path))? == tool, "{path} is not the image's file");
        Ok([time.as_secs_f64(), bytes as f64 / MEGABYTE as f64])
    };
    let (release, daemon_set) =
        (cluster.release("image"), DaemonSet::on(&cluster).with_image(&image));
    let by_refit = async {
        let spec = json!({
            "version": "1",
            "artifacts": [{"name": "image", "image": image}],
            "files": [{"path": "/var/lib/by-refit", "from": {"artifact": "image", "member": "/tool"}}],
            "rollout": {"steps": [], "workloadCheck": false},
        });
        release.apply(spec).await?;
        let is_done =
            |status: &refit_api::PluginReleaseStatus| status.holds(ConditionKind::Converged);
        cluster.watch_release(&release, "has converged", is_done).await.map(drop)
    };
    let refit = measure("/var/lib/by-refit", Box::pin(by_refit)).await?;
    let by_pod = async {
        daemon_set.apply("/bin/busybox cp /tool /var/lib/part; /bin/busybox mv /var/lib/part /var/lib/by-pod; sleep inf", 1).await?;
        cluster
            .until("the file is copied", async || {
                Ok(fs::metadata(node.file("/var/lib/by-pod")).map(drop)?)
            })
            .await
    };
    let baseline = measure("/var/lib/by-pod", Box::pin(by_pod)).await?;
    let figure = |quantity, i: usize, target| Figure {
        quantity,
        refit: Series::new("Refit", [refit[i]]),
        baseline: Series::new(daemon_set::NAME, [baseline[i]]),
        target: Some(target),
    };
    Ok(vec![
        figure("seconds until the file is there", 0, baseline[0] / 5.0),
        figure("MB that the node received", 1, 25.0),
    ])
}
