//! The metrics, the alerts and the dashboard, as Prometheus and its tools judge them.

use std::fs;

use anyhow::Result;
use refit_api::Phase;
use refit_testbed::kubelet::require;
use refit_testbed::local::{Fleet, Launch, Spec};
use refit_testbed::paths::{chart, repo};
use refit_testbed::process::Cmd;
use serde_json::Value;

use crate::prometheus::Prometheus;

const ALERT_TESTS: &str = "tests/tests/e2e/alerts.yaml";
/// What Grafana would put in place of the dashboard's variables.
const VARIABLES: [(&str, &str); 3] =
    [("$release", ".*"), ("$__rate_interval", "5m"), ("$__range", "3h")];

#[test]
fn every_alert_fires_in_a_unit_test_and_has_a_runbook_entry() -> Result<()> {
    let rules = chart().join("files/alerts.yaml");
    promtool()?.args(["check", "rules", "--lint-fatal"]).arg(rules).run()?;
    promtool()?.args(["test", "rules"]).arg(repo().join(ALERT_TESTS)).run()?;

    let tests: Value = serde_saphyr::from_slice(&fs::read(repo().join(ALERT_TESTS))?)?;
    let checks: Vec<_> = each(&tests, "tests").flat_map(|it| each(it, "alert_rule_test")).collect();
    let runbook = fs::read_to_string(repo().join("docs/operations.md"))?;
    for alert in alerts()? {
        let name = text(&alert, "alert");
        for fires in [true, false] {
            let is_it = |check: &&Value| {
                check["alertname"] == name && each(check, "exp_alerts").next().is_some() == fires
            };
            assert!(checks.iter().any(is_it), "no test of {name} has fires={fires}");
        }
        assert!(runbook.contains(&format!("\n### {name}\n")), "the runbook lacks {name}");
    }
    Ok(())
}

#[tokio::test]
async fn after_a_rollout_the_metrics_are_well_formed_and_feed_every_panel_and_alert() -> Result<()>
{
    let mut fleet = Fleet::private("monitored").await?;
    fleet.add_operator(&Launch::default()).await?;
    fleet.add_nodes(2, &Launch::flags(&["--heartbeat-interval=1s"])).await?;
    let sidecars = fleet.nodes.iter().map(|node| ("sidecar", &node.sidecar));
    let servers: Vec<_> = sidecars.chain([("operator", fleet.operator()?)]).collect();
    let targets = servers.iter().map(|(job, server)| (*job, server.http));
    let prometheus = Prometheus::scraping(&fleet, fleet.plane().dir(), targets)?;

    fleet.roll_out(&Spec::version("1")).await?;
    prometheus.shows(r#"refit_tasks_total{operation="Install"}"#, 2).await?;
    prometheus.shows("absent(ALERTS{alertname='RefitBreakerOpen'})", 1).await?;
    fleet.apply(&Spec::version("2").broken()).await?;
    fleet.reaches(Phase::RolledBack).await?;
    prometheus.shows("ALERTS{alertname='RefitBreakerOpen', release='monitored'}", 1).await?;

    for (_, server) in &servers {
        promtool()?.args(["check", "metrics"]).stdin(server.page("/metrics").await?).run()?;
    }
    for query in dashboard_queries()? {
        prometheus.has_data_for(&query).await?;
    }
    // The alerts' unit tests make up their series, so they would not notice a renamed metric.
    for alert in alerts()? {
        let words = text(&alert, "expr").split(|c: char| !c.is_alphanumeric() && c != '_');
        for metric in words.filter(|word| word.starts_with("refit_")) {
            prometheus.has_data_for(metric).await?;
        }
    }
    Ok(())
}

fn promtool() -> Result<Cmd> {
    Ok(Cmd::new(require("/usr/bin/promtool", "prometheus")?))
}

fn alerts() -> Result<Vec<Value>> {
    let file: Value = serde_saphyr::from_slice(&fs::read(chart().join("files/alerts.yaml"))?)?;
    let alerts: Vec<_> = each(&file, "groups").flat_map(|it| each(it, "rules")).cloned().collect();
    assert!(!alerts.is_empty());
    Ok(alerts)
}

fn dashboard_queries() -> Result<Vec<String>> {
    let file: Value = serde_json::from_slice(&fs::read(chart().join("files/dashboard.json"))?)?;
    let targets = each(&file, "panels").flat_map(|panel| each(panel, "targets"));
    let expand = |query: String, (name, value)| query.replace(name, value);
    let queries: Vec<_> =
        targets.map(|it| VARIABLES.into_iter().fold(text(it, "expr").into(), expand)).collect();
    assert!(!queries.is_empty());
    Ok(queries)
}

fn each<'a>(object: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[field].as_array().into_iter().flatten()
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_else(|| panic!("no {field} in {object}"))
}
