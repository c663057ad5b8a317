//! Time that cannot be trusted: an outage of the API server, a gap in a watch, a machine's own clock.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use kube::api::PostParams;
use refit_api::{
    HoldReason, Liveness, Phase, PluginReleaseStatus, Reason, Span, SyncTask, TaskPhase,
};
use refit_testbed::kubectl::Kubectl;
use refit_testbed::local::{Fleet, Launch, PATIENCE, Spec};
use refit_testbed::proxy::{Proxy, Verdict};
use refit_testbed::release::Release;
use serde_json::json;
use tokio::time::sleep;

/// Waits for a bake that began after `moment`, and gives its start as the status tells it.
async fn bake_begun_after(
    release: &Release<'_, Kubectl>,
    bake: SignedDuration,
    moment: Timestamp,
) -> Result<Timestamp> {
    let start = |status: &PluginReleaseStatus| {
        let hold = status.hold.as_ref().filter(|hold| hold.reason == HoldReason::Baking)?;
        Some(hold.until? - bake)
    };
    let what = format!("a bake begins after {moment}");
    let status = release.shows(&what, |status| start(status) > Some(moment)).await?;
    start(&status).context("it bakes")
}

/// When each node claimed a version, earliest first.
async fn claims(fleet: &Fleet, version: &str) -> Result<Vec<Timestamp>> {
    let history = fleet.history().await?;
    let mut claims: Vec<_> =
        history.installs(version).iter().filter_map(|task| task.claimed_at()).collect();
    claims.sort();
    Ok(claims)
}

#[tokio::test]
async fn an_api_outage_rolls_nothing_back_and_is_not_counted_as_baking() -> Result<()> {
    let bake = SignedDuration::from_secs(8);
    let mut fleet = Fleet::private_with_nodes("outage", 3).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").bake(&format!("{bake:#}"))).await?;
    let kubectl = fleet.kubectl();
    let release = Release::new(&fleet.name, fleet.client.clone(), &kubectl, PATIENCE);
    let began = bake_begun_after(&release, bake, Timestamp::MIN).await?;

    // The outage lasts longer than the rest of the bake.
    fleet.plane_mut()?.stop_api_server();
    sleep(bake.unsigned_abs()).await;
    assert_eq!(fleet.hosts_with("2").len(), 1);

    // The API server serves the operator before it calls itself ready.
    let ((), began_again) = tokio::try_join!(
        fleet.plane_mut()?.start_api_server(),
        bake_begun_after(&release, bake, began + bake),
    )?;
    let status = fleet.reaches(Phase::Healthy).await?;
    assert_eq!(status.failures, []);
    assert_eq!(fleet.hosts_with("2").len(), 3);
    assert_eq!(fleet.history().await?.tasks().len(), 6, "each node has one task for each version");
    let second = claims(&fleet, "2").await?[1];
    assert!(second >= began_again + bake, "it baked from {began_again} to {second}");
    Ok(())
}

#[tokio::test]
async fn a_watch_that_has_expired_gives_way_to_a_new_list() -> Result<()> {
    let mut fleet = Fleet::private("expired").await?;
    let proxy = Proxy::start(fleet.plane())?;
    // Each watch first asks for a version that the real server has forgotten.
    let mut seen = HashSet::new();
    proxy.set_rule(move |call| {
        let selector = call.query.iter().find(|(name, _)| name == "fieldSelector").cloned();
        let is_ours = call.is_watch() && call.path.contains("refit.dev");
        if is_ours && seen.insert((call.path.clone(), selector)) {
            call.query.retain(|(name, _)| name != "resourceVersion");
            call.query.push(("resourceVersion".into(), "1".into()));
        }
        Verdict::Forward
    });
    let launch = Launch::default().via(proxy.url());
    fleet.add_operator(&launch).await?;
    fleet.add_nodes(1, &launch).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    for server in [&fleet.operators[0], &fleet.nodes[0].sidecar] {
        let log = fs::read_to_string(server.process.log())?;
        assert!(log.contains("too old resource version"), "{log}");
    }
    assert_eq!(fleet.history().await?.tasks().len(), 1);
    Ok(())
}

/// A process cannot be given a clock of its own, so the proxy moves the API server's instead. That
/// leaves every machine two hours off.
#[tokio::test]
async fn machines_whose_clocks_are_two_hours_off_bake_and_expire_by_the_api_servers() -> Result<()>
{
    let mut fleet = Fleet::private("clocks").await?;
    let proxy = Proxy::start(fleet.plane())?;
    let launch = Launch::default().via(proxy.url());
    let bake = SignedDuration::from_secs(2);
    // The Date header has whole seconds only, and a slow answer makes it older still.
    let precision = SignedDuration::from_mins(1);

    for (version, hours) in [("1", -2), ("2", 2)] {
        let shift = SignedDuration::from_hours(hours);
        proxy.shift_clock(shift);
        if let Some(operator) = fleet.operators.first_mut() {
            operator.process.restart()?;
            fleet.nodes.iter_mut().try_for_each(|node| node.sidecar.process.restart())?;
        } else {
            fleet.add_operator(&launch).await?;
            fleet.add_nodes(2, &launch).await?;
        }

        let start = Timestamp::now() + shift;
        let status = fleet.roll_out(&Spec::version(version).bake(&format!("{bake:#}"))).await?;
        let converged = fleet.status_shows("both have it", |it| it.nodes.updated == 2).await?;
        let end = Timestamp::now() + shift;
        assert!(end >= start + bake, "{hours} h: the bake was cut short");
        assert_eq!(converged.failures, []);
        for node in &fleet.nodes {
            fleet.node_becomes(&node.name, Liveness::Online).await?;
        }

        let mut times = claims(&fleet, version).await?;
        assert_eq!(times.len(), 2);
        times.extend(status.ledger.map(|ledger| ledger.attempt_started_at));
        let on_its_clock = start - precision..end + precision;
        assert!(times.iter().all(|time| on_its_clock.contains(time)), "{start}: {times:?}");

        only_an_old_task_expires(&fleet, version, end).await?;
    }
    Ok(())
}

/// Gives a node that has no sidecar a new task and an old one, each with a TTL of an hour. By a
/// clock that is two hours off, both would expire or neither.
async fn only_an_old_task_expires(fleet: &Fleet, name: &str, now: Timestamp) -> Result<()> {
    fleet.kubectl().apply("apiVersion: v1\nkind: Node\nmetadata: {name: absent}")?;
    let created = async |minutes_ago| {
        let mut task = fleet.verify_task(&format!("{name}-{minutes_ago}"), "absent");
        task.spec.ttl = Span::seconds(3600);
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let mut object = json!(fleet.api().create(&dry_run, &task).await?);
        let at = now - SignedDuration::from_mins(minutes_ago);
        object["metadata"]["creationTimestamp"] = json!(format!("{at:.0}"));
        fleet.plane().put_in_etcd("synctasks", &object).map(|()| task)
    };
    let new = fleet.task_reaches(&created(0).await?, TaskPhase::Queued).await?;
    let old = fleet.task_reaches(&created(61).await?, TaskPhase::Failed).await?;
    assert_eq!(old.reason(), Some(Reason::Expired));
    assert_eq!(fleet.api::<SyncTask>().get(&new.id()).await?.phase(), TaskPhase::Queued);
    Ok(())
}
