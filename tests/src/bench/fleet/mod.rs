//! The fleet benchmark: the real operator, API server and etcd, with up to 5,000 sidecars.
//!
//! The sidecars are the real ones, many to a process. Their hosts and state folders are in memory.
//! All measures of one size share a cluster.

mod floor;
mod memory_host;
mod meters;
mod rig;
mod swarm;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use refit_api::{MAX_DECISIONS, MAX_HISTORY};
use tokio::time::sleep;

pub use self::meters::{Write, Writes};
pub use self::rig::{Cost, Rig};
pub use self::swarm::Features;
use super::figure::{Figure, Series};
use super::report::Report;
use super::usage::mebibytes;

/// The operator's last write for a change comes this long after the others.
const AUDIT_CURSOR_DELAY: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(5);
/// In a smaller fleet, a rollout's fixed costs outweigh those of its nodes.
const LARGE: usize = 500;
const LARGEST: usize = 5000;
const RELEASES: usize = 50;
const NODES_FOR_RELEASES: usize = 20;

#[derive(Debug, clap::Args)]
#[group(id = "fleet")]
pub(super) struct Options {
    /// The sizes of the benchmark fleet, with commas between them
    #[arg(long, value_delimiter = ',', default_value = "50,500,5000", value_parser = within(10, LARGEST))]
    fleet_nodes: Vec<usize>,
    /// How many plugins its nodes have, with commas between the counts
    #[arg(long, value_delimiter = ',', default_value = "1,10", value_parser = within(1, 100))]
    plugins: Vec<usize>,
    /// The size of the fleet that has heartbeats and inventory
    #[arg(long, default_value_t = 2000, value_parser = within(10, LARGEST))]
    shipped_nodes: usize,
    /// Leave out its restarts and its bad version
    #[arg(long)]
    rollout_only: bool,
}

fn within(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    (least as u64..=most as u64).into()
}

pub(super) async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let counts = BTreeSet::from_iter(options.plugins.iter().copied());
    let mut smaller = BTreeMap::new();
    for nodes in BTreeSet::from_iter(options.fleet_nodes.iter().copied()) {
        let mut rig = Rig::start(nodes, Features::TasksOnly).await?;
        for &plugins in &counts {
            let about = format!("{nodes} nodes, plugins: {plugins}");
            report.begin(&format!("fleet-{nodes}x{plugins}"), &about);
            let is_last = counts.last() == Some(&plugins);
            let has_trouble = is_last && !options.rollout_only;
            if has_trouble {
                trouble::api_server_restart(&mut rig, plugins, report).await?;
            } else {
                rig.add_plugins(plugins).await?;
            }
            rig.converge().await?;

            let rollout = rollout(&mut rig, report).await?;
            at_rest(&rig, report).await?;
            if is_last {
                rollback(&rig, &rollout, report).await?;
            }
            beside_floor(&mut rig, &rollout, report).await?;
            let per_node = [rollout.seconds, rollout.operator].map(|it| it / nodes as f64);
            if let Some(before) = smaller.insert(plugins, (nodes, per_node)) {
                growth(before, per_node, report)?;
            }

            if has_trouble || !is_last {
                rig.start_sidecars().await?;
                rig.settle().await?;
            }
            if has_trouble {
                trouble::operator_restart_and_bad_version(&mut rig, report).await?;
            } else if !is_last {
                rig.operator.process.restart()?;
            }
        }
    }
    Ok(())
}

/// One plugin, on sidecars that have heartbeats and inventory. The floor has neither.
pub(super) async fn as_shipped(options: &Options, report: &mut Report) -> Result<()> {
    let mut rig = Rig::start(options.shipped_nodes, Features::HeartbeatsAndInventory).await?;
    rig.add_plugins(1).await?;
    rig.converge().await?;
    let rollout = rollout(&mut rig, report).await?;
    at_rest(&rig, report).await?;
    rollback(&rig, &rollout, report).await?;
    let refuted = trouble::incarnations(&rig).await? - rig.nodes() as u64;
    report.add(
        Figure::alone("times that a node was wrongly suspected", refuted as f64).at_most(0.0),
    )?;
    beside_floor(&mut rig, &rollout, report).await
}

