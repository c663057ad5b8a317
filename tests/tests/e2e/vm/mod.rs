//! Tests on virtual machines, where kernels, boots and package managers are real.

mod boots;
mod packages;
mod recipes;
mod repository;
mod selinux;
mod settings;

use anyhow::Result;
use refit_api::{Phase, PluginReleaseStatus};
use refit_testbed::kubelet::{Cluster, Debian, Node, workers};
use refit_testbed::local::Spec;
use serde_json::{Value, json};

/// Refit on `node-1`, and a virtual machine.
async fn cluster(system: Debian) -> Result<Cluster> {
    let cluster = Cluster::with_virtual_machine(system).await?;
    cluster.install_refit(&crate::recipes::VALUES).await?;
    Ok(cluster)
}

fn machine(cluster: &Cluster) -> &Node {
    &cluster.nodes()[1]
}

fn sh(node: &Node, script: &str) -> Result<String> {
    Ok(node.run(["sh", "-c", script])?.trim().into())
}

fn boots(node: &Node) -> Result<usize> {
    Ok(node.console()?.matches("] Linux version ").count())
}

/// Returns once the sidecar has found each of its plugins healthy again.
async fn reboot(cluster: &Cluster) -> Result<()> {
    let (node, report) = (machine(cluster), cluster.report(machine(cluster)).await?);
    sh(node, "systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")?;
    cluster.wait_until_recovered(node, &report).await
}

/// A version for the virtual machine alone, with no steps. Its observation window is short, so that
/// what a test does later cannot open the breaker. It has no workload check, since an emulated
/// processor takes half a minute for each pod.
fn spec(version: &str, content: Value) -> Spec {
    let rest = json!({"files": null, "nodeSelector": workers(), "rollout": {"workloadCheck": false, "breaker": {"observationWindow": "1s"}}});
    Spec::version(version).all_at_once().with(rest).with(content)
}

/// Applies a spec, and waits until it is Healthy or has failed.
async fn outcome(cluster: &Cluster, name: &str, spec: Spec) -> Result<PluginReleaseStatus> {
    let release = cluster.release(name);
    let earlier = release.status().await.ok().and_then(|status| status.revision);
    release.apply(spec).await?;
    let has_ended = |status: &PluginReleaseStatus| {
        let is_over = status.phase == Some(Phase::Healthy) || !status.failures.is_empty();
        status.revision != earlier && is_over
    };
    release.shows("it is Healthy or has failed", has_ended).await
}

async fn install(cluster: &Cluster, name: &str, spec: Spec) -> Result<()> {
    let failures = outcome(cluster, name, spec).await?.failures;
    anyhow::ensure!(failures.is_empty(), "{name} failed: {failures:#?}");
    Ok(())
}

/// The node's message, once the spec has failed.
async fn failure(cluster: &Cluster, name: &str, spec: Spec) -> Result<String> {
    let failures = outcome(cluster, name, spec).await?.failures;
    anyhow::ensure!(!failures.is_empty(), "{name} is Healthy");
    Ok(format!("{}: {}", failures[0].reason, failures[0].message))
}
