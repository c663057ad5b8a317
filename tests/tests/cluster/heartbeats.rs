//! Sidecars that watch each other over UDP, and what the operator makes of their reports.
//!
//! Peers are chosen across a whole cluster, so each test has one of its own.

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};
use refit_api::{
    BreakerReason, HoldReason, Liveness, NodeCapability, Phase, Suspicion, SuspicionLevel,
    TaskPhase,
};
use refit_protocol::Id;
use refit_testbed::audit::{Mark, Write};
use refit_testbed::inventory::inventories_are_settled;
use refit_testbed::local::{Fleet, Launch, Node, Spec};
use refit_testbed::process::Signal;
use refit_testbed::proxy::{Call, Proxy, Verdict};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

const SUSPECTED_AFTER: Duration = Duration::from_secs(12);
const EVICTED_AFTER: Duration = Duration::from_secs(32);
/// How late a busy machine may be to show a verdict.
const SLACK: Duration = Duration::from_secs(10);
const QUICK: [&str; 3] =
    ["--heartbeat-interval=1s", "--heartbeat-timeout=5s", "--suspicion-window=5s"];
/// No timer fires during a test, so whatever happens did not wait for one.
const NO_TIMERS: [&str; 2] = ["--heartbeat-interval=30m", "--heartbeat-timeout=1h"];

