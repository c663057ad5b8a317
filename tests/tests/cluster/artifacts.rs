//! Downloads that go wrong: `kubectl describe` says how, and the host stays as it was.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use refit_api::{HoldReason, Phase, PluginReleaseStatus, Reason};
use refit_testbed::archive::{gzip, tar_gz};
use refit_testbed::local::{Fleet, Launch, Spec};
use refit_testbed::origin::{Origin, Published, sha256};
use serde_json::json;
use tar::{EntryType, Header};

const PATH: &str = "/tool.tar.gz";
const TOOL: &str = "/opt/tool/bin";

fn archive(content: &str) -> Result<Vec<u8>> {
    tar_gz(&[("bin", 0o755, content.as_bytes())])
}

/// Unpacks the whole artifact into /opt/tool.
fn tool(version: &str, urls: &[&str], digest: &str) -> Spec {
    Spec::version(version).with(json!({
        "artifacts": [{"name": "tool", "sources": [{"urls": urls, "digest": digest}]}],
        "files": [{"path": "/opt/tool", "from": {"artifact": "tool"}}],
    }))
}

/// Upgrades a node from a sound artifact to the one that `publish` provides, and checks the failure.
async fn upgrade_fails(
    name: &str,
    publish: impl FnOnce(&Origin) -> Result<Published>,
    reason: Reason,
    cause: &str,
) -> Result<PluginReleaseStatus> {
    let (fleet, origin) = (Fleet::shared(name, 1).await?, Origin::loopback()?);
    let sound = origin.publish("/sound.tar.gz", archive("sound")?);
    fleet.roll_out(&tool("1", &[&sound.url], &sound.digest)).await?;
    let before = fleet.nodes[0].snapshot()?;

    let bad = publish(&origin)?;
    fleet.apply(&tool("2", &[&bad.url], &bad.digest)).await?;
    let status = fleet.status_shows("a node failed", |status| !status.failures.is_empty()).await?;
    let explained = async || {
        let description = fleet.describe()?;
        let (object, events) = description.rsplit_once("Events:").unwrap_or_default();
        for part in [object, events] {
            ensure!(part.contains(&reason.to_string()) && part.contains(cause), "not in: {part}");
        }
        Ok(())
    };
    let what = format!("the status and an Event both say {reason} and {cause:?}");
    fleet.until(&what, explained).await?;
    assert_eq!(fleet.nodes[0].snapshot()?, before);
    Ok(status)
}

/// A tar header with a name that a careful writer would refuse.
fn header(name: &str, kind: EntryType, size: u64, link: &str) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn end_of_archive() -> Vec<u8> {
    vec![0; 1024]
}

#[tokio::test]
async fn a_wrong_digest_opens_the_breaker() -> Result<()> {
    let swapped = |origin: &Origin| {
        let url = origin.publish(PATH, archive("swapped")?).url;
        Ok(Published { url, digest: sha256(&archive("promised")?) })
    };
    let actual = sha256(&archive("swapped")?);
    let status = upgrade_fails("wrong-digest", swapped, Reason::DigestMismatch, &actual).await?;
    assert!(status.breaker.is_open());
    Ok(())
}

#[tokio::test]
async fn a_missing_artifact_is_not_held_against_the_version() -> Result<()> {
    let missing = |origin: &Origin| Ok(Published { url: origin.url(PATH), digest: sha256(b"") });
    let status = upgrade_fails("missing", missing, Reason::FetchFailed, "404").await?;
    assert!(!status.breaker.is_open());
    Ok(())
}

#[tokio::test]
async fn a_truncated_download_is_not_taken_for_a_wrong_digest() -> Result<()> {
    let cut = |origin: &Origin| {
        let published = origin.publish(PATH, archive("whole")?);
        origin.truncate(PATH);
        Ok(published)
    };
    let status = upgrade_fails("truncated", cut, Reason::FetchFailed, "cut short").await?;
    assert!(!status.breaker.is_open());
    Ok(())
}

#[tokio::test]
async fn a_member_that_climbs_out_of_its_folder_is_refused() -> Result<()> {
    let tar = [header("../escaped", EntryType::Regular, 0, ""), end_of_archive()].concat();
    let climbing = |origin: &Origin| Ok(origin.publish(PATH, gzip(&tar)?));
    upgrade_fails("climbing", climbing, Reason::BadArtifact, "../escaped").await.map(drop)
}

#[tokio::test]
async fn a_link_that_leads_out_of_its_folder_is_refused() -> Result<()> {
    let link = header("way-out", EntryType::Symlink, 0, "..");
    let through_it = header("way-out/escaped", EntryType::Regular, 0, "");
    let tar = [link, through_it, end_of_archive()].concat();
    let linking = |origin: &Origin| Ok(origin.publish(PATH, gzip(&tar)?));
    upgrade_fails("linking", linking, Reason::BadArtifact, "way-out").await.map(drop)
}

