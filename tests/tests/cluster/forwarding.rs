//! What the operator does with reports that a node's peers forward for it.

use std::fs;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use refit_api::{BreakerReason, HoldReason, Phase, Reason, SyncTask, TaskPhase};
use refit_testbed::local::{Fleet, GATE, Launch, Spec};
use refit_testbed::proxy::{Proxy, Verdict};
use serde_json::{Value, json};

const REFUSE: Verdict = Verdict::Refuse(StatusCode::SERVICE_UNAVAILABLE);

#[tokio::test]
async fn forwarded_bad_news_opens_the_breaker_and_good_news_frees_no_slot() -> Result<()> {
    let mut fleet = Fleet::private("carried").await?;
    fleet.add_operator(&Launch::default()).await?;
    let mut proxies = Vec::new();
    for _ in 0..2 {
        let proxy = Proxy::start(fleet.plane())?;
        fleet.add_nodes(1, &Launch::without_inventory().via(proxy.url())).await?;
        proxies.push(proxy);
    }
    fleet.roll_out(&Spec::version("1")).await?;

    a_success_waits_for_its_node(&mut fleet, &proxies).await?;
    a_failure_opens_the_breaker(&fleet, &proxies).await?;
    a_loss_of_health_opens_the_breaker(&fleet, &proxies).await
}

async fn a_success_waits_for_its_node(fleet: &mut Fleet, proxies: &[Proxy]) -> Result<()> {
    cut_off_after_a_claim(proxies);
    fleet.apply(&Spec::version("2")).await?;
    let task = forwarded_task(fleet, "2", TaskPhase::Succeeded).await?;
    fleet.status_shows("its slot is still taken", |it| it.nodes.in_flight == 1).await?;
    assert_eq!(fleet.history().await?.installs("2").len(), 1);

    fleet.node_mut(&task.spec.node_name)?.sidecar.process.restart()?;
    mend(fleet, proxies, Phase::Healthy).await?;
    assert_eq!(fleet.history().await?.most_in_flight(), 1);
    assert_recorded_once(fleet, "2").await
}

async fn a_failure_opens_the_breaker(fleet: &Fleet, proxies: &[Proxy]) -> Result<()> {
    cut_off_after_a_claim(proxies);
    fleet.apply(&Spec::version("3").broken()).await?;
    forwarded_task(fleet, "3", TaskPhase::Failed).await?;
    breaker_opens_for(fleet, Reason::Unhealthy).await?;
    mend(fleet, proxies, Phase::RolledBack).await?;
    assert_recorded_once(fleet, "3").await
}

async fn a_loss_of_health_opens_the_breaker(fleet: &Fleet, proxies: &[Proxy]) -> Result<()> {
    fleet.open_gates()?;
    fleet.apply(&Spec::version("4").gated().bake("1h")).await?;
    fleet.holds_for(HoldReason::Baking).await?;
    for (node, proxy) in fleet.nodes.iter().zip(proxies) {
        if fleet.hosts_with("4") == [&node.name] {
            proxy.set_rule(|_| REFUSE);
            fs::remove_file(node.path(GATE))?;
        }
    }
    breaker_opens_for(fleet, Reason::HealthLost).await?;
    mend(fleet, proxies, Phase::RolledBack).await
}

/// The next node to claim a task is refused from then on.
fn cut_off_after_a_claim(proxies: &[Proxy]) {
    for proxy in proxies {
        let mut has_claimed = false;
        proxy.set_rule(move |call| {
            let verdict = if has_claimed { REFUSE } else { Verdict::Forward };
            has_claimed |= call.is_write() && call.path.contains("synctasks");
            verdict
        });
    }
}

async fn mend(fleet: &Fleet, proxies: &[Proxy], phase: Phase) -> Result<()> {
    proxies.iter().for_each(|proxy| proxy.set_rule(|_| Verdict::Forward));
    fleet.reaches(phase).await?;
    let is_over = async || {
        for node in &fleet.nodes {
            let forwarded = fleet.node_status(&node.name).await?.forwarded;
            ensure!(forwarded.is_empty(), "{} has {forwarded:?}", node.name);
        }
        Ok(())
    };
    fleet.until("nothing is carried", is_over).await
}

/// Waits until the canary's result is audited, and gives its task, which must still be open.
async fn forwarded_task(fleet: &Fleet, version: &str, result: TaskPhase) -> Result<SyncTask> {
    let is_claimed = async || {
        ensure!(!fleet.history().await?.touched_by(version).is_empty(), "none has");
        Ok(())
    };
    fleet.until("a canary claims its task", is_claimed).await?;
    let task = fleet.history().await?.installs(version)[0].clone();
    let carrier = fleet.nodes.iter().find(|node| *node.name != *task.spec.node_name);
    let carrier = carrier.map(|node| &node.name);
    let record =
        json!({"task": task.id(), "result": result, "receipt": "Verified", "forwardedBy": carrier});
    fleet.audited(record).await?;
    assert_eq!(fleet.history().await?.installs(version)[0].phase(), TaskPhase::Running);
    Ok(task)
}

async fn breaker_opens_for(fleet: &Fleet, reason: Reason) -> Result<()> {
    let status = fleet.status_shows("the breaker is open", |it| it.breaker.is_open()).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::CanaryFailed));
    assert_eq!(status.failures[0].reason, reason);
    Ok(())
}

/// The canary's stored result has the time of the one record, which came through its peer.
async fn assert_recorded_once(fleet: &Fleet, version: &str) -> Result<()> {
    let history = fleet.history().await?;
    let task = history.installs(version)[0];
    let records = fleet.audit_records()?.into_iter().filter(|it| it["task"] == *task.id());
    let times: Vec<Value> = records.map(|mut record| record["time"].take()).collect();
    assert_eq!(times, [json!(task.status)["finishedAt"].take()]);
    Ok(())
}
