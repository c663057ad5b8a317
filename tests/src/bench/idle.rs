//! What a sidecar costs once a rollout is over, beside a Serf agent with as many peers.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::figure::Figure;
use super::rig::{Rig, beside, unpacking};
use super::serf;
use super::usage::{cpu_seconds, mebibytes};
use crate::archive::tar_gz;
use crate::local::Launch;
use crate::paths::{scratch, tool};
use crate::process::Cmd;

/// With seven nodes, each has the most peers that a node can have.
const NODES: usize = 7;
/// A node sends fast beats until a minute after its task.
const SETTLING: Duration = Duration::from_secs(65);
const WINDOW: Duration = Duration::from_secs(30);
const ANONYMOUS_MIB: f64 = 3.3;
const PERCENT_OF_A_CORE: f64 = 0.1;

pub(super) async fn run() -> Result<Vec<Figure>> {
    let mut rig = Rig::start().await?;
    rig.fleet.add_nodes(NODES - 1, &Launch::default()).await?;
    let program = fs::read(tool("kubectl")?)?;
    let archive = rig.origin.publish("/program.tar.gz", tar_gz(&[("program", 0o755, &program)])?);
    rig.roll_out(unpacking(&archive).service(&["sleep", "infinity"])).await?;

    let (nodes, logs, key) = (&rig.fleet.nodes, scratch("serf")?, serf::key()?);
    let mut agents = Vec::new();
    for node in nodes {
        let agent = serf::agent(Cmd::new(serf::program()?), &node.name, node.ip, nodes[0].ip, &key);
        let agent = agent.flag("rpc-addr", format!("{}:7373", node.ip));
        agents.push(agent.spawn(&logs.path().join(format!("{}.log", node.name)))?);
    }
    let names: Vec<_> = nodes.iter().map(|node| &*node.name).collect();
    rig.fleet.until("Serf has joined", async || serf::have_joined(&agents, &names)).await?;

    let measure = |of: fn(u32) -> Result<f64>| -> Result<Vec<(f64, f64)>> {
        let pairs = nodes.iter().zip(&agents);
        pairs.map(|(node, agent)| Ok((of(node.sidecar.process.pid())?, of(agent.pid())?))).collect()
    };
    sleep(SETTLING).await;
    // The mean of all nodes, since one alone uses too few ticks to count.
    let percent = |seconds| 100.0 * seconds / WINDOW.as_secs_f64() / NODES as f64;
    let total =
        |all: Vec<(f64, f64)>| all.into_iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
    let before = total(measure(cpu_seconds)?);
    sleep(WINDOW).await;
    let after = total(measure(cpu_seconds)?);
    let cpu = [(percent(after.0 - before.0), percent(after.1 - before.1))];
    let memory = measure(|pid| mebibytes(pid, "RssAnon"))?;
    Ok(vec![
        beside("MiB of anonymous memory".into(), "Serf", &memory).at_most(ANONYMOUS_MIB),
        beside("percent of a core".into(), "Serf", &cpu).at_most(PERCENT_OF_A_CORE),
    ])
}
