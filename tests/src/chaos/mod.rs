//! Kills and pauses real processes during good and bad rollouts, and judges what is left.

mod faults;
mod plugin;
mod schedule;
mod verdict;

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use refit_api::{Health, Liveness, Phase, SyncTask, TaskPhase};
use tokio::time::{sleep, timeout};

use self::faults::{Faults, ensure_running};
use self::plugin::Quality;
use self::schedule::{OPERATORS, SIDECARS, SURVIVORS, Target, schedule};
use crate::control_plane::logs;
use crate::kubectl::Kubectl;
use crate::local::{Fleet, Launch, PATIENCE};
use crate::origin::Origin;
use crate::paths::dev;
use crate::release::Release;

/// Short timers, so that the longer faults cause failovers and evictions.
const OPERATOR_FLAGS: [&str; 2] = ["--lease-duration=3s", "--grace=5s"];
const SIDECAR_FLAGS: [&str; 3] =
    ["--heartbeat-interval=1s", "--heartbeat-timeout=3s", "--suspicion-window=3s"];
/// A rollout that has not ended by then is superseded.
const LONGEST_ROLLOUT: Duration = Duration::from_secs(10);
const QUALITIES: [Quality; 4] =
    [Quality::Good, Quality::Good, Quality::NeverHealthy, Quality::DiesLater];

#[derive(clap::Args)]
pub struct Options {
    /// Decides the faults and the versions. Where in a rollout each fault lands is up to the machine.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many kills and pauses
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(30..))]
    faults: u16,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut fleet = Fleet::private("chaos").await?;
    let result = run_with_faults(&mut fleet, options).await;
    let kept = dev().join("chaos");
    let _ = fs::remove_dir_all(&kept);
    fs::rename(logs(fleet.plane().dir()), &kept)?;
    result.with_context(|| format!("seed {} failed; see {}", options.seed, kept.display()))
}

async fn run_with_faults(fleet: &mut Fleet, options: &Options) -> Result<()> {
    for _ in 0..OPERATORS {
        fleet.add_operator(&Launch::flags(&OPERATOR_FLAGS)).await?;
    }
    fleet.add_nodes(SIDECARS, &Launch::flags(&SIDECAR_FLAGS)).await?;
    fleet.nodes.iter().try_for_each(plugin::provision)?;
    let (origin, kubectl) = (Origin::loopback()?, fleet.kubectl());
    let release = Release::new(&fleet.name, fleet.client.clone(), &kubectl, PATIENCE);
    release.roll_out(plugin::version("first", Quality::Good, &origin)).await?;

    let bursts = schedule(options.seed, options.faults.into());
    let faults = tokio::select! {
        faults = Faults::inject(fleet, &bursts) => faults?,
        never = keep_rolling(&release, &origin, options.seed) => match never {},
    };

    // Judge the hosts now too, since the last version would overwrite any damage.
    let phase = fleet.until("the fleet is at rest", async || is_sound(fleet).await).await?;
    println!("\nWith no help, the release is {phase}, and each host agrees with its status.");
    release.apply(plugin::version("last", Quality::Good, &origin)).await?;
    let has_converged = async || {
        let (phase, hosts) = (is_sound(fleet).await?, fleet.hosts_with("last"));
        ensure!(phase == Phase::Healthy && hosts.len() == SIDECARS, "it is {phase} on {hosts:?}");
        Ok(())
    };
    fleet.until("a last version is on every host", has_converged).await?;
    println!("A last version has reached every host.");
    judge_tasks(fleet, &faults).await?;
    judge_processes(fleet, &faults)
}

/// Applies one version after another, whatever comes of each.
async fn keep_rolling(release: &Release<'_, Kubectl>, origin: &Origin, seed: u64) -> Infallible {
    let (mut rng, mut number) = (Rng::with_seed(seed), 0);
    loop {
        number += 1;
        let quality = QUALITIES[rng.usize(..QUALITIES.len())];
        let spec = plugin::version(&format!("v{number}"), quality, origin);
        while release.apply(spec.clone()).await.is_err() {
            sleep(Duration::from_millis(200)).await;
        }
        let has_ended = release.shows("it ends", |it| verdict::is_at_rest(it, &[]).is_ok());
        let phase = timeout(LONGEST_ROLLOUT, has_ended).await.ok().and_then(|it| it.ok()?.phase);
        let ending = phase.map_or("superseded".into(), |phase| phase.to_string());
        println!("{:.3} v{number}, {quality:?}, is {ending}", jiff::Timestamp::now());
    }
}

/// Gives the release's phase, provided that nothing moves and that each node's status is true.
async fn is_sound(fleet: &Fleet) -> Result<Phase> {
    let status = fleet.status().await?;
    verdict::is_at_rest(&status, &fleet.api::<SyncTask>().list(&Default::default()).await?.items)?;
    for node in &fleet.nodes {
        let (name, status) = (&node.name, fleet.node_status(&node.name).await?);
        ensure!(status.liveness == Some(Liveness::Online), "{name} is {:?}", status.liveness);
        let plugin = status.plugin(&fleet.name);
        ensure!(plugin.is_none_or(|it| it.health != Health::Unknown), "{name} is still checking");
        let by_status = plugin::files_of(plugin.map(|plugin| plugin.version.as_str()));
        verdict::files_agree(&by_status, &plugin::files_on(node)?).context(name.clone())?;
    }
    status.phase.context("the release has no phase")
}

async fn judge_tasks(fleet: &Fleet, faults: &Faults) -> Result<()> {
    let history = fleet.history().await?;
    verdict::each_task_ends_once(&history.sightings().collect::<Vec<_>>())?;
    let mut runs = 0;
    for (index, node) in fleet.nodes.iter().enumerate() {
        let own = history.sightings().filter(|(_, task)| *task.spec.node_name == node.name);
        let kills = faults.kills.get(&Target::Sidecar(index)).map_or(&[][..], Vec::as_slice);
        let journal = plugin::runs_on(node)?;
        verdict::each_task_runs_once(&journal, kills, &own.collect::<Vec<_>>())
            .context(node.name.clone())?;
        runs += journal.len();
    }
    let count = |phase| history.tasks().iter().filter(|task| task.phase() == phase).count();
    let (succeeded, failed) = (count(TaskPhase::Succeeded), count(TaskPhase::Failed));
    println!("No task ended twice: {succeeded} succeeded and {failed} failed, in {runs} runs.");
    Ok(())
}

fn judge_processes(fleet: &Fleet, faults: &Faults) -> Result<()> {
    let mut servers = fleet.operators.iter().chain(fleet.nodes.iter().map(|node| &node.sidecar));
    servers.try_for_each(|server| ensure_running(&server.process))?;
    for target in SURVIVORS {
        let (early, late) =
            verdict::is_flat(&faults.usage[&target]).with_context(|| format!("{target:?}"))?;
        println!(
            "{target:?} is flat: {} then {} KiB, {} then {} descriptors.",
            early.kibibytes, late.kibibytes, early.descriptors, late.descriptors
        );
    }
    Ok(())
}
