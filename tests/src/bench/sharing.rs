//! Rolls one file out from a thin origin to all nodes at once, with sharing and without, and
//! times what a holder that lies or dies costs a node on a capped link.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use refit_api::{NodeCapability, OPERATOR_SECRET, Phase, Ticket};
use refit_protocol::{NodeKey, OperatorKey};
use serde_json::json;

use super::figure::{Figure, Series};
use super::large_artifact::{MEMORY_MIB, peak_mib};
use crate::eventually::eventually;
use crate::kubectl::NAMESPACE;
use crate::local::{Fleet, Launch, Node, Spec};
use crate::origin::{Origin, Published};
use crate::process::Signal;

/// 100 Mbit/s, for all downloads together.
const ORIGIN_BYTES_PER_SECOND: u32 = 12_500_000;
const PATIENCE: Duration = Duration::from_mins(10);
const COPIES: f64 = 3.0;
const SPEED_UP: f64 = 10.0;
const PEERS: usize = 10;
const WATCH: Duration = Duration::from_secs(5);
/// A node's peers hold a rollout after this much silence in the minute after its task.
const SILENCE_SECONDS: f64 = 2.0;
/// One transfer takes 16 s, so a holder that wasted even a third of it would miss the target.
const LARGE: usize = 64 << 20;
const CAP: &str = "--bandwidth-limit=4Mi";
const DELAY_SECONDS: f64 = 5.0;

#[derive(Debug, clap::Args)]
#[group(id = "sharing")]
pub(super) struct Options {
    /// How many sidecars the benchmark sharing starts
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u8).range(2..))]
    sharing_nodes: u8,
    /// How many MiB its artifact has
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    sharing_mib: u16,
}

