//! Nodes get artifacts from each other, and do without the holders that fail them.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use refit_api::{HoldReason, NodeCapability, Phase, Ticket};
use refit_protocol::NodeKey;
use refit_testbed::cosign::{Form, Key};
use refit_testbed::local::{Fleet, Launch, Node, Spec};
use refit_testbed::loopback::Subnet;
use refit_testbed::origin::{Origin, Published, sha256};
use refit_testbed::process::Signal;
use serde_json::json;

const SERVED: &str = "refit_artifact_served_bytes_total";

/// No other test has these bytes, so no other test's node holds them.
fn random(len: usize) -> Vec<u8> {
    let mut block = vec![0; 1 << 10];
    fastrand::fill(&mut block);
    block.repeat(len / block.len())
}

fn installing(path: &str, published: &Published, signer: Option<&Key>) -> Spec {
    let mut artifact = published.artifact("tool");
    if let Some(key) = signer {
        artifact["signature"] = json!({"publicKey": key.public});
    }
    let file = json!({"path": path, "from": {"artifact": "tool"}});
    Spec::version("1").with(json!({"artifacts": [artifact], "files": [file]}))
}

/// Installs an artifact on one node, by a release of its own.
async fn install(fleet: &Fleet, node: usize, name: &str, published: &Published) -> Result<()> {
    let (host, path) = (&fleet.nodes[node], format!("/opt/{name}"));
    let selector = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": host.name}}});
    let release = fleet.other_release(&format!("{name}-{node}"));
    release.roll_out(installing(&path, published, None).with(selector)).await?;
    assert_eq!(sha256(&fs::read(host.path(&path))?), published.digest);
    Ok(())
}

fn cached(node: &Node, published: &Published) -> PathBuf {
    node.state.join("cache").join(published.digest.replace(':', "-"))
}

async fn fetched(node: &Node, source: &str) -> Result<usize> {
    let labels = [("source", source)];
    Ok(node.sidecar.metric("refit_artifact_fetched_bytes_total", &labels).await? as usize)
}

async fn only_a_tickets_owner_is_served(
    fleet: &Fleet,
    holder: &Node,
    nodes: &[&Node],
) -> Result<()> {
    let record = fleet.api::<NodeCapability>().get(&nodes[0].name).await?;
    let ticket = &record.spec.staging[0].supply.ticket;
    let key =
        |node: &Node| anyhow::Ok(NodeKey::from_bytes(&fs::read(node.state.join("node.key"))?)?);
    let (owner, neighbour) = (key(nodes[0])?, key(nodes[1])?);
    let (digest, other_digest) = (ticket.digests[0].to_string(), sha256(b"other"));
    let rewritten = Ticket { public_key: neighbour.public().to_string(), ..ticket.clone() };
    for (key, ticket, digest, answer) in [
        (&owner, Some(ticket), &digest, &*format!("200 {digest}")),
        (&owner, None, &digest, "403 the request has no ticket"),
        (&owner, Some(ticket), &other_digest, "403 the ticket is not for this digest"),
        (&neighbour, Some(ticket), &digest, "403 the ticket is another node's"),
        (&neighbour, Some(&rewritten), &digest, "403 the operator did not sign the ticket"),
    ] {
        let response = fleet.ask_holder(holder, key, ticket, digest).await?;
        let (status, body) = (response.status(), response.bytes().await?);
        let said = if status.is_success() { sha256(&body) } else { str::from_utf8(&body)?.into() };
        assert_eq!(format!("{} {said}", status.as_u16()), answer);
    }
    Ok(())
}

#[tokio::test]
async fn a_signed_artifact_is_staged_and_rolls_out_although_the_origin_goes_away() -> Result<()> {
    let (mut fleet, origin) = (Fleet::shared("staged", 3).await?, Origin::loopback()?);
    let (key, content) = (Key::generate()?, random(1 << 20));
    origin.publish("/tool.sig", key.sign(&content, Form::SigstoreBundle)?);
    let published = origin.publish("/tool", content.clone());
    let spec = installing("/opt/tool", &published, Some(&key));
    fleet.apply(&spec.clone().bake("1h")).await?;
    fleet.holds_for(HoldReason::Baking).await?;

    let is_staged = |node| cached(node, &published).exists();
    let all_staged = async || fleet.nodes.iter().all(is_staged).then_some(()).context("not all");
    fleet.until("the next step's nodes have the file", all_staged).await?;
    let (canary, next): (Vec<_>, Vec<_>) =
        fleet.nodes.iter().partition(|node| node.path("/opt/tool").exists());
    assert_eq!((canary.len(), fleet.history().await?.tasks().len()), (1, 1));
    assert_eq!(["/tool", "/tool.sig"].map(|path| origin.requests(path)), [1, 1]);
    assert_eq!(fetched(canary[0], "Origin").await?, content.len());
    assert_eq!(canary[0].sidecar.metric(SERVED, &[]).await? as usize, 2 * content.len());
    only_a_tickets_owner_is_served(&fleet, canary[0], &next).await?;
    let canary = canary[0].name.clone();

    drop(origin);
    fleet.roll_out(&spec).await?;
    // A node that joins later has staged nothing. Its proxy is dead, so it must call its peers
    // directly.
    let closed_port = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let launch = Launch::default().env("HTTPS_PROXY", &format!("http://{closed_port}"));
    fleet.add_nodes(1, &launch.env("NO_PROXY", "")).await?;
    fleet.status_shows("all are updated", |status| status.nodes.updated == 4).await?;
    fleet.reaches(Phase::Healthy).await?;
    for node in fleet.nodes.iter().filter(|node| node.name != canary) {
        assert!(fs::read(node.path("/opt/tool"))? == content);
        assert_eq!(fetched(node, "Peer").await?, content.len(), "{} fetched it once", node.name);
    }
    Ok(())
}

