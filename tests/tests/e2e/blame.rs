//! The workload check blames a good release for nothing that else is wrong with a cluster.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use refit_api::{HoldReason, Phase, PluginReleaseStatus, WorkloadCheck};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::kubelet::{Cluster, DNS_IP};
use refit_testbed::local::Spec;
use serde_json::json;
use tokio::time::sleep;

use crate::workloads::{cluster_with_a_deployment, no_probe_is_left};

#[derive(Clone, Copy, Debug)]
enum Trouble {
    /// Drops all traffic of pods, as a default-deny NetworkPolicy would. These nodes cannot enforce
    /// a real one.
    DefaultDeny,
    NoDns,
    Quota,
    CrashingEverywhere,
    MidRollout,
    Churn,
    FullNodes,
}

use Trouble::*;

impl Trouble {
    const ALL: [Self; 7] =
        [DefaultDeny, NoDns, Quota, CrashingEverywhere, MidRollout, Churn, FullNodes];

    fn unchecked(self) -> Option<WorkloadCheck> {
        match self {
            DefaultDeny => Some(WorkloadCheck::Service),
            NoDns => Some(WorkloadCheck::Dns),
            Quota | FullNodes => Some(WorkloadCheck::NewPod),
            CrashingEverywhere | MidRollout | Churn => None,
        }
    }

    async fn begin(self, cluster: &Cluster) -> Result<()> {
        let mut nodes = cluster.nodes().iter();
        match self {
            DefaultDeny => nodes.try_for_each(|it| it.link().block_for_pods("")),
            NoDns => nodes.try_for_each(|it| {
                it.link().block_for_pods(&format!("ct original ip daddr {DNS_IP}"))
            }),
            Quota => cluster
                .kubectl()
                .run(["create", "quota", "none", "--hard=pods=1", "--namespace", NAMESPACE])
                .map(drop),
            CrashingEverywhere => cluster.deploy("trouble", 4, "busybox sleep 7; exit 1").await,
            MidRollout | Churn => Ok(()),
            FullNodes => {
                for node in nodes {
                    node.write("/etc/default/kubelet", 0o644, "KUBELET_EXTRA_ARGS=--max-pods=6\n")?;
                    node.run(["systemctl", "restart", "kubelet"])?;
                }
                let are_full = async || {
                    let nodes = cluster.kubectl().run([
                        "get",
                        "nodes",
                        "--output=jsonpath={..allocatable.pods}",
                    ])?;
                    ensure!(nodes.split(' ').all(|it| it == "6"), "they have room for {nodes}");
                    cluster.deploy("trouble", 24, "busybox sleep inf").await?;
                    let pods = cluster.kubectl().run([
                        "get",
                        "pods",
                        "--all-namespaces",
                        "--field-selector=status.phase=Running",
                        "--output=name",
                    ])?;
                    ensure!(pods.lines().count() == 6 * cluster.nodes().len(), "they run {pods}");
                    Ok(())
                };
                cluster.until("the nodes are full", are_full).await
            }
        }
    }

    /// Keeps the trouble going. It returns only with an error.
    async fn go_on(self, cluster: &Cluster) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0.. {
            match self {
                MidRollout => {
                    cluster
                        .deploy("trouble", 4, &format!("echo {round}; busybox sleep inf"))
                        .await?
                }
                Churn if rng.bool() => {
                    _ = cluster
                        .start_pod(&cluster.nodes()[rng.usize(..cluster.nodes().len())])
                        .await?
                }
                Churn => {
                    let pods = cluster.pods().list(&ListParams::default()).await?.items;
                    cluster
                        .pods()
                        .delete(&pods[rng.usize(..pods.len())].name_any(), &DeleteParams::default())
                        .await
                        .ok();
                }
                _ => {}
            }
            sleep(Duration::from_secs(if matches!(self, Churn) { 1 } else { 6 })).await;
        }
        Ok(())
    }

    async fn end(self, cluster: &Cluster) -> Result<()> {
        cluster.nodes().iter().try_for_each(|node| node.link().unblock())?;
        let kubectl = cluster.kubectl();
        kubectl.run(["delete", "quota/none", "--ignore-not-found", "--namespace", NAMESPACE])?;
        kubectl.run(["delete", "deployment/trouble", "--ignore-not-found", "--wait=false"])?;
        kubectl.run(["delete", "pods", "--selector=!app", "--wait=false"]).map(drop)
    }
}