/// `/health`. Parsing it checks the names and types that users rely on.
#[derive(Debug, Deserialize)]
struct Health {
    local: Member,
    peers: Vec<Member>,
    metrics: Totals,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    node_id: String,
    alive: bool,
    reachable: bool,
    last_seen: Option<Timestamp>,
    roles: Vec<String>,
    digest: Option<Digest>,
    address: Option<SocketAddr>,
    suspicion: Option<SuspicionLevel>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Digest {
    epoch: u32,
    leader_id: String,
    map_version: u32,
    node_count: usize,
    generations_hash: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    active_peers: usize,
    total_messages_sent: u32,
    avg_latency_ms: f64,
}

async fn health(node: &Node) -> Result<Health> {
    Ok(serde_json::from_str(&node.sidecar.page("/health").await?)?)
}

async fn peer(observer: &Node, name: &str) -> Result<Member> {
    let mut peers = health(observer).await?.peers.into_iter();
    peers.find(|peer| peer.node_id == name).with_context(|| format!("{name} is not its peer"))
}

/// A cluster whose nodes have all heard each other.
async fn mesh(name: &str, nodes: usize, operator: &[&str], sidecar: &Launch) -> Result<Fleet> {
    let mut fleet = Fleet::private(name).await?;
    fleet.add_operator(&Launch::flags(operator)).await?;
    // Nodes that share an address must pick their ports in turn.
    for _ in 0..nodes {
        fleet.add_nodes(1, sidecar).await?;
    }
    all_hear_each_other(&fleet).await?;
    Ok(fleet)
}

async fn all_hear_each_other(fleet: &Fleet) -> Result<()> {
    let connected = async || {
        for observer in &fleet.nodes {
            for other in fleet.nodes.iter().filter(|other| other.name != observer.name) {
                let seen = peer(observer, &other.name).await?;
                let at_home = seen.address.is_some_and(|address| address.ip() == other.ip);
                ensure!(seen.alive && seen.reachable && at_home, "{} has {seen:?}", observer.name);
            }
        }
        Ok(())
    };
    fleet.until("every node hears every other", connected).await
}

/// Waits for an observer to reach a level, and gives the time since the last heartbeat that it had.
async fn silence_at(
    fleet: &Fleet,
    observer: &Node,
    suspect: &Node,
    level: SuspicionLevel,
) -> Result<Duration> {
    let reached = async || {
        let seen = peer(observer, &suspect.name).await?;
        ensure!(seen.suspicion == Some(level) && !seen.alive, "it has {seen:?}");
        Ok(Timestamp::now().duration_since(seen.last_seen.context("it never heard it")?))
    };
    let what = format!("{} takes {} for {level:?}", observer.name, suspect.name);
    Ok(fleet.until(&what, reached).await?.try_into()?)
}

/// Watches every node's reports, and ends only with the first one that `is_fair` rejects.
async fn first_unfair_report(fleet: &Fleet, is_fair: impl Fn(&Suspicion) -> bool) -> Result<()> {
    let records = watcher(fleet.api::<NodeCapability>(), watcher::Config::default());
    let mut records = pin!(records.applied_objects());
    while let Some(NodeCapability { metadata, status, .. }) = records.try_next().await? {
        for suspicion in status.unwrap_or_default().suspicions {
            ensure!(is_fair(&suspicion), "{:?} reports {suspicion:?}", metadata.name);
        }
    }
    bail!("the watch ended")
}

#[tokio::test]
async fn by_default_a_killed_sidecar_is_evicted_after_32_seconds_and_a_paused_one_is_not()
-> Result<()> {
    let fleet = mesh("silence", 4, &[], &Launch::default()).await?;
    let [killed, paused, observer, _] = &fleet.nodes[..] else { bail!("it needs four nodes") };
    let is_fair = |report: &Suspicion| {
        *report.node == killed.name
            || *report.node == paused.name && report.level == SuspicionLevel::Suspected
    };
    let both = async {
        tokio::try_join!(kill_until_evicted(&fleet, killed, observer), pause(&fleet, paused))
    };
    tokio::select! {
        unfair = first_unfair_report(&fleet, is_fair) => unfair,
        result = both => result.map(drop),
    }
}

async fn kill_until_evicted(fleet: &Fleet, node: &Node, observer: &Node) -> Result<()> {
    node.sidecar.process.signal(Signal::KILL)?;
    for (level, due, verdict) in [
        (SuspicionLevel::Suspected, SUSPECTED_AFTER, Liveness::Suspect),
        (SuspicionLevel::Evicted, EVICTED_AFTER, Liveness::Offline),
    ] {
        let silence = silence_at(fleet, observer, node, level).await?;
        println!("{level:?} {silence:.2?} after the last heartbeat");
        assert!((due..due + SLACK).contains(&silence), "{level:?} after {silence:?}");

        let (level, sidecar) = (format!("{level:?}"), &observer.sidecar);
        let labels = [("peer", node.name.as_str()), ("level", level.as_str())];
        assert_eq!(sidecar.metric("refit_peer_suspicion", &labels).await?, 1.0);
        assert_eq!(sidecar.metric("refit_peer_alive", &labels[..1]).await?, 0.0);
        fleet.node_becomes(&node.name, verdict).await?;
    }
    Ok(())
}

/// Freezes a sidecar until it is Suspect, and then lets it answer for itself.
async fn pause(fleet: &Fleet, node: &Node) -> Result<()> {
    let doubted = fleet.node_status(&node.name).await?.incarnation;
    node.sidecar.process.signal(Signal::STOP)?;
    fleet.node_becomes(&node.name, Liveness::Suspect).await?;
    node.sidecar.process.signal(Signal::CONT)?;
    let refuted = async || {
        let status = fleet.node_status(&node.name).await?;
        ensure!(status.incarnation > doubted, "its incarnation is still {doubted}");
        Ok(())
    };
    fleet.until("the paused node refutes the suspicion", refuted).await?;
    fleet.node_becomes(&node.name, Liveness::Online).await
}

#[tokio::test]
async fn a_stopped_sidecar_has_left_and_its_record_outlives_its_node_for_a_while() -> Result<()> {
    let retention = Duration::from_secs(3);
    let flag = format!("--node-retention={retention:?}");
    let mut fleet = mesh("leaving", 2, &[&flag], &Launch::flags(&NO_TIMERS)).await?;
    let (leaver, observer) = (&fleet.nodes[0], &fleet.nodes[1]);
    let name = leaver.name.clone();

    let stopped = Instant::now();
    leaver.sidecar.process.signal(Signal::TERM)?;
    fleet.node_becomes(&name, Liveness::Left).await?;
    println!("Left {:.2?} after SIGTERM", stopped.elapsed());
    silence_at(&fleet, observer, leaver, SuspicionLevel::Left).await?;

    let deleted = Instant::now();
    fleet.delete_node(&name).await?;
    let forgotten = async || {
        ensure!(fleet.api::<NodeCapability>().get_opt(&name).await?.is_none(), "it has a record");
        Ok(deleted.elapsed())
    };
    let kept_for = fleet.until("the record is cleaned up", forgotten).await?;
    assert!(kept_for >= retention, "the record went after {kept_for:?}");
    let alone = async || {
        ensure!(health(&fleet.nodes[0]).await?.peers.is_empty(), "it has one");
        Ok(())
    };
    fleet.until("the other node has no peer", alone).await
}

#[tokio::test]
async fn a_node_that_restarts_at_a_new_address_is_accepted_at_once() -> Result<()> {
    let launch = Launch::flags(&NO_TIMERS);
    let mut fleet = mesh("moving", 3, &[], &launch).await?;
    fleet.move_node("moving-1", &launch).await?;
    all_hear_each_other(&fleet).await?;
    assert_eq!(fleet.node_status("moving-1").await?.liveness, Some(Liveness::Online));
    Ok(())
}

#[tokio::test]
async fn nodes_watch_each_other_over_ipv6() -> Result<()> {
    let launch = Launch::flags(&QUICK).at(Ipv6Addr::LOCALHOST.into());
    let mut fleet = mesh("ipv6", 2, &[], &launch).await?;
    fleet.nodes[0].sidecar.process.kill();
    fleet.node_becomes("ipv6-1", Liveness::Offline).await
}

/// Rolls out version 1, and names the node that has version 2 and waits for it to become healthy.
async fn activate_a_canary(fleet: &Fleet) -> Result<String> {
    fleet.roll_out(&Spec::version("1")).await?;
    // The budget would allow a second canary, so only the rollout's own rules keep it at one.
    fleet.apply(&Spec::version("2").gated().rollout(json!({"maxUnavailable": "100%"}))).await?;
    let activated = async || Ok(fleet.hosts_with("2").pop().context("none has")?.to_owned());
    fleet.until("a host has the new version", activated).await
}

async fn canary_goes_back(fleet: &Fleet) -> Result<()> {
    let undone = async || {
        ensure!(fleet.hosts_with("1").len() == 3, "it is not");
        Ok(())
    };
    fleet.until("the canary is back on the old version", undone).await
}

#[tokio::test]
async fn a_canary_that_freezes_halts_the_rollout_and_is_rolled_back_on_its_return() -> Result<()> {
    let fleet = mesh("frozen", 3, &[], &Launch::flags(&QUICK)).await?;
    let canary = fleet.node(&activate_a_canary(&fleet).await?)?;
    canary.sidecar.process.signal(Signal::STOP)?;

    let frozen = Instant::now();
    assert!(!fleet.holds_for(HoldReason::NodeSilent).await?.breaker.is_open());
    println!("held {:.2?} after the canary froze", frozen.elapsed());
    let status = fleet.reaches(Phase::Halted).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::NodeSilent));

    canary.sidecar.process.signal(Signal::CONT)?;
    canary_goes_back(&fleet).await?;
    fleet.node_becomes(&canary.name, Liveness::Online).await?;
    let settled = fleet.status_shows("no task is in flight", |it| it.nodes.in_flight == 0).await?;
    assert!(settled.breaker.is_open(), "a heartbeat closed the breaker");
    assert_eq!(fleet.history().await?.installs("2").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_canary_that_restarts_with_no_api_server_is_rolled_back_through_its_peers() -> Result<()>
{
    let mut fleet = mesh("cut-off", 0, &[], &Launch::default()).await?;
    let mut proxies = HashMap::new();
    for index in 0..3 {
        let proxy = Proxy::start(fleet.plane())?;
        fleet.add_nodes(1, &Launch::flags(&QUICK).via(proxy.url())).await?;
        proxies.insert(fleet.nodes[index].name.clone(), proxy);
    }
    all_hear_each_other(&fleet).await?;

    let canary = activate_a_canary(&fleet).await?;
    let (log, calls) = mpsc::channel();
    proxies[&canary].set_rule(move |call| {
        let _ = log.send(call.clone());
        Verdict::Swallow
    });
    // Let the install finish first. A restart would undo an unfinished one with no help from peers.
    fleet.open_gates()?;
    let is_receipt = |call: &Call| call.is_write() && call.path.contains("synctasks");
    let finished = async || calls.try_iter().find(is_receipt).context("it has not");
    fleet.until("the canary tries to store its receipt", finished).await?;
    fleet.node_mut(&canary)?.sidecar.process.restart()?;
    canary_goes_back(&fleet).await?;
    assert_eq!(fleet.status().await?.breaker.reason, Some(BreakerReason::NodeSilent));

    proxies[&canary].set_rule(|_| Verdict::Forward);
    let reported = async || {
        let phase = fleet.history().await?.installs("2")[0].phase();
        ensure!(phase == TaskPhase::Succeeded, "its task is {phase}");
        let summary = fleet.node_status(&canary).await?.summary.unwrap_or_default();
        ensure!(summary.contains("=1"), "it has {summary}");
        Ok(())
    };
    fleet.until("the canary reports its undo", reported).await
}

#[tokio::test]
async fn an_idle_fleet_writes_only_the_lease_even_while_it_is_scraped_and_sent_junk() -> Result<()>
{
    let mut fleet = mesh("idle", 3, &[], &Launch::default()).await?;
    fleet.add_operator(&Launch::default()).await?;
    fleet.label("idle-2", "node-role.kubernetes.io/worker", Some("")).await?;
    fleet.roll_out(&Spec::version("1").bake("1s")).await?;

    // The last Event, the bulletin, the inventories and the audit cursor are written after the
    // status.
    let quiet = async || {
        inventories_are_settled(&fleet.client).await?;
        let (mark, since) = (fleet.plane().audit().mark()?, Instant::now());
        sleep(Duration::from_secs(11)).await;
        let (_, others) = writes_since(&fleet, mark)?;
        ensure!(others.is_empty(), "it wrote {others:?}");
        Ok((mark, since))
    };
    let (mark, since) = fleet.until("the rollout's writes have ended", quiet).await?;
    drops_and_counts_junk(&fleet, &fleet.nodes[0], "idle-2").await?;
    shows_a_sound_fleet(&fleet, &fleet.nodes[0]).await?;
    sleep_until(since + Duration::from_secs(60)).await;

    let (renewals, others) = writes_since(&fleet, mark)?;
    assert_eq!(others, []);
    assert!(!renewals.is_empty(), "the audit log does not show the operator");
    Ok(())
}

/// Refit's writes: those to the Lease, and the others.
fn writes_since(fleet: &Fleet, mark: Mark) -> Result<(Vec<Write>, Vec<Write>)> {
    let writes = fleet.plane().audit().writes_since(mark)?.into_iter();
    Ok(writes.filter(|it| it.user.contains("refit")).partition(|it| it.resource == "leases"))
}

async fn drops_and_counts_junk(fleet: &Fleet, node: &Node, peer: &str) -> Result<()> {
    /// Few enough for the receiver's socket buffer.
    const COPIES: u8 = 20;
    let address = fleet.node_status(&node.name).await?.address.context("it has no address")?;
    let socket = UdpSocket::bind((node.ip, 0))?;
    let mut random = fastrand::Rng::with_seed(1);
    let header = |sender| [&[1][..], &Id::of(sender).0].concat();

    for (reason, header, noise) in [
        ("Forged", header(peer), 80),
        ("Stranger", header("nobody"), 80),
        ("Malformed", header(peer), 4),
        ("Malformed", Vec::new(), 0),
        ("Malformed", Vec::new(), 1400),
    ] {
        let labels = [("reason", reason)];
        let dropped = async || node.sidecar.metric("refit_heartbeat_dropped_total", &labels).await;
        let expected = dropped().await? + f64::from(COPIES);
        for _ in 0..COPIES {
            let noise = (0..noise).map(|_| random.u8(..));
            socket.send_to(&header.iter().copied().chain(noise).collect::<Vec<_>>(), &address)?;
        }
        let counted = async || {
            ensure!(dropped().await? == expected, "it is not {expected}");
            Ok(())
        };
        fleet.until(&format!("each packet is counted as {reason}"), counted).await?;
    }
    socket.set_nonblocking(true)?;
    assert!(socket.recv(&mut [0]).is_err(), "junk was answered");
    Ok(())
}

/// Checks `/health` of one node of three, and that the metrics say the same.
async fn shows_a_sound_fleet(fleet: &Fleet, node: &Node) -> Result<()> {
    let metric = async |name| node.sidecar.metric(name, &[]).await;
    let sent_before = metric("refit_heartbeat_sent_total").await?;
    let Health { local, peers, metrics } = health(node).await?;
    let sent = sent_before..=metric("refit_heartbeat_sent_total").await?;

    assert_eq!(local.node_id, node.name);
    let digest = local.digest.as_ref().context("it has no digest")?;
    assert_eq!((&digest.leader_id, digest.node_count), (&Id::of("operator-1").to_string(), 3));
    let roles: Vec<_> = peers.iter().map(|peer| (&*peer.node_id, peer.roles.join(","))).collect();
    assert_eq!(roles, [("idle-2", "worker".into()), ("idle-3", String::new())]);
    for member in peers.iter().chain([&local]) {
        assert!(member.alive && member.reachable && member.last_seen.is_some(), "{member:?}");
        assert_eq!(member.digest, local.digest);
    }

    assert_eq!(metrics.active_peers, 2);
    assert!(metrics.avg_latency_ms > 0.0 && metric("refit_peer_latency_seconds").await? > 0.0);
    assert!(sent_before > 0.0 && sent.contains(&metrics.total_messages_sent.into()));
    for name in ["refit_peers_active", "refit_peer_alive", "refit_peer_reachable"] {
        assert_eq!(metric(name).await?, 2.0, "{name}");
    }
    assert_eq!(metric("refit_heartbeat_bulletin_epoch").await?, f64::from(digest.epoch));
    assert_eq!(metric("refit_heartbeat_bulletin_version").await?, f64::from(digest.map_version));
    assert_eq!(fleet.operator()?.metric("refit_nodes", &[("liveness", "Online")]).await?, 3.0);
    Ok(())
}