#[tokio::test]
async fn an_archive_that_expands_hugely_is_refused() -> Result<()> {
    const CHUNK: usize = 4 << 20;
    const CHUNKS: usize = 4096;
    // A gzip file may be a run of gzip files, so 16 GiB of zeros need compressing only once.
    let mut zeros = GzEncoder::new(Vec::new(), Compression::default());
    zeros.write_all(&vec![0; CHUNK])?;
    let start = gzip(&header("zeros", EntryType::Regular, (CHUNK * CHUNKS) as u64, ""))?;
    let bomb = [start, zeros.finish()?.repeat(CHUNKS), gzip(&end_of_archive())?].concat();
    let expanding = |origin: &Origin| Ok(origin.publish(PATH, bomb));
    upgrade_fails("expanding", expanding, Reason::BadArtifact, "limit").await.map(drop)
}

#[tokio::test]
async fn a_mirror_stands_in_for_a_url_that_fails() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("mirrored", 1).await?, Origin::loopback()?);
    let mirror = origin.publish(PATH, archive("mirrored")?);
    fleet.roll_out(&tool("1", &[&origin.url("/gone.tar.gz"), &mirror.url], &mirror.digest)).await?;
    assert_eq!(fleet.nodes[0].read(TOOL).as_deref(), Some("mirrored"));
    assert!(origin.requests("/gone.tar.gz") > 0);
    Ok(())
}

#[tokio::test]
async fn correcting_a_url_resumes_the_rollout_of_the_same_revision() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("corrected", 2).await?, Origin::loopback()?);
    let Published { url, digest } = origin.publish(PATH, archive("found")?);
    fleet.apply(&tool("1", &[&origin.url("/tpyo.tar.gz")], &digest)).await?;
    let held = fleet.holds_for(HoldReason::Fetching).await?;
    let cause = "/tpyo.tar.gz: the server answered 404";
    assert!(held.hold.as_ref().is_some_and(|hold| hold.message.contains(cause)), "{held:?}");
    for node in &fleet.nodes {
        let names_it = async || {
            let why = fleet.kubectl().refit(["why", &fleet.name, &node.name])?.run()?;
            ensure!(why.contains(cause), "{why}");
            Ok(())
        };
        fleet.until("kubectl refit why names the cause", names_it).await?;
    }

    let healthy = fleet.roll_out(&tool("1", &[&url], &digest)).await?;
    assert_eq!(healthy.revision, held.revision);
    assert!(fleet.nodes.iter().all(|node| node.read(TOOL).as_deref() == Some("found")));
    Ok(())
}

#[tokio::test]
async fn a_canary_that_cannot_download_does_not_hold_the_fleet_for_ever() -> Result<()> {
    let (mut fleet, origin) = (Fleet::shared("bad-proxy", 0).await?, Origin::loopback()?);
    // With sharing, the canary's next attempt would get the file from the other nodes.
    fleet.add_nodes(3, &Launch::flags(&["--sharing=false"])).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let canary = fleet.history().await?.tasks()[0].spec.node_name.clone();

    let content = archive("reachable")?;
    for node in fleet.nodes.iter().filter(|node| node.name != *canary) {
        origin.publish(&format!("/{}{PATH}", node.name), content.clone());
    }
    let own_url = origin.url(&format!("/$(NODE_NAME){PATH}"));
    fleet.apply(&tool("2", &[&own_url], &sha256(&content))).await?;
    let done = |status: &PluginReleaseStatus| {
        status.nodes.updated == 2 && status.phase == Some(Phase::Degraded)
    };
    let status = fleet.status_shows("the other nodes are updated", done).await?;
    assert_eq!(
        (&status.failures[0].node, status.failures[0].reason),
        (&canary, Reason::FetchFailed)
    );
    assert!(!status.breaker.is_open());
    assert_eq!(fleet.hosts_with("1"), [&*canary]);
    Ok(())
}

#[tokio::test]
async fn heartbeats_go_on_while_a_download_crawls() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("crawling", 2).await?, Origin::loopback()?);
    let Published { url, digest } = origin.publish(PATH, vec![0; 20 << 20]);
    origin.limit(50_000);
    fleet.apply(&tool("1", &[&url], &digest)).await?;
    let begun = async || (origin.limited_bytes() > 0).then_some(()).context("it has not");
    fleet.until("the download has begun", begun).await?;

    let canary = fleet.history().await?.tasks()[0].spec.node_name.clone();
    let sidecar = &fleet.node(&canary)?.sidecar;
    for metric in ["refit_heartbeat_sent_total", "refit_heartbeat_accepted_total"] {
        let before = sidecar.metric(metric, &[]).await?;
        let rises =
            async || (sidecar.metric(metric, &[]).await? > before).then_some(()).context("no");
        fleet.until(&format!("{metric} rises"), rises).await?;
    }
    fleet.status_shows("the download still goes on", |it| it.nodes.in_flight == 1).await?;
    assert_eq!(origin.requests(PATH), 1);
    Ok(())
}
