//! The audit trail: one record for everything, in the log and at a webhook.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use refit_api::{Controls, HoldReason, Phase, SyncTask};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{AuditWebhook, Fleet, Launch, Spec, VERSION_FILE};
use serde_json::{Value, json};

/// One field of each record of a kind, in order of its value.
fn values(records: &[Value], kind: &str, field: &str) -> Vec<String> {
    let of_kind = records.iter().filter(|record| record["kind"] == kind);
    let mut values: Vec<_> =
        of_kind.filter_map(|it| it[field].as_str()).map(String::from).collect();
    values.sort();
    values
}

fn ids(records: &[Value]) -> BTreeSet<String> {
    records.iter().map(|record| record["id"].to_string()).collect()
}

async fn task_names(fleet: &Fleet) -> Result<Vec<String>> {
    let history = fleet.history().await?;
    let names: BTreeSet<_> = history.tasks().iter().map(|task| task.id().to_string()).collect();
    Ok(names.into_iter().collect())
}

#[tokio::test]
async fn each_task_decision_and_unsupported_node_has_one_record() -> Result<()> {
    let fleet = Fleet::shared("audited", 2).await?;
    fleet.apply(&Spec::version("0").with(json!({"requires": {"kernel": ">=99"}}))).await?;
    fleet.status_shows("both nodes are unsupported", |it| it.nodes.unsupported == 2).await?;

    let steps = json!({"steps": [{"nodes": 1, "bake": "0s", "approval": "Manual"}]});
    fleet.apply(&Spec::version("1").rollout(steps)).await?;
    fleet.holds_for(HoldReason::Approval).await?;
    let first = fleet.revision().await?;
    fleet.control(Controls::PROMOTE, &first).await?;
    fleet.reaches(Phase::Healthy).await?;
    fleet.apply(&Spec::version("2").broken()).await?;
    fleet.reaches(Phase::RolledBack).await?;
    let second = fleet.revision().await?;
    let third = fleet.roll_out(&Spec::version("3")).await?.revision.context("it has none")?;

    let tasks = task_names(&fleet).await?;
    let audited = async || {
        let mut records = fleet.audit_records()?;
        records.retain(|record| record["plugin"] == "audited");
        ensure!(values(&records, "Task", "task") == tasks, "{tasks:?} are not {records:#?}");
        Ok(records)
    };
    let records = fleet.until("each task has one record", audited).await?;
    assert_eq!(ids(&records).len(), records.len());
    assert_eq!(values(&records, "Unsupported", "node"), ["audited-1", "audited-2"]);
    assert_eq!(values(&records, "Approved", "revision"), [&*first]);
    assert_eq!(values(&records, "BreakerOpened", "revision"), [&*second]);
    assert_eq!(values(&records, "BreakerClosed", "plugin"), ["audited"]);

    let outcome = |revision: &str| {
        let task = records.iter().find(|it| it["kind"] == "Task" && it["revision"] == revision)?;
        Some(json!([task["result"], task["before"], task["after"], task["receipt"]]))
    };
    assert_eq!(outcome(&first), Some(json!(["Succeeded", null, first, "Verified"])));
    assert_eq!(outcome(&second), Some(json!(["Failed", first, first, "Verified"])));
    assert_eq!(outcome(&third), Some(json!(["Succeeded", first, third, "Verified"])));
    let applier =
        fleet.status().await?.history[0].applied_by.clone().context("nobody applied it")?;
    for record in records.iter().filter(|it| it["revision"] == *first) {
        assert_eq!((&record["version"], &record["appliedBy"]), (&json!("1"), &json!(applier)));
    }
    assert!(records.iter().any(|record| record["diff"].to_string().contains(VERSION_FILE)));
    let keys = values(&fleet.audit_records()?, "NodeKey", "node");
    assert_eq!(keys.iter().filter(|node| node.starts_with("audited-")).count(), 2);
    Ok(())
}

#[tokio::test]
async fn the_webhook_gets_everything_across_its_outage_and_an_operator_crash() -> Result<()> {
    let webhook = AuditWebhook::start()?;
    let mut fleet = Fleet::private("webhook").await?;
    let flags = ["--grace=2s", &format!("--audit-webhook={}", webhook.url())];
    fleet
        .add_operator(&Launch::flags(&flags).env("REFIT_AUDIT_TOKEN", AuditWebhook::TOKEN))
        .await?;
    fleet.add_nodes(1, &Launch::without_inventory()).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let is_posted = async || {
        ensure!(!values(&webhook.records(), "Task", "id").is_empty(), "no task was");
        Ok(())
    };
    fleet.until("the first task has been posted", is_posted).await?;

    // Rollouts go on, and a task that has a successor is kept only for the webhook's sake.
    webhook.set_down(true);
    fleet.roll_out(&Spec::version("2")).await?;
    fleet.roll_out(&Spec::version("3")).await?;
    let waiting = fleet.history().await?.installs("2")[0].id();
    let maps = Api::<ConfigMap>::namespaced(fleet.client.clone(), NAMESPACE);
    fleet.until("the cursor is stored", async || Ok(maps.get("refit-audit").await?)).await?;
    let operator = fleet.operator()?;
    let shows_outage = async || {
        ensure!(operator.metric("refit_audit_backlog", &[]).await? == 2.0, "not in the backlog");
        ensure!(operator.metric("refit_audit_webhook_failures_total", &[]).await? > 0.0, "not yet");
        Ok(())
    };
    fleet.until("the metrics show the outage", shows_outage).await?;
    fleet.api::<SyncTask>().get(&waiting).await?;

    fleet.operators[0].process.kill();
    webhook.set_down(false);
    fleet.operators[0].process.restart()?;
    let tasks = task_names(&fleet).await?;
    let caught_up = async || {
        let received = webhook.records();
        ensure!(ids(&received) == ids(&fleet.audit_records()?), "it has only {received:#?}");
        ensure!(fleet.api::<SyncTask>().get_opt(&waiting).await?.is_none(), "{waiting} is kept");
        Ok(received)
    };
    let received = fleet.until("the webhook has every record", caught_up).await?;
    let posted = values(&received, "Task", "task");
    assert_eq!(BTreeSet::from_iter(posted), BTreeSet::from_iter(tasks));
    assert_eq!(values(&received, "OperatorKey", "key").len(), 1, "the cursor spares a repeat");
    Ok(())
}
