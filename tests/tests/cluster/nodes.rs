//! What a release does to a node beyond its own files, and what it is kept from doing.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use refit_api::{HoldReason, Phase, PluginReleaseStatus, Reason, SETTINGS, SyncTask};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, GATE, Launch, Spec, VERSION_FILE};
use serde_json::{Value, json};

#[tokio::test]
async fn a_node_has_a_plugins_labels_only_while_it_is_healthy_there() -> Result<()> {
    const LABEL: &str = "example.com/plugin";
    let fleet = Fleet::shared("labels", 1).await?;
    let node = &fleet.nodes[0];
    let has_label = async |wanted: Option<&str>| {
        let probe = async || {
            let object = fleet.api::<Node>().get(&node.name).await?;
            let found = object.labels().get(LABEL).map(String::as_str);
            ensure!(found == wanted, "it is {found:?}");
            Ok(())
        };
        fleet.until(&format!("the label is {wanted:?}"), probe).await
    };
    let labelled = json!({"nodeLabels": {LABEL: "ready"}, "rollout": {"onFailure": "Halt"}});
    fleet.apply(&Spec::version("1").gated().with(labelled)).await?;
    fleet.node_installing("1").await?;
    has_label(None).await?;

    fleet.open_gates()?;
    has_label(Some("ready")).await?;
    std::fs::remove_file(node.path(GATE))?;
    has_label(None).await?;
    fleet.open_gates()?;
    has_label(Some("ready")).await?;
    fleet.delete_release().await?;
    has_label(None).await
}

#[tokio::test]
async fn each_node_gets_the_first_variant_that_is_for_it() -> Result<()> {
    let fleet = Fleet::shared("variants", 3).await?;
    let runtimes = ["containerd://2.1.0", "containerd://1.7.27", "cri-o://1.34.0"];
    for (node, runtime) in fleet.nodes.iter().zip(runtimes) {
        let patch = json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}});
        let nodes = fleet.api::<Node>();
        nodes.patch_status(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    let variant = |when: Value, text| {
        let file = json!({"path": VERSION_FILE, "content": text});
        json!({"when": when, "files": [file]})
    };
    let variants = [
        variant(json!({"runtime": "containerd", "runtimeVersion": ">=2"}), "new"),
        variant(json!({"runtime": "containerd"}), "old"),
    ];
    fleet.apply(&Spec::version("1").with(json!({"files": null, "variants": variants}))).await?;

    fleet.fails_with(Reason::Unsupported, "with cri-o://1.34.0").await?;
    fleet.status_shows("two nodes are updated", |status| status.nodes.updated == 2).await?;
    assert_eq!(fleet.hosts_with("new"), ["variants-1"]);
    assert_eq!(fleet.hosts_with("old"), ["variants-2"]);
    assert_eq!(fleet.reaches(Phase::Healthy).await?.nodes.unsupported, 1);
    Ok(())
}

#[tokio::test]
async fn releases_share_a_file_but_no_key_and_each_takes_back_only_its_own() -> Result<()> {
    const PATH: &str = "/etc/daemon.toml";
    let fleet = Fleet::shared("shared-file", 1).await?;
    let node = &fleet.nodes[0];
    let sets = |key: &str, value: u32| {
        let set = json!([{"key": ["limits", key], "value": value}]);
        let edit = json!({"path": PATH, "format": "toml", "set": set});
        Spec::version("1").with(json!({"files": null, "edits": [edit]}))
    };
    let file = || node.read(PATH).context("the file is gone");
    node.write(PATH, "[limits]\nfiles = 1_024 # the default\n")?;

    let (second, rival) = (fleet.other_release("second"), fleet.other_release("rival"));
    fleet.roll_out(&sets("files", 4096)).await?;
    second.roll_out(fleet.for_own_nodes(&sets("tasks", 8))).await?;
    let both = "[limits]\nfiles = 4096 # the default\ntasks = 8\n";
    assert_eq!(file()?, both);

    rival.apply(fleet.for_own_nodes(&sets("tasks", 9))).await?;
    let refused = |status: &PluginReleaseStatus| !status.failures.is_empty();
    let failure = &rival.shows("the rival is refused", refused).await?.failures[0];
    assert_eq!(failure.reason, Reason::Conflict);
    assert!(failure.message.contains("limits.tasks"), "{failure:?}");
    assert!(failure.message.contains(&second.name), "{failure:?}");
    rival.delete().await?;
    assert_eq!(file()?, both);

    node.write(PATH, &format!("{both}theirs = true\n"))?;
    fleet.delete_release().await?;
    assert_eq!(file()?, "[limits]\nfiles = 1_024 # the default\ntasks = 8\ntheirs = true\n");
    second.delete().await?;
    assert_eq!(file()?, "[limits]\nfiles = 1_024 # the default\ntheirs = true\n");
    Ok(())
}