#[tokio::test]
async fn holders_that_lie_are_blocked_or_die_hold_up_no_rollout() -> Result<()> {
    let (mut fleet, origin) = (Fleet::shared("unsound", 2).await?, Origin::loopback()?);
    a_damaged_copy_is_a_security_event(&fleet, &origin).await?;

    // The test holds the third node's port, so that node serves nothing, and calls to it hang.
    let ip = Subnet::random().host(1);
    let _never_accepts = TcpListener::bind((ip, 9092))?;
    fleet.add_nodes(1, &Launch::flags(&["--bandwidth-limit=3Mi"]).at(ip)).await?;
    let published = origin.publish("/blocked", random(1 << 10));
    install(&fleet, 2, "blocked", &published).await?;
    install(&fleet, 0, "blocked", &published).await?;
    assert_eq!(origin.requests("/blocked"), 2);
    assert!(
        fs::read_to_string(fleet.nodes[0].sidecar.process.log())?.contains("silent or too slow")
    );

    the_second_holder_takes_over_from_a_killed_one(&fleet, &origin).await
}

#[tokio::test]
async fn a_holder_sends_no_faster_than_its_cap() -> Result<()> {
    let (mut fleet, origin) = (Fleet::shared("upload-cap", 0).await?, Origin::loopback()?);
    fleet.add_nodes(1, &Launch::flags(&["--bandwidth-limit=256Ki"])).await?;
    fleet.add_nodes(1, &Launch::default()).await?;
    let published = origin.publish("/capped", random(512 << 10));
    install(&fleet, 0, "capped", &published).await?;
    origin.withdraw("/capped");
    // Only a lower bound is asserted, which a busy machine cannot break.
    let began = std::time::Instant::now();
    install(&fleet, 1, "capped", &published).await?;
    assert!(began.elapsed().as_millis() >= 1700, "{:?}", began.elapsed());
    Ok(())
}

async fn a_damaged_copy_is_a_security_event(fleet: &Fleet, origin: &Origin) -> Result<()> {
    let (liar, published) = (&fleet.nodes[0], origin.publish("/damaged", random(1 << 10)));
    install(fleet, 0, "damaged", &published).await?;
    fs::write(cached(liar, &published), random(1 << 10))?;
    install(fleet, 1, "damaged", &published).await?;
    assert_eq!(origin.requests("/damaged"), 2);

    let blamed = fleet.node_status(&fleet.nodes[1].name).await?.bad_holders;
    let blamed = Vec::from_iter(blamed.iter().map(|it| (&*it.node, it.digest.to_string())));
    assert_eq!(blamed, [(&*liar.name, published.digest)]);
    let reason = "DigestMismatch";
    fleet.audited(json!({"node": liar.name, "subject": "Holder", "reason": reason})).await?;
    let is_told = async || {
        let description = fleet.kubectl().run(["describe", "nodecapability", &liar.name])?;
        ensure!(description.contains("other bytes than those of"), "{description}");
        fleet.operator()?.metric("refit_security_events_total", &[("reason", reason)]).await
    };
    assert!(fleet.until("the holder has an Event", is_told).await? >= 1.0);
    Ok(())
}

/// The third node's bandwidth limit makes the transfer last long enough to kill the sender.
async fn the_second_holder_takes_over_from_a_killed_one(
    fleet: &Fleet,
    origin: &Origin,
) -> Result<()> {
    const SIZE: usize = 20 << 20;
    let published = origin.publish("/large", random(SIZE));
    install(fleet, 0, "large", &published).await?;
    install(fleet, 1, "large", &published).await?;
    let served = async |node: usize| fleet.nodes[node].sidecar.metric(SERVED, &[]).await;
    let before = [served(0).await?, served(1).await?];
    let kill_the_sender = async {
        let sender = async || {
            let now = [served(0).await?, served(1).await?];
            (0..2).find(|&node| now[node] > before[node]).context("neither does")
        };
        let sender = fleet.until("a holder sends", sender).await?;
        fleet.nodes[sender].sidecar.process.signal(Signal::KILL)?;
        Ok(1 - sender)
    };
    let ((), other) = tokio::try_join!(install(fleet, 2, "large", &published), kill_the_sender)?;
    assert!(served(other).await? > before[other]);
    let twice = fetched(&fleet.nodes[2], "Peer").await? - SIZE;
    assert!(twice <= 1 << 20, "{twice} bytes came twice, which is more than a piece");
    assert_eq!(origin.requests("/large"), 1);
    assert_eq!(fleet.node_status(&fleet.nodes[2].name).await?.bad_holders, []);
    Ok(())
}