struct Rollout {
    fleet: Fleet,
    published: Published,
    seconds: f64,
    copies: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Behaviour {
    Honest,
    /// Serves the file with one byte changed, in the middle.
    Lies,
    /// Is killed halfway through the transfer.
    Dies,
}

pub(super) async fn unsound_holders() -> Result<Vec<Figure>> {
    let mut fleet = Fleet::private_with_nodes("holders", 1).await?;
    fleet.add_nodes(1, &Launch::flags(&[CAP])).await?;
    let honest = seconds_from_holder(&fleet, Behaviour::Honest).await?;
    let figure = |quantity, seconds, downloads: f64| Figure {
        quantity,
        refit: Series::new("Refit", [seconds]),
        baseline: Series::new("an honest holder", [honest]),
        target: Some(downloads * honest + DELAY_SECONDS),
    };
    Ok(vec![
        // Wrong bytes show only in the digest of the whole file, which is then fetched again.
        figure(
            "seconds when the holder lies",
            seconds_from_holder(&fleet, Behaviour::Lies).await?,
            2.0,
        ),
        figure(
            "seconds when it is killed",
            seconds_from_holder(&fleet, Behaviour::Dies).await?,
            1.0,
        ),
    ])
}

/// Seconds from the apply until the second node has installed a file that the first holds.
async fn seconds_from_holder(fleet: &Fleet, behaviour: Behaviour) -> Result<f64> {
    let (holder, asker, origin) = (&fleet.nodes[0], &fleet.nodes[1], Origin::loopback()?);
    let name = format!("{behaviour:?}").to_lowercase();
    let (published, spec) = random_file(&origin, &name, LARGE);
    let on = |node: &Node| {
        let labels = json!({"kubernetes.io/hostname": node.name});
        spec.clone().with(json!({"nodeSelector": {"matchLabels": labels}}))
    };
    fleet.other_release(&format!("{name}-holder")).roll_out(on(holder)).await?;
    if behaviour == Behaviour::Lies {
        let cached = holder.state.join("cache").join(published.digest.replace(':', "-"));
        let (file, mut byte) = (fs::File::options().read(true).write(true).open(cached)?, [0]);
        file.read_exact_at(&mut byte, LARGE as u64 / 2)?;
        file.write_all_at(&[!byte[0]], LARGE as u64 / 2)?;
    }
    let from_peers = async || {
        asker.sidecar.metric("refit_artifact_fetched_bytes_total", &[("source", "Peer")]).await
    };
    let (before, start) = (from_peers().await?, Instant::now());
    fleet.other_release(&format!("{name}-asker")).apply(on(asker)).await?;
    let is_halfway = async || {
        let bytes = from_peers().await? - before;
        ensure!(bytes >= LARGE as f64 / 2.0, "the holder has sent {bytes} bytes");
        Ok(())
    };
    eventually(fleet, "half has come from the holder", PATIENCE, is_halfway).await?;
    if behaviour == Behaviour::Dies {
        holder.sidecar.process.signal(Signal::KILL)?;
    }
    let is_installed = async || Ok(fs::metadata(asker.path(&format!("/opt/{name}")))?);
    eventually(fleet, "the file is installed", PATIENCE, is_installed).await?;
    let (seconds, requests) = (start.elapsed().as_secs_f64(), origin.requests(&format!("/{name}")));
    ensure!(
        (requests == 1) == (behaviour == Behaviour::Honest),
        "the origin had {requests} requests"
    );
    Ok(seconds)
}

/// Publishes random bytes, and gives a release that installs them in `/opt`.
fn random_file(origin: &Origin, name: &str, size: usize) -> (Published, Spec) {
    let mut content = vec![0; size];
    fastrand::fill(&mut content);
    let published = origin.publish(&format!("/{name}"), content);
    let spec = Spec::version("1").all_at_once().with(json!({
        "artifacts": [published.artifact(name)],
        "files": [{"path": format!("/opt/{name}"), "from": {"artifact": name}}],
    }));
    (published, spec)
}

pub(super) async fn run(options: &Options) -> Result<Vec<Figure>> {
    let Rollout { seconds, copies, .. } = roll_out(options, false).await?;
    let shared = roll_out(options, true).await?;
    let figure = |quantity, refit, baseline: (&'static str, f64), target| Figure {
        quantity,
        refit: Series::new("Refit", [refit]),
        baseline: Series::new(baseline.0, [baseline.1]),
        target: Some(target),
    };
    let Rollout { fleet, published, .. } = &shared;
    let holder = &fleet.nodes[0];
    let idle = (peak_mib(holder)?, longest_silence(fleet, holder).await?);
    let silence = tokio::select! {
        silence = longest_silence(fleet, holder) => silence?,
        failure = download_for_ever(fleet, holder, published) => return failure.map(|_| Vec::new()),
    };
    Ok(vec![
        figure("copies served by the origin", shared.copies, ("sharing off", copies), COPIES),
        figure(
            "seconds from apply to Healthy",
            shared.seconds,
            ("sharing off", seconds),
            seconds / SPEED_UP,
        ),
        figure(
            "MiB resident while serving ten, at most",
            peak_mib(holder)?,
            ("before", idle.0),
            MEMORY_MIB,
        ),
        figure(
            "seconds between its heartbeats, at most",
            silence,
            ("before", idle.1),
            SILENCE_SECONDS,
        ),
    ])
}

async fn roll_out(options: &Options, is_shared: bool) -> Result<Rollout> {
    let launch = Launch::flags(&[&format!("--sharing={is_shared}")]);
    let mut fleet = Fleet::private("sharing").await?;
    fleet.add_operator(&launch).await?;
    fleet.add_nodes(options.sharing_nodes.into(), &launch).await?;

    let (size, origin) = (u64::from(options.sharing_mib) << 20, Origin::loopback()?);
    origin.limit(ORIGIN_BYTES_PER_SECOND);
    let (published, spec) = random_file(&origin, "tool", size as usize);

    rustix::fs::sync();
    let start = Instant::now();
    fleet.apply(&spec).await?;
    let is_healthy = async || {
        let phase = fleet.status().await?.phase;
        ensure!(phase == Some(Phase::Healthy), "it is {phase:?}");
        Ok(())
    };
    eventually(&fleet, "the release is Healthy", PATIENCE, is_healthy).await?;
    let seconds = start.elapsed().as_secs_f64();
    for node in &fleet.nodes {
        ensure!(fs::metadata(node.path("/opt/tool"))?.len() == size, "{} lacks bytes", node.name);
    }
    Ok(Rollout { fleet, published, seconds, copies: origin.limited_bytes() as f64 / size as f64 })
}

/// The longest gap between the holder's heartbeats, as one of its peers sees it. So soon after a
/// task, peers expect four beats a second.
async fn longest_silence(fleet: &Fleet, holder: &Node) -> Result<f64> {
    let record = fleet.api::<NodeCapability>().get(&holder.name).await?;
    let observer =
        fleet.node(&record.spec.peers.first().context("the holder has no peer")?.name)?;
    let (labels, start, mut longest) = ([("peer", &*holder.name)], Instant::now(), 0.0);
    while start.elapsed() < WATCH {
        longest =
            observer.sidecar.metric("refit_peer_silence_seconds", &labels).await?.max(longest);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(longest)
}

/// Keeps ten downloads going. The operator never sends ten nodes to one holder, so this signs its
/// own ticket with the operator's key.
async fn download_for_ever(fleet: &Fleet, holder: &Node, published: &Published) -> Result<Vec<()>> {
    let secrets = Api::<Secret>::namespaced(fleet.client.clone(), NAMESPACE);
    let stored = secrets.get(OPERATOR_SECRET).await?.data.unwrap_or_default();
    let operator = OperatorKey::from_bytes(&stored.get("key").context("the Secret has no key")?.0)?;
    let key = NodeKey::generate();
    let mut ticket = Ticket {
        public_key: key.public().to_string(),
        digests: vec![published.digest.parse()?],
        expires_at: jiff::Timestamp::now() + PATIENCE,
        signature: String::new(),
    };
    operator.sign_ticket(&mut ticket);
    let download = async || loop {
        let response = fleet.ask_holder(holder, &key, Some(&ticket), &published.digest).await?;
        let mut response = response.error_for_status()?;
        while response.chunk().await?.is_some() {}
    };
    try_join_all((0..PEERS).map(|_| download())).await
}
