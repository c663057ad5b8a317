//! What the chart's RBAC and admission policies let each party do, with its real credentials.
//!
//! Most attempts are dry runs, which RBAC and admission judge like any other request.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use refit_api::{NodeCapability, OPERATOR_SECRET, PluginRelease, STARTUP_TAINT, SyncTask};
use refit_testbed::kubectl::{Kubectl, NAMESPACE};
use refit_testbed::local::{Fleet, Spec, removal_task};
use refit_testbed::paths::tool;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::assert_refused;

/// Tries a merge patch on an object, or on its status if that is what the patch changes.
async fn patch<K>(user: &Kubectl, name: &str, change: &Value) -> Result<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug,
{
    let api = Api::<K>::all(user.client().await?);
    let (params, patch) = (PatchParams::default().dry_run(), Patch::Merge(change));
    Ok(match change.get("status") {
        Some(_) => api.patch_status(name, &params, &patch).await?,
        None => api.patch(name, &params, &patch).await?,
    })
}

/// A service account of Refit's namespace, with a token that is bound to no node.
fn account(fleet: &Fleet, name: &str) -> Result<Kubectl> {
    let token = fleet.kubectl().run(["create", "token", name, "--namespace", NAMESPACE])?;
    let kubeconfig = fleet.plane().dir().join(format!("account-{name}.kubeconfig"));
    fleet.plane().write_kubeconfig(&kubeconfig, &fleet.plane().url(), token.trim())?;
    Ok(Kubectl::new(kubeconfig))
}

#[tokio::test]
async fn a_sidecar_writes_only_its_own_nodes_status_and_tasks_and_reads_no_secret() -> Result<()> {
    let fleet = Fleet::shared("own-node", 2).await?;
    fleet.apply(&Spec::version("1").gated()).await?;
    let node = fleet.node_installing("1").await?;
    let task = fleet.history().await?.tasks()[0].id();
    let owner = fleet.node(&node)?.sidecar.kubectl();
    let key = json!({"status": {"publicKey": "another"}});
    let success = json!({"status": {"phase": "Succeeded"}});

    patch::<NodeCapability>(&owner, &node, &key).await?;
    patch::<SyncTask>(&owner, &task, &success).await?;

    let neighbour = fleet.nodes.iter().find(|other| other.name != node).unwrap().sidecar.kubectl();
    let of_no_node = account(&fleet, "refit-sidecar")?;
    for other in [neighbour, of_no_node] {
        assert_refused(patch::<NodeCapability>(&other, &node, &key).await, "its own node's status");
        assert_refused(patch::<SyncTask>(&other, &task, &success).await, "its own node's tasks");
    }

    fleet.kubectl().get::<Secret>(OPERATOR_SECRET)?;
    assert_refused(owner.get::<Secret>(OPERATOR_SECRET), "Forbidden");
    assert_refused(owner.list::<Secret>(), "Forbidden");
    Ok(())
}

