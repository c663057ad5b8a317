//! What a rollout can be made to wait for: people, metrics, the calendar, zones and other releases.

use std::fs;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan, Zoned};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use refit_api::{
    BreakerReason, Controls, HoldReason, Phase, PluginReleaseStatus, STARTUP_TAINT, STOP_SWITCH,
    ZONE_LABEL,
};
use refit_testbed::control_plane::log;
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{FLEET_LABEL, Fleet, GATE, Spec};
use refit_testbed::loopback::{Subnet, free_port};
use refit_testbed::origin::Origin;
use refit_testbed::paths::tool;
use refit_testbed::process::{Cmd, Process};
use serde_json::{Value, json};

#[tokio::test]
async fn an_approval_starts_its_step_and_none_of_a_later_revision() -> Result<()> {
    let fleet = Fleet::shared("approval", 2).await?;
    let steps = json!({"steps": [
        {"nodes": 1, "bake": "0s"},
        {"nodes": "100%", "bake": "0s", "approval": "Manual"},
    ]});
    for version in ["1", "2"] {
        // The second time, the first approval is still on the release.
        fleet.apply(&Spec::version(version).rollout(steps.clone())).await?;
        fleet.holds_for(HoldReason::Approval).await?;
        assert_eq!(fleet.history().await?.installs(version).len(), 1);

        fleet.control(Controls::PROMOTE, &fleet.revision().await?).await?;
        fleet.reaches(Phase::Healthy).await?;
        assert_eq!(fleet.hosts_with(version).len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn an_allowlist_step_waits_for_its_nodes_and_takes_no_others() -> Result<()> {
    let fleet = Fleet::shared("allowlist", 3).await?;
    let step = json!({"nodeSelector": {"matchLabels": {"guinea": "pig"}}, "bake": "1h"});
    fleet.apply(&Spec::version("1").rollout(json!({"steps": [step]}))).await?;
    fleet.holds_for(HoldReason::NoCanary).await?;
    assert!(fleet.history().await?.tasks().is_empty());

    fleet.label("allowlist-2", "guinea", Some("pig")).await?;
    fleet.holds_for(HoldReason::Baking).await?;
    assert_eq!(fleet.hosts_with("1"), ["allowlist-2"]);
    Ok(())
}

#[tokio::test]
async fn an_analysis_holds_with_no_verdict_passes_within_bounds_and_else_rolls_back() -> Result<()>
{
    const ERRORS: &str = r#"error_rate{node=~"$(UPDATED_NODES)"}"#;
    let fleet = Fleet::shared("analysis", 2).await?;
    let prometheus = Prometheus::start(&fleet)?;
    let analysed = |version, query| {
        let analysis = json!({
            "name": "errors", "query": query, "max": 0.1,
            "interval": "1s", "address": prometheus.url,
        });
        let step = json!({"nodes": 1, "bake": "1s", "analysis": [analysis]});
        Spec::version(version).rollout(json!({"steps": [step]}))
    };

    fleet.apply(&analysed("1", "error_rate{")).await?;
    fleet.holds_saying(HoldReason::Analysis, "parse error").await?;
    fleet.apply(&analysed("1", ERRORS)).await?;
    fleet.holds_saying(HoldReason::Analysis, "the result is empty").await?;
    let [canary] = fleet.hosts_with("1")[..] else { panic!("the first step takes one node") };

    // Only the updated node counts.
    prometheus.set_error_rates(&fleet, |node| if node == canary { 0.01 } else { 0.9 });
    fleet.reaches(Phase::Healthy).await?;

    prometheus.set_error_rates(&fleet, |_| 0.5);
    // The filter keeps the result empty until the next scrape. Without it, the old rates could
    // pass.
    fleet.apply(&analysed("2", &format!("{ERRORS} == 0.5"))).await?;
    let breaker = fleet.reaches(Phase::RolledBack).await?.breaker;
    assert_eq!(breaker.reason, Some(BreakerReason::AnalysisFailed));
    assert!(breaker.message.context("no message")?.contains("0.5, above the maximum of 0.1"));
    assert_eq!(fleet.history().await?.touched_by("2").len(), 1);
    assert_eq!(fleet.hosts_with("1").len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_window_is_open_or_closed_by_the_clock_of_its_time_zone() -> Result<()> {
    // Neither zone changes its clocks, and the second is three and a half hours behind.
    let (tokyo, kolkata) = ("Asia/Tokyo", "Asia/Kolkata");
    let start = Timestamp::now().in_tz(tokyo)?.round(jiff::Unit::Minute)?.checked_sub(1.hour())?;
    let end = start.checked_add(2.hours())?;
    let clock = |time: &Zoned| time.strftime("%H:%M").to_string();
    let within = |zone| {
        let day = start.strftime("%a").to_string();
        let window =
            json!({"days": [day], "start": clock(&start), "end": clock(&end), "timeZone": zone});
        Spec::version("1").rollout(json!({"windows": [window]}))
    };
    let fleet = Fleet::shared("window", 1).await?;

    fleet.apply(&within(kolkata)).await?;
    let hold = fleet.holds_for(HoldReason::Window).await?.hold.context("no hold")?;
    assert_eq!(hold.until, Some(start.datetime().in_tz(kolkata)?.timestamp()));
    assert!(fleet.history().await?.tasks().is_empty());

    fleet.roll_out(&within(tokyo)).await?;
    assert_eq!(fleet.hosts_with("1").len(), 1);
    Ok(())
}

#[tokio::test]
async fn zones_have_a_budget_each_or_go_one_at_a_time() -> Result<()> {
    let fleet = Fleet::shared("zones", 4).await?;
    let zone = |node: &str| if node.ends_with(['1', '3']) { "b" } else { "a" };
    for node in &fleet.nodes {
        fleet.label(&node.name, ZONE_LABEL, Some(zone(&node.name))).await?;
    }
    let by_zone = |version, topology: Value| {
        Spec::version(version).gated().all_at_once().rollout(json!({"topology": topology}))
    };
    let zones_in_order = async |version| {
        let history = fleet.history().await?;
        let installs = history.installs(version).into_iter();
        anyhow::Ok(installs.map(|task| zone(&task.spec.node_name)).collect::<Vec<_>>())
    };

    // This selector targets all four nodes only once the operator has seen every label.
    let labelled = json!({"suspend": true, "nodeSelector": {
        "matchLabels": {FLEET_LABEL: fleet.name},
        "matchExpressions": [{"key": ZONE_LABEL, "operator": "Exists"}],
    }});
    let one_each = by_zone("1", json!({"maxUnavailable": 1}));
    fleet.apply(&one_each.clone().with(labelled)).await?;
    fleet.status_shows("each node has a zone", |status| status.nodes.targeted == 4).await?;
    fleet.apply(&one_each).await?;
    fleet.status_shows("two nodes are in flight", |status| status.nodes.in_flight == 2).await?;
    assert!(matches!(zones_in_order("1").await?[..], ["a", "b"] | ["b", "a"]));
    fleet.open_gates()?;
    fleet.reaches(Phase::Healthy).await?;

    fleet.roll_out(&by_zone("2", json!({"oneAtATime": true}))).await?;
    assert_eq!(zones_in_order("2").await?, ["a", "a", "b", "b"]);
    assert_eq!(fleet.history().await?.most_in_flight(), 2);
    Ok(())
}

#[tokio::test]
async fn a_dependency_comes_first_and_goes_last_and_a_cycle_is_named() -> Result<()> {
    let fleet = Fleet::shared("depends", 1).await?;
    let (node, dependent) = (&fleet.nodes[0], fleet.other_release("on-top"));
    let on_top = Spec::version("1").with(json!({
        "files": [{"path": "/etc/on-top", "content": "here"}],
        "dependsOn": [{"name": fleet.name, "version": ">=2"}],
    }));
    fleet.roll_out(&Spec::version("1")).await?;
    dependent.apply(fleet.for_own_nodes(&on_top)).await?;
    dependent.holds_for(HoldReason::Dependency).await?;
    assert_eq!(node.read("/etc/on-top"), None);

    fleet.apply(&Spec::version("2").with(json!({"dependsOn": [{"name": dependent.name}]}))).await?;
    fleet.reaches(Phase::Invalid).await?;
    assert!(fleet.describe()?.contains("cycle: depends -> depends-on-top -> depends"));

    fleet.roll_out(&Spec::version("2")).await?;
    dependent.reaches(Phase::Healthy).await?;
    assert!(node.read("/etc/on-top").is_some());

    fleet.kubectl().run(["delete", "pluginrelease", &fleet.name, "--wait=false"])?;
    fleet.holds_saying(HoldReason::Dependency, &dependent.name).await?;
    assert!(fleet.history().await?.removals().is_empty());
    dependent.delete().await?;
    let is_gone = async || {
        ensure!(dependent.api.get_opt(&fleet.name).await?.is_none(), "it still exists");
        Ok(())
    };
    fleet.until("the dependency is gone too", is_gone).await?;
    assert_eq!(node.snapshot()?, Default::default());
    Ok(())
}

#[tokio::test]
async fn reset_after_gives_a_failed_revision_a_new_trial_on_one_node() -> Result<()> {
    let fleet = Fleet::shared("reset-after", 3).await?;
    fleet.roll_out(&Spec::version("1").all_at_once()).await?;
    let flaky = Spec::version("2").needs_gate();
    fleet.apply(&flaky).await?;
    fleet.reaches(Phase::RolledBack).await?;

    // Only the trial keeps this step from taking every node at once.
    let step = json!({"nodes": "100%", "bake": "1h"});
    let again = json!({"maxUnavailable": "100%", "steps": [step], "breaker": {"resetAfter": "1s"}});
    fleet.open_gates()?;
    fleet.apply(&flaky.rollout(again)).await?;
    let is_tried = |status: &PluginReleaseStatus| status.nodes.updated > 0;
    let status = fleet.status_shows("a node has the revision again", is_tried).await?;
    assert!(!status.breaker.is_open());
    fleet.holds_for(HoldReason::Baking).await?;
    assert_eq!(fleet.hosts_with("2").len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_stop_switch_holds_every_release_but_no_rollback() -> Result<()> {
    let fleet = Fleet::private_with_nodes("stop", 2).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").bake("1h")).await?;
    fleet.holds_for(HoldReason::Baking).await?;

    let (switch, key) = STOP_SWITCH;
    let reason = format!("--from-literal={key}=an incident");
    fleet.kubectl().run(["create", "configmap", switch, "--namespace", NAMESPACE, &reason])?;
    fleet.holds_saying(HoldReason::Stopped, "an incident").await?;
    let other = fleet.other_release("other");
    other.apply(Spec::version("1").with(json!({"files": [{"path": "/a", "content": ""}]}))).await?;
    other.holds_for(HoldReason::Stopped).await?;

    fleet.control(Controls::ABORT, &fleet.revision().await?).await?;
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.hosts_with("1").len(), 2);
    assert!(fleet.nodes.iter().all(|node| node.read("/a").is_none()));

    fleet.kubectl().run(["delete", "configmap", switch, "--namespace", NAMESPACE])?;
    other.reaches(Phase::Healthy).await?;
    Ok(())
}

#[tokio::test]
async fn the_startup_taint_is_lifted_from_each_node_once_its_plugins_are_healthy() -> Result<()> {
    let fleet = Fleet::shared("startup", 2).await?;
    let required = json!({"requiredAtStartup": true});
    fleet.apply(&Spec::version("1").gated().all_at_once().with(required)).await?;
    fleet.status_shows("both nodes are in flight", |status| status.nodes.in_flight == 2).await?;
    let taints = [STARTUP_TAINT, "theirs"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let taint = Patch::Merge(json!({"spec": {"taints": taints}}));
    for node in &fleet.nodes {
        fleet.api::<Node>().patch(&node.name, &PatchParams::default(), &taint).await?;
    }
    let is_tainted = async |node, keys: &[&str]| {
        let taints = fleet.api::<Node>().get(node).await?.spec.and_then(|spec| spec.taints);
        ensure!(taints.iter().flatten().map(|taint| &taint.key).eq(keys), "it has {taints:?}");
        Ok(())
    };

    fleet.node("startup-2")?.write(GATE, "")?;
    fleet.until("the taint is lifted", async || is_tainted("startup-2", &["theirs"]).await).await?;
    is_tainted("startup-1", &[STARTUP_TAINT, "theirs"]).await
}

/// A real Prometheus, which scrapes a page that the test writes.
struct Prometheus {
    url: String,
    page: Origin,
    _process: Process,
}

impl Prometheus {
    fn start(fleet: &Fleet) -> Result<Self> {
        let (page, dir) = (Origin::loopback()?, fleet.plane().dir());
        let config = json!({"scrape_configs": [{
            "job_name": "nodes",
            "scrape_interval": "250ms",
            "static_configs": [{"targets": [reqwest::Url::parse(&page.url("/"))?.authority()]}],
        }]});
        fs::write(dir.join("prometheus.json"), config.to_string())?;
        let address = free_port(Subnet::random().host(1), 9090)?;
        let process = Cmd::new(tool("prometheus")?)
            .flag("config.file", dir.join("prometheus.json"))
            .flag("storage.tsdb.path", dir.join("prometheus"))
            .flag("web.listen-address", address.to_string())
            .spawn(&log(dir, "prometheus"))?;
        Ok(Self { url: format!("http://{address}"), page, _process: process })
    }

    fn set_error_rates(&self, fleet: &Fleet, rate: impl Fn(&str) -> f64) {
        let names = fleet.nodes.iter().map(|node| &node.name);
        let samples = names.map(|node| format!("error_rate{{node={node:?}}} {}\n", rate(node)));
        self.page.publish("/metrics", samples.collect::<String>());
    }
}
