//! The operator and the sidecar die at the worst moments, and start again in a bad world.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use refit_api::{NodeCapability, OPERATOR_SECRET, Phase, TaskPhase};
use refit_testbed::local::{Fleet, Launch, Spec};
use refit_testbed::process::Process;
use refit_testbed::proxy::{Call, Proxy, Verdict};

/// Lets each new write through and loses its answer, so that the writer can be killed just after
/// it. A write to a path that was already written since the last write to a task is answered: a
/// process repeats some writes at each start, and would otherwise never get further.
fn lose_each_new_write() -> impl FnMut(&mut Call) -> Verdict {
    let mut since_last_task = HashSet::new();
    move |call| {
        let ours = call.path.contains("refit.dev") || call.path.contains("controllerrevisions");
        if !call.is_write() || !ours {
            return Verdict::Forward;
        }
        if call.path.contains("synctasks") {
            since_last_task.clear();
        }
        if since_last_task.insert(call.path.clone()) {
            Verdict::LoseAnswer
        } else {
            Verdict::Forward
        }
    }
}

/// Rolls out to two nodes, killing and restarting `victim` after each write that it makes through
/// the proxy. Returns the writes after which it was killed.
async fn roll_out_between_deaths(
    fleet: &mut Fleet,
    proxy: &Proxy,
    victim: fn(&mut Fleet) -> &mut Process,
) -> Result<Vec<Call>> {
    proxy.set_rule(lose_each_new_write());
    fleet.apply(&Spec::version("1")).await?;
    let mut deaths = 0;
    loop {
        let next = async || {
            let lost = proxy.lost_answers().len();
            ensure!(
                lost > deaths || fleet.status().await?.phase == Some(Phase::Healthy),
                "neither"
            );
            Ok(lost)
        };
        let lost = fleet.until("it writes again, or the release is Healthy", next).await?;
        if lost == deaths {
            break;
        }
        deaths = lost;
        victim(fleet).restart()?;
    }

    let history = fleet.history().await?;
    let phases: Vec<TaskPhase> = history.tasks().iter().map(|task| task.phase()).collect();
    assert_eq!(phases, [TaskPhase::Succeeded; 2], "each node completes one task");
    assert_eq!(history.most_in_flight(), 1);
    assert_eq!(fleet.status().await?.nodes.in_flight, 0);
    assert_eq!(fleet.hosts_with("1").len(), 2);
    Ok(proxy.lost_answers())
}

fn count(writes: &[Call], resource: &str) -> usize {
    writes.iter().filter(|write| write.path.contains(resource)).count()
}

#[tokio::test]
async fn an_operator_killed_after_each_write_leaks_no_slot_and_repeats_no_task() -> Result<()> {
    let mut fleet = Fleet::private("dying-operator").await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_operator(&Launch::default().via(proxy.url())).await?;
    fleet.add_nodes(2, &Launch::without_inventory()).await?;

    let fatal =
        roll_out_between_deaths(&mut fleet, &proxy, |fleet| &mut fleet.operators[0].process)
            .await?;
    assert!(count(&fatal, "synctasks") >= 2 && count(&fatal, "nodecapabilities") >= 2, "{fatal:?}");
    Ok(())
}

#[tokio::test]
async fn a_sidecar_killed_after_each_write_completes_its_task_once() -> Result<()> {
    let mut fleet = Fleet::shared("dying-sidecar", 1).await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_nodes(1, &Launch::without_inventory().via(proxy.url())).await?;

    let fatal =
        roll_out_between_deaths(&mut fleet, &proxy, |fleet| &mut fleet.nodes[1].sidecar.process)
            .await?;
    assert!(count(&fatal, "synctasks") >= 2, "the claim and the receipt: {fatal:?}");
    Ok(())
}

#[tokio::test]
async fn an_operator_that_sees_half_of_a_list_changes_nothing() -> Result<()> {
    let mut fleet = Fleet::private("half-list").await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_operator(&Launch::default().via(proxy.url())).await?;
    fleet.add_nodes(3, &Launch::default()).await?;
    fleet.roll_out(&Spec::version("1")).await?;

    let inboxes = |fleet: &Fleet| -> Result<Vec<_>> {
        let records = fleet.kubectl().list::<NodeCapability>()?;
        Ok(records.into_iter().flat_map(|it| it.spec.inbox).map(|it| it.task).collect())
    };
    let before = inboxes(&fleet)?;

    for kind in ["/nodes", "/nodecapabilities", "/synctasks"] {
        fleet.operators[0].process.kill();
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        proxy.set_rule(refuse_second_pages(kind, calls.clone()));
        fleet.operators[0].process.restart()?;
        let retried = async || {
            let refusals = calls.lock().iter().filter(|it| is_second_page(it, kind)).count();
            ensure!(refusals >= 2, "it has not");
            Ok(())
        };
        fleet.until(&format!("the operator has failed twice to list {kind}"), retried).await?;

        // A write before the first list is the killed process's, which the proxy read late.
        let calls = calls.lock();
        let since_listing = calls.iter().skip_while(|call| !call.has("limit"));
        let mut writes: Vec<_> = since_listing.filter(|call| call.is_write()).collect();
        // The Lease and the epoch's Secret belong to the election, which needs no list.
        writes.retain(|it| !it.path.contains("/leases") && !it.path.ends_with(OPERATOR_SECRET));
        // Only finished tasks are listed in pages. A leader starts without them, and writes its
        // bulletin to the nodes.
        let is_update = |it: &Call| it.method == Method::PATCH && it.path.contains("/nodecap");
        writes.retain(|it| kind != "/synctasks" || !is_update(it));
        assert!(writes.is_empty(), "{kind}: {writes:?}");
        assert_eq!(inboxes(&fleet)?, before);
    }

    proxy.set_rule(|_| Verdict::Forward);
    fleet.roll_out(&Spec::version("2")).await?;
    assert!(fleet.history().await?.removals().is_empty());
    assert_eq!(fleet.hosts_with("2").len(), 3);
    Ok(())
}

fn is_second_page(call: &Call, kind: &str) -> bool {
    call.path.ends_with(kind) && call.has("continue")
}

/// Has the real server answer lists of a kind one object to a page, and refuses the second page.
fn refuse_second_pages(
    kind: &'static str,
    calls: Arc<Mutex<Vec<Call>>>,
) -> impl FnMut(&mut Call) -> Verdict {
    move |call| {
        calls.lock().push(call.clone());
        if is_second_page(call, kind) {
            return Verdict::Refuse(StatusCode::INTERNAL_SERVER_ERROR);
        }
        if !call.is_write() && !call.is_watch() && call.path.ends_with(kind) {
            call.query.retain(|(name, _)| name != "limit");
            call.query.push(("limit".into(), "1".into()));
        }
        Verdict::Forward
    }
}
