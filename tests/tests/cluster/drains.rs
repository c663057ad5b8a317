//! Drains lose nothing. These clusters have no kubelet or controllers, so the tests play them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::{Controls, HoldReason, Phase, Reason};
use refit_testbed::local::{Fleet, Spec};
use serde_json::{Value, from_value, json};

/// A cluster of its own, since all releases share one budget for drains.
async fn fleet(name: &str, nodes: usize) -> Result<Fleet> {
    let fleet = Fleet::private_with_nodes(name, nodes).await?;
    fleet.kubectl().run(["create", "serviceaccount", "default", "--namespace=default"])?;
    Ok(fleet)
}

fn draining(version: &str, rollout: Value) -> Spec {
    Spec::version(version).with(json!({"disruption": "Drain"})).rollout(rollout)
}

fn pods(fleet: &Fleet) -> Api<Pod> {
    Api::namespaced(fleet.client.clone(), "default")
}

/// A ready pod of a ReplicaSet, unless `changes` say otherwise. It goes as soon as it is evicted.
async fn run_pod(fleet: &Fleet, name: &str, node: usize, changes: Value) -> Result<()> {
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1", "controller": true,
    });
    let mut pod = json!({
        "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [owner]},
        "spec": {
            "nodeName": fleet.nodes[node].name,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "none"}],
        },
    });
    json_patch::merge(&mut pod, &changes);
    pods(fleet).create(&PostParams::default(), &from_value(pod)?).await?;
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let patch = Patch::Merge(json!({"status": ready}));
    pods(fleet).patch_status(name, &PatchParams::default(), &patch).await?;
    Ok(())
}

async fn running(fleet: &Fleet) -> Result<Vec<String>> {
    let all = pods(fleet).list(&ListParams::default()).await?.items.into_iter();
    Ok(all.filter(|it| it.metadata.deletion_timestamp.is_none()).map(|it| it.name_any()).collect())
}

async fn allow_disruptions(fleet: &Fleet, app: &str, count: u32) -> Result<()> {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec,
    });
    fleet.kubectl().apply(budget.to_string())?;
    let patch = Patch::Merge(json!({"status": {
        "observedGeneration": 1, "disruptionsAllowed": count,
        "desiredHealthy": 1, "currentHealthy": 1 + count, "expectedPods": 1 + count,
    }}));
    let budgets = Api::<PodDisruptionBudget>::namespaced(fleet.client.clone(), "default");
    budgets.patch_status(app, &PatchParams::default(), &patch).await?;
    Ok(())
}

async fn nodes_with(fleet: &Fleet, test: impl Fn(&Node) -> bool) -> Result<BTreeSet<String>> {
    let nodes = fleet.api::<Node>().list(&ListParams::default()).await?.items;
    Ok(nodes.iter().filter(|it| test(it)).map(ResourceExt::name_any).collect())
}

async fn cordoned(fleet: &Fleet) -> Result<BTreeSet<String>> {
    nodes_with(fleet, |it| it.spec.as_ref().is_some_and(|it| it.unschedulable == Some(true))).await
}

async fn none_stays_cordoned(fleet: &Fleet) -> Result<()> {
    let probe = async || {
        ensure!(cordoned(fleet).await?.is_empty(), "one is still cordoned");
        Ok(())
    };
    fleet.until("every node is uncordoned", probe).await
}

#[tokio::test]
async fn nothing_is_evicted_while_one_pod_cannot_go() -> Result<()> {
    let fleet = fleet("consent", 1).await?;
    let scratch = json!({"volumes": [{"name": "data", "emptyDir": {}}]});
    let consent = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
    let bare = json!({"ownerReferences": null});
    let willing =
        json!({"metadata": {"ownerReferences": null, "annotations": consent}, "spec": scratch});
    run_pod(&fleet, "bare", 0, json!({"metadata": bare})).await?;
    run_pod(&fleet, "cache", 0, json!({"spec": scratch})).await?;
    run_pod(&fleet, "guarded", 0, json!({})).await?;
    run_pod(&fleet, "job", 0, json!({})).await?;
    run_pod(&fleet, "plain", 0, json!({})).await?;
    run_pod(&fleet, "willing", 0, willing).await?;
    allow_disruptions(&fleet, "guarded", 0).await?;
    let all = running(&fleet).await?;

    let mut rules = json!({});
    let job = json!({"matchLabels": {"app": "job"}});
    for (obstacle, remedy) in [
        ("default/bare has no controller", json!({"force": true})),
        ("default/cache would lose its emptyDir", json!({"deleteEmptyDirData": true})),
        ("default/guarded: Cannot evict", json!({"waitFor": job})),
        ("default/job has yet to end", json!({})),
    ] {
        let rollout = if rules == json!({}) { json!({}) } else { json!({"drain": rules}) };
        fleet.apply(&draining("1", rollout.clone())).await?;
        let manifest = fleet.manifest(&draining("2", rollout)).to_string();
        let plan = fleet
            .kubectl()
            .refit(["plan", "--filename=-", "--output=json"])?
            .stdin(manifest)
            .run()?;
        let drains = &serde_json::from_str::<Value>(&plan)?["items"][0]["drains"];
        let (pod, _) = obstacle.split_once([' ', ':']).unwrap_or_default();
        assert!(drains["blocked"].to_string().contains(pod), "{drains}");
        assert!(drains["evicted"].to_string().contains("default/plain"), "{drains}");
        fleet.holds_saying(HoldReason::Draining, obstacle).await?;
        assert_eq!(running(&fleet).await?, all, "though {obstacle}");
        json_patch::merge(&mut rules, &remedy);
    }
    allow_disruptions(&fleet, "guarded", 1).await?;
    pods(&fleet).delete("job", &DeleteParams::default()).await?;
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(running(&fleet).await?, [""; 0]);
    none_stays_cordoned(&fleet).await
}

