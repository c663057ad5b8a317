//! The chart: what its values render, and its life on both major versions of Helm.

use std::fs;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use refit_api::{Guardrails, PluginRelease, SETTINGS};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::paths::{chart, helm3, tool};
use refit_testbed::process::Cmd;
use serde_json::{Value, json};

use crate::assert_refused;

#[tokio::test]
async fn releases_outlive_the_chart_on_helm_3_and_4() -> Result<()> {
    let fleet = Fleet::private("kept").await?;
    let kubectl = fleet.kubectl();
    fleet.apply(&Spec::version("1")).await?;

    kubectl.helm(["uninstall", "refit"])?;

    for program in [tool("helm")?, helm3()?] {
        let helm = |verb| kubectl.cmd(&program).flag("namespace", NAMESPACE).args([verb, "refit"]);
        helm("install").arg(chart()).run()?;
        helm("upgrade").arg(chart()).arg("--set=heartbeat.interval=3s").run()?;
        let sidecar = serde_json::to_string(&kubectl.get::<DaemonSet>("refit-sidecar")?)?;
        assert!(sidecar.contains("--heartbeat-interval=3s"), "{sidecar}");
        helm("uninstall").run()?;
        assert_refused(kubectl.get::<DaemonSet>("refit-sidecar"), "NotFound");
        let release = kubectl.get::<PluginRelease>("kept")?;
        assert_eq!(release.metadata.deletion_timestamp, None);
    }
    Ok(())
}

#[tokio::test]
async fn with_only_unprivileged_sidecars_every_pod_passes_the_restricted_level() -> Result<()> {
    let kubectl = Fleet::shared("restricted", 0).await?.kubectl();
    kubectl.run(["create", "namespace", "restricted"])?;
    kubectl.run(["label", "namespace/restricted", "pod-security.kubernetes.io/warn=restricted"])?;
    let admit = |values: &[&str]| {
        let mut workloads = render(values)?;
        workloads.retain(|object| object["spec"]["template"].is_object());
        assert!(workloads.len() >= 2, "{workloads:?}");
        (kubectl.cmd(&tool("kubectl")?))
            .args(["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"])
            .stdin(json!({"apiVersion": "v1", "kind": "List", "items": workloads}).to_string())
            .run()
    };
    admit(&["unprivileged.nodes=All", "downloads.caConfigMap=ca"])?;
    assert_refused(admit(&[]), "would violate PodSecurity");
    Ok(())
}

#[test]
fn settings_reach_the_operator_and_both_sidecars_as_they_were_typed() -> Result<()> {
    let objects = render(&[
        "guardrails.allowedOrigins={https://example.com/$(NODE_NAME)}",
        "downloads.httpsProxy=http://proxy.example.com:3128",
        "downloads.caConfigMap=ca",
        "downloads.bandwidthLimit=2Mi",
        "audit.webhookURL=https://example.com/audit",
        "audit.tokenSecret=audit",
        "analysis.prometheusURL=http://prometheus.example.com",
    ])?;
    let container =
        |kind, name| &find(&objects, kind, name)["spec"]["template"]["spec"]["containers"][0];
    let has = |list: &Value, entry: Value| {
        assert!(list.as_array().is_some_and(|it| it.contains(&entry)), "no {entry} in {list}");
    };

    let json = find(&objects, "ConfigMap", SETTINGS.0)["data"][SETTINGS.1].as_str().unwrap();
    let allowed_origins = vec!["https://example.com/$(NODE_NAME)".into()];
    assert_eq!(json.parse::<Guardrails>()?, Guardrails { allowed_origins, ..Default::default() });
    for name in ["refit-sidecar", "refit-sidecar-unprivileged"] {
        let sidecar = container("DaemonSet", name);
        // The kubelet reads $$ as $.
        has(&sidecar["args"], format!("--guardrails={}", json.replace('$', "$$")).into());
        has(&sidecar["args"], "--bandwidth-limit=2Mi".into());
        has(&sidecar["args"], "--ca-file=/etc/refit/ca/ca.crt".into());
        has(
            &sidecar["env"],
            json!({"name": "HTTPS_PROXY", "value": "http://proxy.example.com:3128"}),
        );
    }
    let env = &container("Deployment", "refit-operator")["env"];
    has(env, json!({"name": "REFIT_AUDIT_WEBHOOK", "value": "https://example.com/audit"}));
    has(env, json!({"name": "REFIT_PROMETHEUS_URL", "value": "http://prometheus.example.com"}));
    let token = json!({"secretKeyRef": {"name": "audit", "key": "token"}});
    has(env, json!({"name": "REFIT_AUDIT_TOKEN", "valueFrom": token}));
    Ok(())
}

#[test]
fn the_monitoring_objects_hold_the_plain_files_and_select_every_pod() -> Result<()> {
    let objects = render(&[
        "metrics.podMonitors=true",
        "metrics.alerts=true",
        "metrics.dashboard=true",
        "metrics.labels.team=platform",
    ])?;
    let file = |name| fs::read_to_string(chart().join("files").join(name));
    let rules = find(&objects, "PrometheusRule", "refit");
    assert_eq!(rules["spec"], serde_saphyr::from_str::<Value>(&file("alerts.yaml")?)?);
    assert_eq!(rules["metadata"]["labels"]["team"], "platform");
    let dashboard = find(&objects, "ConfigMap", "refit-dashboard");
    assert_eq!(dashboard["data"]["refit.json"], file("dashboard.json")?);
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");

    for (monitor, kind, workload) in [
        ("refit-operator", "Deployment", "refit-operator"),
        ("refit-sidecar", "DaemonSet", "refit-sidecar"),
        ("refit-sidecar", "DaemonSet", "refit-sidecar-unprivileged"),
    ] {
        let monitor = &find(&objects, "PodMonitor", monitor)["spec"];
        let pod = &find(&objects, kind, workload)["spec"]["template"];
        for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(pod["metadata"]["labels"][label], *value);
        }
        let port = &pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"];
        let address = &monitor["podMetricsEndpoints"][0]["relabelings"][1]["replacement"];
        assert_eq!(*address, format!("$1:{port}"));
    }
    Ok(())
}

#[test]
fn a_mistaken_value_is_refused_by_name() -> Result<()> {
    for helm in [tool("helm")?, helm3()?] {
        let template = Cmd::new(helm).args(["template", "--kube-version=1.32.0"]).arg(chart());
        template.run()?;
        for (value, name) in [
            ("operator.replica=3", "replica"),
            ("heartbeat.interval=5", "interval"),
            ("sidecar.stateDir=relative", "stateDir"),
            ("guardrails.allowedPath={/opt}", "allowedPath"),
            ("guardrails.classPlugins.edge={motd}", "edge"),
            ("downloads.cacheSize=lots", "cacheSize"),
        ] {
            assert_refused(template.clone().flag("set", value).run(), &format!("{name}'"));
        }
    }
    Ok(())
}

/// The chart's objects with these settings, in the namespace `restricted`.
fn render(values: &[&str]) -> Result<Vec<Value>> {
    let yaml = Cmd::new(tool("helm")?)
        .args(["template", "--kube-version=1.32.0", "--namespace=restricted"])
        .args(values.iter().flat_map(|value| ["--set", value]))
        .arg(chart())
        .run()?;
    Ok(serde_saphyr::from_multiple(&yaml)?)
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
    objects.iter().find(is_it).unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
}