#[tokio::test]
async fn a_change_to_a_config_map_rolls_out_as_a_new_revision() -> Result<()> {
    let fleet = Fleet::shared("config-map", 2).await?;
    let file = json!({"path": VERSION_FILE, "from": {"configMap": fleet.name, "key": "text"}});
    fleet.apply(&Spec::version("1").with(json!({"files": [file]}))).await?;
    let mut before = fleet.reaches(Phase::Invalid).await?.revision;

    for text in ["first", "second"] {
        put_config_map(&fleet, (&fleet.name, "text"), text)?;
        let is_out = |status: &PluginReleaseStatus| {
            status.phase == Some(Phase::Healthy) && status.revision != before
        };
        before = fleet.status_shows("a new revision is healthy", is_out).await?.revision;
        assert_eq!(fleet.hosts_with(text).len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn guardrails_are_enforced_by_the_operator_and_again_by_each_sidecar() -> Result<()> {
    const ONLY_OPT: &str = r#"{"allowedPaths": ["/opt"]}"#;
    let mut fleet = Fleet::private("guardrails").await?;
    put_config_map(&fleet, SETTINGS, ONLY_OPT)?;
    fleet.add_operator(&Launch::default()).await?;
    fleet.add_nodes(1, &Launch::flags(&["--guardrails", ONLY_OPT])).await?;

    fleet.apply(&Spec::version("1")).await?;
    fleet.reaches(Phase::Invalid).await?;
    assert!(fleet.describe()?.contains("allowedPaths"));
    assert!(fleet.history().await?.tasks().is_empty());

    put_config_map(&fleet, SETTINGS, "{}")?;
    fleet.fails_with(Reason::Unsupported, "allowedPaths").await?;
    let history = fleet.history().await?;
    let reasons = history.tasks().into_iter().map(|task| task.status.as_ref()?.reason);
    assert_eq!(reasons.collect::<Vec<_>>(), [Some(Reason::Forbidden)]);
    assert_eq!(fleet.nodes[0].snapshot()?, Default::default());

    let allowed = json!({"files": [{"path": "/opt/plugin", "content": "here"}]});
    fleet.roll_out(&Spec::version("2").with(allowed)).await?;
    assert!(fleet.nodes[0].read("/opt/plugin").is_some());
    Ok(())
}

#[tokio::test]
async fn a_cordon_that_someone_else_made_outlasts_a_drain() -> Result<()> {
    let fleet = Fleet::shared("cordoned", 1).await?;
    fleet.kubectl().run(["cordon", &fleet.nodes[0].name])?;
    fleet.roll_out(&Spec::version("1").with(json!({"disruption": "Drain"}))).await?;
    // A second rollout gives a wrong uncordon the time to happen.
    fleet.roll_out(&Spec::version("2")).await?;
    assert!(is_cordoned(&fleet).await?);
    Ok(())
}

#[tokio::test]
async fn a_write_that_admission_refuses_is_shown_as_the_hold_until_it_passes() -> Result<()> {
    const REFUSAL: &str = "no tasks during the freeze";
    let fleet = Fleet::shared("write-refused", 1).await?;
    let (name, version) = (&fleet.name, "admissionregistration.k8s.io/v1");
    let rule = json!({
        "apiGroups": ["refit.dev"], "apiVersions": ["*"],
        "resources": ["synctasks"], "operations": ["CREATE"],
    });
    let check = format!("object.spec.?plugin.orValue('') != '{name}'");
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": check, "message": REFUSAL}],
    });
    create(&fleet, version, "ValidatingAdmissionPolicy", policy)?;
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    create(&fleet, version, "ValidatingAdmissionPolicyBinding", binding)?;
    let probe: SyncTask = serde_json::from_value(json!({
        "metadata": {"name": name},
        "spec": {"nodeName": fleet.nodes[0].name, "operation": "Verify", "plugin": name, "ttl": "1h"},
    }))?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let is_refused = async || {
        let answer = format!("{:?}", fleet.api().create(&dry_run, &probe).await);
        ensure!(answer.contains(REFUSAL), "{answer}");
        Ok(())
    };
    fleet.until("the policy is in force", is_refused).await?;

    fleet.apply(&Spec::version("1")).await?;
    fleet.holds_saying(HoldReason::WriteRefused, REFUSAL).await?;
    fleet.kubectl().run(["delete", "validatingadmissionpolicybinding", name])?;
    assert_eq!(fleet.reaches(Phase::Healthy).await?.hold, None);
    Ok(())
}

fn put_config_map(fleet: &Fleet, (name, key): (&str, &str), text: &str) -> Result<()> {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    let object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}});
    fleet.kubectl().apply(object.to_string()).map(drop)
}

/// An object with the fleet's name, in the default namespace if its kind has one.
fn create(fleet: &Fleet, version: &str, kind: &str, spec: Value) -> Result<()> {
    let metadata = json!({"name": fleet.name, "labels": {"app": fleet.name}});
    let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
    fleet.kubectl().apply(object.to_string()).map(drop)
}

async fn is_cordoned(fleet: &Fleet) -> Result<bool> {
    let node = fleet.api::<Node>().get(&fleet.nodes[0].name).await?;
    Ok(node.spec.is_some_and(|spec| spec.unschedulable == Some(true)))
}
