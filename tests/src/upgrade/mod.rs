//! `make upgrade`: takes a fleet from another version's programs and chart to today's, part by
//! part, and checks each mix of the two on the way.

mod fleet_works;
mod midway;
pub mod untouched;

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_api::{Liveness, SyncTask};

use self::fleet_works::{Plugin, all_hear_each_other, nothing_was_refused};
use self::midway::Midway;
use self::untouched::{no_change_is_made, stamps};
use crate::control_plane::Audit;
use crate::dist;
use crate::local::{Cluster, Fleet, Launch};
use crate::loopback::Subnet;
use crate::paths::{product, scratch};

const NODES: usize = 4;
const HEARTBEATS: &str = "--heartbeat-interval=1s";

enum Part {
    Chart,
    Operator,
    Sidecars(Range<usize>),
}

/// A description of the resulting mix of versions, and the parts that are upgraded together.
type Step = (&'static str, &'static [Part]);

const HALF: Part = Part::Sidecars(0..NODES / 2);
const REST: Part = Part::Sidecars(NODES / 2..NODES);
/// Helm changes the CRDs at once, and the Deployment and the DaemonSet then roll independently.
const ORDERS: [&[Step]; 2] = [
    &[
        ("New operator, half of the sidecars new", &[Part::Chart, Part::Operator, HALF]),
        ("New operator, all sidecars new", &[REST]),
    ],
    &[
        ("Old operator, half of the sidecars new", &[Part::Chart, HALF]),
        ("Old operator, all sidecars new", &[REST]),
        ("New operator last", &[Part::Operator]),
    ],
];

/// Upgrades from the version that `make dist` has put in `from`, once in each order.
pub async fn run(from: &Path) -> Result<()> {
    let old_sidecar = from.join("refit-sidecar");
    ensure!(
        fs::read(&old_sidecar)? != fs::read(product("refit-sidecar")?)?,
        "{} is today's sidecar, byte for byte; name the dist folder of another version",
        old_sidecar.display()
    );
    for steps in ORDERS {
        let mut fleet = old_fleet(from).await?;
        let mut plugin = Plugin::prepare(&fleet)?;
        plugin.good_version_reaches_all(&fleet).await.context("before any upgrade")?;
        println!("The old chart, operator and {NODES} sidecars have rolled out a plugin.");
        for (mix, parts) in steps {
            println!("{mix}:");
            take_step(&mut fleet, &mut plugin, parts).await.context(*mix)?;
        }
        println!();
    }
    for midway in Midway::ALL {
        let mut fleet = old_fleet(from).await?;
        midway.reach(&fleet).await.context("before any upgrade")?;
        upgrade(&mut fleet, &Part::Chart).await?;
        upgrade(&mut fleet, &Part::Operator).await?;
        let done = midway.finish(&fleet).await.with_context(|| format!("{midway:?}"))?;
        println!("New operator, on a rollout left {midway:?}:\n  {done}");
    }
    println!("\nThe upgrade from {} holds in both orders, and in mid-rollout.", from.display());
    Ok(())
}

async fn old_fleet(from: &Path) -> Result<Fleet> {
    let (dir, chart) = (scratch("upgrade")?.keep(), dist::chart_in(from)?);
    let cluster = Cluster::start_with(&dir, Subnet::random(), Audit::Off, &chart).await?;
    let mut fleet = Fleet::on(cluster, "upgrade").await?;
    fleet.add_operator(&Launch::default().programs_in(from)).await?;
    fleet.add_nodes(NODES, &Launch::flags(&[HEARTBEATS]).programs_in(from)).await?;
    Ok(fleet)
}

async fn take_step(fleet: &mut Fleet, plugin: &mut Plugin, parts: &[Part]) -> Result<()> {
    let hosts = |fleet: &Fleet| -> Result<Vec<_>> {
        fleet.nodes.iter().map(|node| stamps(node.root.clone())).collect()
    };
    let (files, tasks) = (hosts(fleet)?, fleet.kubectl().list::<SyncTask>()?);
    let revision = fleet.revision().await?;
    for part in parts {
        upgrade(fleet, part).await?;
    }
    no_change_is_made(fleet, &tasks).await?;
    ensure!(fleet.revision().await? == revision, "the same spec is no longer revision {revision}");
    let now = hosts(fleet)?;
    ensure!(now == files, "the hosts were written to: they had {files:?}, and have {now:?}");
    println!("  No changing task was made, and no host file was rewritten.");

    all_hear_each_other(fleet).await?;
    println!("  Each sidecar hears every other.");
    plugin.bad_versions_are_undone(fleet).await?;
    println!("  Two bad versions opened the breaker and were undone, on the canary and on all.");
    plugin.good_version_reaches_all(fleet).await?;
    println!("  A good version reached every host.");
    nothing_was_refused(fleet).await?;
    println!("  There was no invalid receipt, security event or malformed packet.");
    Ok(())
}

async fn upgrade(fleet: &mut Fleet, part: &Part) -> Result<()> {
    match part {
        Part::Chart => fleet.kubectl().install_chart(&[]),
        // As in a Deployment, the new replica is ready before the old one stops.
        Part::Operator => {
            fleet.add_operator(&Launch::default()).await?;
            fleet.operators[0].process.stop()
        }
        Part::Sidecars(range) => {
            for index in range.clone() {
                let name = fleet.nodes[index].name.clone();
                fleet.nodes[index].sidecar.process.stop()?;
                fleet.node_becomes(&name, Liveness::Left).await?;
                fleet.replace_sidecar(&name, &Launch::flags(&[HEARTBEATS])).await?;
                fleet.node_becomes(&name, Liveness::Online).await?;
            }
            Ok(())
        }
    }
}