async fn settles(cluster: &Cluster) -> Result<PluginReleaseStatus> {
    let is_over =
        |it: &PluginReleaseStatus| it.phase == Some(Phase::Healthy) || it.breaker.is_open();
    let status = cluster.release("good").shows("the rollout ends", is_over).await?;
    ensure!(!status.breaker.is_open(), "{:?}", status.breaker);
    Ok(status)
}

/// Alternates between rollouts with a canary and rollouts to all nodes at once, which leave no node
/// to compare with. Returns the checks that were skipped.
async fn good_rollouts(cluster: &Cluster, name: &str, count: u32) -> Result<Vec<WorkloadCheck>> {
    let mut unchecked = Vec::new();
    for number in 0..count {
        let steps = if number % 2 == 0 { json!([{"nodes": 1, "bake": "0s"}]) } else { json!([]) };
        let spec = Spec::version(&format!("{name}-{number}"));
        cluster
            .release("good")
            .apply(spec.rollout(json!({"steps": steps, "maxUnavailable": "100%"})))
            .await?;
        unchecked.extend(settles(cluster).await?.unchecked.iter().map(|it| it.check));
    }
    Ok(unchecked)
}

async fn no_trouble_is_blamed(rollouts: u32) -> Result<()> {
    let cluster = cluster_with_a_deployment(3).await?;
    for trouble in Trouble::ALL {
        trouble.begin(&cluster).await?;
        let name = format!("{trouble:?}");
        let unchecked = tokio::select! {
            result = trouble.go_on(&cluster) => bail!("{trouble:?} ended with {result:?}"),
            result = good_rollouts(&cluster, &name, rollouts) => result?,
        };
        ensure!(
            trouble.unchecked().is_none_or(|it| unchecked.contains(&it)),
            "{trouble:?} left {unchecked:?} unchecked"
        );
        println!("{rollouts} rollouts with {trouble:?}");
        trouble.end(&cluster).await?;
    }
    no_probe_is_left(&cluster).await?;
    drop(cluster);
    good_rollouts(&cluster_with_a_deployment(1).await?, "alone", rollouts).await.map(drop)
}

#[tokio::test]
async fn a_good_release_passes_whatever_else_is_wrong_and_says_what_was_not_checked() -> Result<()>
{
    no_trouble_is_blamed(1).await
}

#[tokio::test]
#[ignore = "slow: 400 rollouts, in half an hour"]
async fn fifty_good_rollouts_in_each_kind_of_trouble_open_no_breaker() -> Result<()> {
    no_trouble_is_blamed(50).await
}

#[tokio::test]
async fn trouble_that_begins_everywhere_during_a_bake_is_not_the_canarys() -> Result<()> {
    let cluster = cluster_with_a_deployment(3).await?;
    let kubectl = cluster.kubectl();
    // The probe pods must pass the strictest level of Pod Security.
    let enforce = "pod-security.kubernetes.io/enforce=restricted";
    kubectl.run(["label", "namespace", NAMESPACE, enforce])?;
    let release = cluster.release("good");
    release.apply(Spec::version("1").bake("15s")).await?;
    let has_passed =
        |it: &PluginReleaseStatus| json!(it.ledger)["baselines"][0]["stage"] == "Passed";
    release.shows("the canary has passed its first check", has_passed).await?;
    NoDns.begin(&cluster).await?;
    release.holds_for(HoldReason::WorkloadsFailing).await?;

    // A leader that dies in mid-check leaves its probe to the next.
    let is_probing = async || {
        ensure!(
            kubectl.list::<Pod>()?.iter().any(|it| it.name_any().starts_with("refit-probe")),
            "none does"
        );
        Ok(())
    };
    cluster.until("a probe runs", is_probing).await?;
    let kill = ["pkill", "-KILL", "--full", "^/refit-operator --"];
    let killed = cluster.nodes().iter().filter(|node| node.run(kill).is_ok()).count();
    ensure!(killed > 0, "no operator was found");
    let unchecked = settles(&cluster).await?.unchecked;
    ensure!(unchecked.iter().all(|it| it.check != WorkloadCheck::NewPod), "{unchecked:?}");
    let dns = unchecked.iter().find(|it| it.check == WorkloadCheck::Dns);
    ensure!(dns.is_some_and(|it| it.message.contains("on other nodes too")), "{unchecked:?}");
    no_probe_is_left(&cluster).await
}
