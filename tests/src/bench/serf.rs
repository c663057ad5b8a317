//! The baseline for heartbeats: Serf with its LAN defaults, encrypted, an agent on each node.

use std::fs;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::kubelet::{Cluster, Node, PATIENCE, require};
use crate::process::{Cmd, Process};

const POLL: Duration = Duration::from_millis(20);

/// Cuts the last node off, and measures until the first other agent suspects it, and until one
/// declares it failed.
pub(super) async fn times_to_notice(cluster: &Cluster, round: usize) -> Result<[Duration; 2]> {
    let (nodes, key, mut agents) = (cluster.nodes(), key()?, Vec::new());
    for node in nodes {
        let (link, first) = (node.link(), nodes[0].link().ip());
        let agent = agent(link.cmd(program()?), node.name(), link.ip(), first, &key);
        agents.push(cluster.spawn(&format!("serf-{round}-{}", node.name()), &agent)?);
    }
    let names: Vec<_> = nodes.iter().map(Node::name).collect();
    cluster.until("all Serf agents have joined", async || have_joined(&agents, &names)).await?;

    let (victim, observers) = (&nodes[nodes.len() - 1], &agents[..nodes.len() - 1]);
    let start = Instant::now();
    victim.link().cut()?;
    let lines = [
        format!("Suspect {} has failed", victim.name()),
        format!("EventMemberFailed: {} ", victim.name()),
    ];
    let mut times = [Duration::ZERO; 2];
    for (line, time) in lines.iter().zip(&mut times) {
        // Polled finely, so that the wait adds nothing to Serf's time.
        while !observers.iter().any(|agent| has_logged(agent, line)) {
            ensure!(start.elapsed() < PATIENCE, "Serf noticed nothing:\n{}", observers[0].tail(20));
            tokio::time::sleep(POLL).await;
        }
        *time = start.elapsed();
    }
    victim.link().mend()?;
    Ok(times)
}

pub(super) fn program() -> Result<&'static str> {
    require("/usr/bin/serf", "serf")
}

pub(super) fn key() -> Result<String> {
    Ok(Cmd::new(program()?).arg("keygen").run()?.trim().into())
}

pub(super) fn agent(serf: Cmd, name: &str, ip: IpAddr, first: IpAddr, key: &str) -> Cmd {
    (serf.arg("agent").flag("node", name))
        .flag("bind", ip.to_string())
        .flag("encrypt", key)
        .flag("retry-join", first.to_string())
        .flag("retry-interval", "1s")
}

pub(super) fn have_joined(agents: &[Process], names: &[&str]) -> Result<()> {
    let knows_all =
        |agent| names.iter().all(|name| has_logged(agent, &format!("EventMemberJoin: {name} ")));
    ensure!(agents.iter().all(knows_all), "some do not know each other yet");
    Ok(())
}

fn has_logged(agent: &Process, line: &str) -> bool {
    fs::read_to_string(agent.log()).is_ok_and(|log| log.contains(line))
}
