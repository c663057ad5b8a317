//! The main job: install the chart, roll out a real program, and survive a broken version of it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, Secret};
use refit_api::{BreakerReason, HoldReason, Phase, PluginRelease};
use refit_testbed::kubelet::{Cluster, Node};
use refit_testbed::local::Spec;
use serde_json::json;

use crate::exporter;
use crate::prometheus::Prometheus;

#[tokio::test]
async fn a_real_program_rolls_out_survives_a_broken_version_and_outlives_the_chart() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    cluster.install_refit(&[]).await?;
    let prometheus = Prometheus::start(&cluster)?;

    a_good_version_goes_to_a_canary_and_then_to_all(&cluster).await?;
    prometheus.shows(r#"sum(up{job="operator"})"#, 2).await?;
    prometheus.shows(r#"sum(refit_plugin_healthy{job="sidecar", version="1.0.0"})"#, 3).await?;
    prometheus.shows(r#"refit_breaker_open{release="node-exporter"}"#, 0).await?;

    a_broken_version_reaches_only_the_canary_and_is_undone(&cluster).await?;
    prometheus.shows(r#"refit_breaker_open{release="node-exporter"}"#, 1).await?;
    prometheus.shows(r#"sum(refit_plugin_healthy{job="sidecar", version="1.0.0"})"#, 3).await?;
    drop(prometheus);

    systemd_gives_a_service_its_words_as_they_were_typed(&cluster).await?;
    upgrading_and_uninstalling_the_chart_restart_and_remove_nothing(&cluster).await
}

async fn a_good_version_goes_to_a_canary_and_then_to_all(cluster: &Cluster) -> Result<()> {
    let (origin, release) = (cluster.origin()?, cluster.release("node-exporter"));
    let spec = exporter::publish(&origin, "1.0.0", &exporter::program()?)?;
    let mut long_bake = spec.clone();
    long_bake["rollout"]["steps"][0]["bake"] = json!("1h");
    release.apply(long_bake).await?;
    release.holds_for(HoldReason::Baking).await?;
    assert_eq!(cluster.nodes().iter().filter(|node| node.file(exporter::PATH).exists()).count(), 1);

    let status = release.roll_out(spec).await?;
    assert_eq!(status.nodes.updated, 3);
    exporters(cluster).map(drop)
}

async fn a_broken_version_reaches_only_the_canary_and_is_undone(cluster: &Cluster) -> Result<()> {
    let (origin, release) = (cluster.origin()?, cluster.release("node-exporter"));
    let before = exporters(cluster)?;
    let broken = b"#!/bin/sh\necho 'panic: no collectors' >&2\nexit 2\n";
    let mut spec = exporter::publish(&origin, "2.0.0", broken)?;
    spec["health"]["timeout"] = json!("5s");
    release.apply(spec).await?;

    let status = release.reaches(Phase::RolledBack).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::CanaryFailed));
    let described = cluster.kubectl().run(["describe", "pluginrelease", "node-exporter"])?;
    assert!(described.contains("panic: no collectors"), "{described}");

    let after = cluster.until("every exporter serves", async || exporters(cluster)).await?;
    let restarted = (cluster.nodes().iter().zip(before).zip(after))
        .filter_map(|((node, before), after)| (before != after).then_some(node.name()));
    let failed = status.failures.iter().map(|failure| &*failure.node);
    assert_eq!(restarted.collect::<Vec<_>>(), failed.collect::<Vec<_>>());
    assert_eq!(status.failures.len(), 1);
    for node in cluster.nodes() {
        assert!(fs::read(node.file(exporter::PATH))? == exporter::program()?, "{}", node.name());
    }
    Ok(())
}

async fn systemd_gives_a_service_its_words_as_they_were_typed(cluster: &Cluster) -> Result<()> {
    let words = ["$HOME ${HOME}", "%h %%", ";", "", "'\"\\", "a\nUser=nobody", " é\t"];
    let script = r#"printf '%s|' "$@" "$WORDS" > /run/words; exec sleep inf"#;
    let command = [&["/bin/sh", "-c", script, "sh"], &words[..]].concat();
    let env = json!([{"name": "WORDS", "value": words.concat()}]);
    let service = json!({"name": "echo", "command": command, "env": env});
    let spec = json!({"files": null, "services": [service], "health": {"stableFor": "0s"}});
    let release = cluster.release("words");
    release.roll_out(Spec::version("1").all_at_once().with(spec)).await?;
    let written = async || {
        let seen = cluster.nodes()[0].run(["cat", "/run/words"])?;
        ensure!(seen == format!("{}|{}|", words.join("|"), words.concat()), "it got {seen:?}");
        Ok(())
    };
    cluster.until("the service has written what it was given", written).await?;
    release.delete().await
}

async fn upgrading_and_uninstalling_the_chart_restart_and_remove_nothing(
    cluster: &Cluster,
) -> Result<()> {
    let kubectl = cluster.kubectl();
    let inode = |node: &Node| Ok(fs::metadata(node.file(exporter::PATH))?.ino());
    let kept = || -> Result<_> {
        let files = cluster.nodes().iter().map(inode).collect::<Result<Vec<_>>>()?;
        let secret = kubectl.get::<Secret>("refit-operator-key")?.data.unwrap_or_default();
        let key = secret.get("key").context("the operator's Secret has no key")?.clone();
        let release = kubectl.get::<PluginRelease>("node-exporter")?;
        let breaker = release.status.unwrap_or_default().breaker.state;
        Ok((
            files,
            exporters(cluster)?,
            key,
            kubectl.run(["get", "crds", "--output=name"])?,
            breaker,
        ))
    };
    let before = kept()?;
    let reports = try_join_all(cluster.nodes().iter().map(|node| cluster.report(node))).await?;

    let new_pods = ["operator.podAnnotations.round=b", "sidecar.podAnnotations.round=b"];
    cluster.install_refit(&[&new_pods[..], &["sidecar.maxUnavailable=3"]].concat()).await?;
    for (node, report) in cluster.nodes().iter().zip(&reports) {
        cluster.wait_until_recovered(node, report).await?;
    }
    assert_eq!(kept()?, before);

    kubectl.helm(["uninstall", "refit"])?;
    let no_pods = async || {
        ensure!(kubectl.list::<Pod>()?.is_empty(), "some are left");
        Ok(())
    };
    cluster.until("the chart's pods are gone", no_pods).await?;
    assert_eq!(kept()?, before);
    Ok(())
}

fn exporters(cluster: &Cluster) -> Result<Vec<u32>> {
    cluster.nodes().iter().map(exporter::serving).collect()
}