#[tokio::test]
async fn a_drain_that_times_out_holds_the_rollout_until_a_retry() -> Result<()> {
    let fleet = fleet("timeout", 3).await?;
    for (node, name) in ["a", "b", "c"].into_iter().enumerate() {
        run_pod(&fleet, name, node, json!({"metadata": {"labels": {"app": "db"}}})).await?;
    }
    allow_disruptions(&fleet, "db", 0).await?;
    fleet.apply(&draining("1", json!({"drainTimeout": "1s"}))).await?;
    fleet.fails_with(Reason::DrainTimeout, "disruption budget").await?;
    fleet.holds_saying(HoldReason::DrainTimeout, "disruption budget").await?;
    none_stays_cordoned(&fleet).await?;
    assert_eq!(fleet.status().await?.phase, Some(Phase::Degraded));
    assert_eq!(fleet.history().await?.installs("1").len(), 1);
    assert_eq!(running(&fleet).await?.len(), 3);

    allow_disruptions(&fleet, "db", 3).await?;
    fleet.apply(&draining("1", json!({}))).await?;
    fleet.control(Controls::RETRY, &fleet.revision().await?).await?;
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(running(&fleet).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn releases_share_one_budget_and_a_drain_ends_though_pods_tolerate_the_cordon() -> Result<()>
{
    const SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
    let fleet = fleet("one-budget", 2).await?;
    let names = Vec::from_iter(fleet.nodes.iter().map(|it| &*it.name));
    fleet.kubectl().run(["annotate", "node", names[0], &format!("{KARPENTER}=true")])?;
    let protected = async |key| nodes_with(&fleet, |it| it.annotations().contains_key(key)).await;
    let slow = json!({"metadata": {"finalizers": ["example.com/slow"]}});
    run_pod(&fleet, "first", 0, slow).await?;
    let on = |node: &str, file: &str| {
        let files = json!([{"path": file, "content": ""}]);
        json!({"version": "1", "files": files, "disruption": "Drain", "rollout": {"steps": []},
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}})
    };
    let (first, second) = (fleet.other_release("a"), fleet.other_release("b"));
    let says = |words: &'static str| {
        move |it: &refit_api::PluginReleaseStatus| {
            it.hold.iter().any(|it| it.message.contains(words))
        }
    };
    for name in &names {
        fleet.label(name, "kubernetes.io/hostname", Some(name)).await?;
    }
    first.apply(on(names[0], "/a")).await?;
    first.shows("it drains", says("default/first is terminating")).await?;
    second.apply(on(names[1], "/b")).await?;
    second.shows("it waits", says("disruptions.maxUnavailable")).await?;
    assert_eq!(cordoned(&fleet).await?, [names[0].to_owned()].into());
    assert_eq!(protected(SCALE_DOWN).await?, [names[0].to_owned()].into());

    run_pod(&fleet, "replacement", 0, json!({})).await?;
    let gone = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    pods(&fleet).patch("first", &PatchParams::default(), &gone).await?;
    first.reaches(Phase::Healthy).await?;
    second.reaches(Phase::Healthy).await?;
    assert_eq!(running(&fleet).await?, ["replacement"]);
    none_stays_cordoned(&fleet).await?;
    assert_eq!(protected(SCALE_DOWN).await?, [].into());
    assert_eq!(protected(KARPENTER).await?, [names[0].to_owned()].into(), "it was not Refit's");
    Ok(())
}
