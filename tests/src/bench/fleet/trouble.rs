//! What goes wrong in mid-rollout: the API server restarts, the operator does, or the version is bad.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::Api;
use kube::api::ListParams;
use refit_api::{BreakerReason, BreakerSpec, NodeCapability};
use serde_json::json;
use tokio::time::sleep;

use super::memory_host::Tally;
use super::rig::Rig;
use crate::bench::figure::Figure;
use crate::bench::report::Report;
use crate::bench::usage::{cpu_seconds, mebibytes};

/// Adds plugins, and restarts the API server once a tenth of the nodes have had a task.
pub(super) async fn api_server_restart(
    rig: &mut Rig,
    plugins: usize,
    report: &mut Report,
) -> Result<()> {
    let before = incarnations(rig).await?;
    rig.add_plugins(plugins).await?;
    rig.hosts_show("the rollout is under way", |it| it.installs.len() > rig.nodes() / 10).await?;
    let start = Instant::now();
    rig.cluster.plane.stop_api_server();
    rig.cluster.plane.start_api_server().await?;
    report.add(Figure::alone("seconds until the API server is back", seconds(start)))?;

    let mut offline = 0;
    rig.until("the sidecars watch again", async || {
        // The operator does not export this metric while it lists the nodes again.
        offline = offline.max(rig.nodes_that_are("Offline").await.unwrap_or(0));
        rig.are_watching(rig.nodes()).await
    })
    .await?;
    report
        .add(Figure::alone("seconds until every watch is back", seconds(start)).at_most(120.0))?;

    let mut opened = 0;
    for plugin in 1..=rig.plugins {
        opened += u32::from(rig.verdict(plugin).await?.breaker.is_open());
    }
    let offline = offline.max((incarnations(rig).await? - before).try_into()?);
    report.add(Figure::alone("nodes taken for Offline", offline as f64).at_most(0.0))?;
    report.add(Figure::alone("breakers opened", opened.into()).at_most(0.0))
}

/// The sum of all incarnations. A sidecar raises its own each time that it refutes a suspicion, so
/// even a brief one shows here.
pub(super) async fn incarnations(rig: &Rig) -> Result<u64> {
    let records = Api::<NodeCapability>::all(rig.admin.clone());
    let records = records.list(&ListParams::default()).await?;
    Ok(records.iter().flat_map(|record| &record.status).map(|status| status.incarnation).sum())
}

/// Starts the stopped operator on a new version, which fails everywhere but on the first tenth of
/// the nodes. By then the rollout is at full speed.
pub(super) async fn operator_restart_and_bad_version(
    rig: &mut Rig,
    report: &mut Report,
) -> Result<()> {
    let successes = rig.nodes() / 10;
    rig.swarm.tally.send_replace(Tally { successes: Some(successes), ..Tally::default() });
    // With no rollback, each install that the hosts count is one of the bad version.
    // Only a run of failures opens the breaker, so it is known which one trips it.
    let halt = json!({"onFailure": "Halt", "breaker": {"failureRate": "100%"}});
    rig.next_version();
    rig.release(1).apply(rig.spec(1).rollout(halt)).await?;

    let start = Instant::now();
    rig.operator.process.restart()?;
    rig.hosts_show("a node has a dispatch", |it| it.first_dispatch.is_some()).await?;
    let figure = Figure::alone("seconds from operator start to first dispatch", seconds(start));
    report.add(figure.at_most(10.0))?;
    let first_epoch = epoch(rig).await?;

    let breaker = rig.verdict(1).await?.breaker;
    ensure!(breaker.reason == Some(BreakerReason::ConsecutiveFailures), "{breaker:?}");
    rig.settle().await?;
    let installs = rig.swarm.tally.borrow().installs.clone();
    let tripping = successes + BreakerSpec::default().consecutive_failures as usize;
    let late = installs.get(tripping - 1..).unwrap_or_default();
    let (trip, last) = late.first().zip(late.last()).context("too few nodes have failed")?;
    report
        .add(Figure::alone("nodes claimed after the tripping failure", (late.len() - 1) as f64))?;
    report
        .add(Figure::alone("seconds from it to the last claim", (*last - *trip).as_secs_f64()))?;
    let peak = peak(rig, first_epoch).await?;
    let stop = rig.operator.metric("refit_breaker_stop_seconds", &[]).await?;
    let figure = Figure::alone("ms from its receipt to the last dispatch", stop * 1e3);
    report.add(figure.at_most(100.0))?;
    report.add(Figure::alone("operator's peak MiB since its start", peak).at_most(200.0))
}

async fn epoch(rig: &Rig) -> Result<f64> {
    rig.operator.metric("refit_leader_epoch", &[]).await
}

/// The operator's peak memory, once it has read the earlier tasks. It has done so by the time that
/// it audits a new task. Reading them is a long run of plans, through which it must keep its Lease.
async fn peak(rig: &Rig, first_epoch: f64) -> Result<f64> {
    let pid = rig.operator.process.pid();
    let at_rest = rig.until("the operator is at rest", async || {
        if epoch(rig).await? > first_epoch {
            return Ok(None);
        }
        let audited = rig.operator.metric("refit_audit_records_total", &[("kind", "Task")]).await?;
        let before = cpu_seconds(pid)?;
        sleep(Duration::from_secs(2)).await;
        ensure!(audited > 0.0 && cpu_seconds(pid)? - before < 0.015, "it is at work");
        mebibytes(pid, "VmHWM").map(Some)
    });
    at_rest.await?.context("the operator lost its Lease while it read the earlier tasks")
}

fn seconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64()
}