/// Whether release after release leaves anything behind in etcd.
pub(super) async fn many_releases() -> Result<Vec<Figure>> {
    let mut rig = Rig::start(NODES_FOR_RELEASES, Features::TasksOnly).await?;
    rig.add_plugins(1).await?;
    rig.converge().await?;
    let mut size_after = async |releases| {
        for _ in 0..releases {
            rig.next_version();
            rig.roll_out().await?;
        }
        sleep(AUDIT_CURSOR_DELAY).await;
        rig.settle().await?;
        rig.kibibytes_per_node_and_plugin().await
    };
    // A release remembers its last few decisions and revisions, and those lists must be full first.
    let (early, late) =
        (size_after(MAX_DECISIONS.max(MAX_HISTORY)).await?, size_after(RELEASES).await?);
    let figure = Figure::alone("KiB per node and plugin, 50 releases later", late);
    Ok(vec![Figure { baseline: Series::new("before", [early]), ..figure.at_most(1.01 * early) }])
}

async fn rollout(rig: &mut Rig, report: &mut Report) -> Result<Cost> {
    rig.promote().await?;
    let cost = rig.change().await?;
    let per_node = |count| count as f64 / rig.nodes() as f64;
    let of_nodes = per_node(cost.writes.count(Write::is_of_a_node));
    let others = per_node(cost.writes.count(|write| !write.is_of_a_node()));
    report.add(Figure::alone("seconds to roll out a change", cost.seconds))?;
    report
        .add(Figure::alone("SyncTask and NodeCapability writes per node", of_nodes).at_most(6.0))?;
    let target = (rig.nodes() == LARGEST).then_some(0.1);
    report.add(Figure { target, ..Figure::alone("other writes per node", others) })?;
    println!("    {}", cost.writes.by_kind());
    Ok(cost)
}

async fn rollback(rig: &Rig, rollout: &Cost, report: &mut Report) -> Result<()> {
    for (quantity, verb) in [("seconds for pause", "pause"), ("seconds for resume", "resume")] {
        report.add(Figure::alone(quantity, rig.command(verb)?))?;
    }
    let (cost, answered) = rig.roll_back().await?;
    report.add(Figure::alone("seconds for rollback to answer", answered))?;
    let time = Figure::alone("seconds until every node is back", cost.seconds);
    report.add(Figure { baseline: Series::new("the rollout", [rollout.seconds]), ..time })
}

async fn at_rest(rig: &Rig, report: &mut Report) -> Result<()> {
    let resting = sleep(AUDIT_CURSOR_DELAY);
    let memory = |field| mebibytes(rig.operator.process.pid(), field);
    report.add(Figure::alone("operator's resident MiB", memory("VmRSS")?).at_most(200.0))?;
    report.add(Figure::alone("the same at its peak", memory("VmHWM")?).at_most(200.0))?;
    let start = Instant::now();
    rig.operator.page("/metrics").await?;
    report.add(Figure::alone("ms to scrape its /metrics", start.elapsed().as_secs_f64() * 1e3))?;
    let stored = rig.kibibytes_per_node_and_plugin().await?;
    report.add(Figure::alone("KiB in etcd per node and plugin", stored).at_most(8.0))?;

    resting.await;
    let idle = rig.idle(IDLE).await?.count(|write| !write.is_of_a_lease());
    report.add(Figure::alone("writes in 5 idle seconds, but for Leases", idle as f64).at_most(0.0))
}

async fn beside_floor(rig: &mut Rig, rollout: &Cost, report: &mut Report) -> Result<()> {
    let (floor, concurrency) = rig.floor().await?;
    let beside = |quantity, of: fn(&Cost) -> f64| Figure {
        baseline: Series::new("floor", [of(&floor)]),
        ..Figure::alone(quantity, of(rollout))
    };
    let time = beside("seconds to roll out, beside the floor", |it| it.seconds);
    report.add(time.at_most(if rig.nodes() == LARGEST { 1.2 } else { 1.5 } * floor.seconds))?;
    println!("    the floor is fastest with {concurrency} nodes at once");
    report.add(beside("CPU seconds of the API server", |it| it.api_server))?;
    report.add(beside("CPU seconds of etcd", |it| it.etcd))?;
    report.add(beside("CPU seconds of the sidecars, or the client", |it| it.clients))?;
    report.add(Figure::alone("CPU seconds of the operator", rollout.operator))
}

fn growth(smaller: (usize, [f64; 2]), per_node: [f64; 2], report: &mut Report) -> Result<()> {
    let (nodes, before) = smaller;
    let quantities = ["rollout's ms per node", "operator's CPU ms per node"];
    for ((quantity, now), before) in quantities.into_iter().zip(per_node).zip(before) {
        report.add(Figure {
            baseline: Series::new("smaller fleet", [before * 1e3]),
            target: (nodes >= LARGE).then_some(1.3 * before * 1e3),
            ..Figure::alone(quantity, now * 1e3)
        })?;
    }
    Ok(())
}