#[tokio::test]
async fn each_field_has_one_writer() -> Result<()> {
    let fleet = Fleet::shared("writers", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let (admin, operator) = (fleet.kubectl(), fleet.operator()?.kubectl());
    let sidecar = fleet.nodes[0].sidecar.kubectl();
    let node = async |user, change| patch::<NodeCapability>(user, "writers-1", change).await;

    let liveness = json!({"status": {"liveness": "Suspect"}});
    node(&operator, &liveness).await?;
    assert_refused(node(&sidecar, &liveness).await, "the operator's verdict");
    let no_liveness = json!({"status": {"liveness": null}});
    assert_refused(node(&sidecar, &no_liveness).await, "the operator's verdict");

    assert_refused(node(&admin, &liveness).await, "the operator's verdict");

    let reports = [json!({"publicKey": "another"}), json!({"plugins": null})];
    let reports = reports.map(|status| json!({"status": status}));
    for report in &reports {
        node(&sidecar, report).await?;
        assert_refused(node(&operator, report).await, "only a node's own sidecar");
        assert_refused(node(&admin, report).await, "only a node's own sidecar");
    }

    let keys = json!({"spec": {"operatorKeys": ["another"]}});
    node(&operator, &keys).await?;
    assert_refused(node(&admin, &keys).await, "only the operator writes");
    assert_refused(node(&sidecar, &keys).await, "cannot patch resource");
    let label = json!({"metadata": {"labels": {"team": "platform"}}});
    node(&admin, &label).await?;

    let version = json!({"spec": {"version": "2"}});
    patch::<PluginRelease>(&admin, "writers", &version).await?;
    assert_refused(patch::<PluginRelease>(&operator, "writers", &version).await, "never edits");

    let mut task = removal_task("forged", "writers-1");
    assert_refused(admin.apply(task.to_string()), "only the operator creates Install and Remove");
    task["spec"]["operation"] = "Verify".into();
    assert_refused(admin.apply(task.to_string()), "the other fields are the operator's");
    Ok(())
}

#[tokio::test]
async fn the_operator_changes_only_its_own_marks_on_a_node() -> Result<()> {
    let fleet = Fleet::shared("marks", 0).await?;
    let (admin, operator) = (fleet.kubectl(), fleet.operator()?.kubectl());
    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    // With no sidecar there, the real operator leaves this Node alone.
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": "marks",
            "labels": {"ours": "1", "theirs": "1"},
            "annotations": {"refit.dev/labels": "ours"},
        },
        "spec": {"taints": [taint(STARTUP_TAINT), taint("node.kubernetes.io/not-ready")]},
    });
    admin.apply(node.to_string())?;
    let attempt = async |change| patch::<Node>(&operator, "marks", &change).await;
    let label = |labels, owned| json!({"metadata": {"labels": labels, "annotations": {"refit.dev/labels": owned}}});
    let cordon = |mark: Option<&str>, cordon| json!({"metadata": {"annotations": {"refit.dev/cordoned": mark}}, "spec": {"unschedulable": cordon}});

    attempt(label(json!({"ours": null, "new": "1"}), "new")).await?;
    attempt(cordon(Some("true"), true)).await?;
    attempt(json!({"spec": {"taints": [taint("node.kubernetes.io/not-ready")]}})).await?;
    for (change, refusal) in [
        (label(json!({"theirs": null}), "ours"), "only the labels that it put"),
        (label(json!({"unrecorded": "1"}), "ours"), "only the labels that it put"),
        (label(json!({}), "ours,theirs"), "only the labels that it put"),
        (cordon(None, true), "marks each cordon of its own"),
        (json!({"metadata": {"annotations": {"other": "1"}}}), "only its own annotations"),
        (json!({"spec": {"taints": []}}), "changes no other"),
        (json!({"spec": {"providerID": "other://1"}}), "changes only labels"),
        (json!({"metadata": {"finalizers": ["example.com/a"]}}), "changes only labels"),
    ] {
        assert_refused(attempt(change).await, refusal);
    }

    admin.run(["cordon", "marks"])?;
    assert_refused(attempt(cordon(None, false)).await, "lifts no other");
    assert_refused(attempt(cordon(Some("true"), true)).await, "lifts no other");
    admin.run(["delete", "node", "marks"]).map(drop)
}

#[tokio::test]
async fn a_viewer_only_reads_and_a_release_manager_runs_rollouts() -> Result<()> {
    let fleet = Fleet::shared("people", 0).await?;
    let admin = fleet.kubectl();
    let person = |role: &str| {
        let create = |args: &[&str]| admin.run(["create", "-n", NAMESPACE].iter().chain(args));
        let subject = format!("--serviceaccount={NAMESPACE}:{role}");
        create(&["serviceaccount", role])?;
        create(&["clusterrolebinding", role, "--clusterrole", role, &subject])?;
        create(&["rolebinding", role, "--role", role, &subject])?;
        account(&fleet, role)
    };
    let (viewer, manager) = (person("refit-viewer")?, person("refit-release-manager")?);

    let everything = ["get", "refit,nodes,configmaps,controllerrevisions", "-n", NAMESPACE];
    for user in [&viewer, &manager] {
        fleet.until("the bindings are in force", async || user.run(everything)).await?;
        assert_refused(user.list::<Secret>(), "Forbidden");
    }

    let object = |kind: &str, name: &str| {
        let version = if kind == "ConfigMap" { "v1" } else { "refit.dev/v1alpha1" };
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})
    };
    let mut verify = object("SyncTask", "people");
    verify["spec"] = json!({"nodeName": "people-1", "operation": "Verify", "ttl": "1m"});
    let apply = |user: &Kubectl, verb: &[&str], object: &Value| {
        (user.cmd(&tool("kubectl")?).args(verb).flag("namespace", NAMESPACE))
            .args(["--dry-run=server", "--filename=-"])
            .stdin(object.to_string())
            .run()
    };
    let server_side = ["apply", "--server-side"];
    for (verb, object) in [
        (&["apply"][..], fleet.manifest(&Spec::version("1"))),
        (&["create"], verify),
        (&server_side, object("ConfigMap", "refit-stop")),
    ] {
        apply(&manager, verb, &object)?;
        assert_refused(apply(&viewer, verb, &object), "forbidden");
    }
    let guardrails = object("ConfigMap", "refit-settings");
    assert_refused(apply(&manager, &server_side, &guardrails), "forbidden");
    Ok(())
}

#[tokio::test]
async fn the_api_server_queues_sidecars_apart_and_the_lease_behind_nothing() -> Result<()> {
    let fleet = Fleet::shared("flows", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let metrics = fleet.kubectl().run(["get", "--raw", "/metrics"])?;
    for (schema, level) in [
        ("refit-operator-lease", "leader-election"),
        ("refit-operator", "workload-high"),
        ("refit-sidecar-tasks", "refit-sidecars"),
        ("refit-sidecar", "refit-sidecars"),
    ] {
        let series = format!(
            "apiserver_flowcontrol_dispatched_requests_total{{flow_schema={schema:?},priority_level={level:?}}} "
        );
        let count = metrics.lines().find_map(|line| line.strip_prefix(&series));
        ensure!(count.with_context(|| format!("no {series}"))?.parse::<f64>()? > 0.0, "{series}");
    }
    Ok(())
}

#[tokio::test]
async fn neither_account_can_reach_beyond_its_job() -> Result<()> {
    let fleet = Fleet::shared("privilege", 1).await?;
    let (sidecar, operator) = (fleet.nodes[0].sidecar.kubectl(), fleet.operator()?.kubectl());
    for (user, verb, resource, namespace) in [
        (&sidecar, "get", "configmaps", NAMESPACE),
        (&sidecar, "create", "synctasks", NAMESPACE),
        (&sidecar, "patch", "pluginreleases", NAMESPACE),
        (&sidecar, "patch", "controllerrevisions", NAMESPACE),
        (&sidecar, "patch", "nodes", NAMESPACE),
        (&operator, "get", "secrets", "kube-system"),
        (&operator, "create", "pluginreleases", NAMESPACE),
        (&operator, "get", "configmaps", "kube-system"),
        (&operator, "create", "pods", "kube-system"),
        (&operator, "delete", "pods", "kube-system"),
        (&operator, "delete", "nodes", NAMESPACE),
        (&operator, "update", "leases/another", NAMESPACE),
    ] {
        let answer = user.run(["auth", "can-i", verb, resource, "--namespace", namespace]);
        assert_refused(answer, "\nno\n");
    }
    Ok(())
}

#[tokio::test]
async fn the_operator_runs_no_pod_but_a_harmless_probe() -> Result<()> {
    let fleet = Fleet::shared("probes", 0).await?;
    let (admin, operator) = (fleet.kubectl(), fleet.operator()?.kubectl());
    let create = |user: &Kubectl, changes: Value, how: &str| {
        let container = json!({"name": "a", "image": "none", "securityContext": {"allowPrivilegeEscalation": false}});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "probe", "namespace": NAMESPACE, "labels": {"refit.dev/probe": ""}},
            "spec": {
                "serviceAccountName": "refit-sidecar", "automountServiceAccountToken": false,
                "securityContext": {"runAsNonRoot": true}, "containers": [container],
            },
        });
        json_patch::merge(&mut pod, &changes);
        user.cmd(&refit_testbed::paths::tool("kubectl")?)
            .args(["create", "--validate=false", "--filename=-", how])
            .stdin(pod.to_string())
            .run()
    };
    let try_with = |changes| create(&operator, changes, "--dry-run=server");
    try_with(json!({}))?;
    for spec in [
        json!({"automountServiceAccountToken": true}),
        json!({"hostPID": true}),
        json!({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}),
        json!({"containers": [{"name": "a", "image": "none", "securityContext": {"privileged": true}}]}),
    ] {
        assert_refused(try_with(json!({"spec": spec})), "no volume, no privilege");
    }
    let unlabelled = json!({"metadata": {"labels": null}});
    assert_refused(try_with(unlabelled.clone()), "no pods but its probes");
    create(&admin, unlabelled, "--dry-run=none")?;
    assert_refused(
        operator.run(["delete", "pod/probe", "--namespace", NAMESPACE]),
        "no pods but its probes",
    );
    Ok(())
}
