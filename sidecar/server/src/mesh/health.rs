//! The JSON of `/health`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;
use refit_api::{PluginName, SuspicionLevel};
use refit_heartbeat::{Peer, Report, Time};
use refit_protocol::{Id, StateDigest};
use serde::Serialize;

use super::state::State;

#[derive(Serialize)]
pub(super) struct Health {
    local: Local,
    peers: Vec<Remote>,
    metrics: Totals,
}

/// What is told of this node and of its peers alike.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    node_id: String,
    alive: bool,
    reachable: bool,
    last_seen: Option<Timestamp>,
    roles: Vec<String>,
    digest: Option<Digest>,
    incarnation: Option<u64>,
    api_reachable: Option<bool>,
    task_running: Option<bool>,
    close_watch: Option<bool>,
}

#[derive(Serialize)]
struct Local {
    #[serde(flatten)]
    node: Node,
    /// The bulletin's stable generation of each plugin that this node has.
    generations: BTreeMap<PluginName, u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Remote {
    #[serde(flatten)]
    node: Node,
    address: SocketAddr,
    latency_ms: Option<f64>,
    suspicion: Option<SuspicionLevel>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Digest {
    epoch: u64,
    leader_id: String,
    map_version: u64,
    node_count: u32,
    generations_hash: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    active_peers: usize,
    total_messages_sent: u64,
    /// Of the reachable peers; zero with none.
    avg_latency_ms: f64,
}

impl Health {
    pub(super) fn of(state: &State, now: Time) -> Self {
        let detector = &state.mesh.detector;
        let latencies: Vec<_> = detector.reachable(now).filter_map(latency_ms).collect();
        let total_latency = latencies.iter().fold(0.0, |total, latency| total + latency);
        Self {
            local: Local::of(state, now),
            peers: detector.peers().iter().map(|peer| Remote::of(state, peer, now)).collect(),
            metrics: Totals {
                active_peers: state.active_peers(),
                total_messages_sent: detector.traffic().sent,
                avg_latency_ms: total_latency / latencies.len().max(1) as f64,
            },
        }
    }
}

impl Local {
    fn of(state: &State, now: Time) -> Self {
        let (report, digest) = (state.mesh.detector.report(now), state.mesh.detector.digest());
        let node = Node::new(state, &state.name, Some(report), Some(digest));
        let generation = |plugin: &PluginName| {
            let generation = state.mesh.gossip.generations()?.0.get(&Id::of(plugin.as_bytes()))?;
            Some((plugin.clone(), *generation))
        };
        Self {
            node: Node { alive: true, reachable: true, last_seen: Some(Timestamp::now()), ..node },
            generations: state.plugins.iter().filter_map(generation).collect(),
        }
    }
}

impl Remote {
    fn of(state: &State, peer: &Peer, now: Time) -> Self {
        let wall_time = |heard: Time| Timestamp::now().checked_sub(now - heard).ok();
        let node = Node {
            alive: peer.is_alive(),
            reachable: peer.is_reachable(now),
            last_seen: peer.last_heard().and_then(wall_time),
            ..Node::new(state, peer.name(), peer.report(), peer.digest())
        };
        let suspicion = peer.status_entry().map(|it| it.level);
        Self { node, address: peer.address(), latency_ms: latency_ms(peer), suspicion }
    }
}

impl Node {
    fn new(state: &State, name: &str, report: Option<Report>, digest: Option<StateDigest>) -> Self {
        Self {
            node_id: name.into(),
            alive: false,
            reachable: false,
            last_seen: None,
            roles: state.roles.get(name).cloned().unwrap_or_default(),
            digest: digest.map(Digest::from),
            incarnation: report.map(|it| it.incarnation),
            api_reachable: report.map(|it| it.api_reachable),
            task_running: report.map(|it| it.task_running),
            close_watch: report.map(|it| it.close_watch),
        }
    }
}

impl From<StateDigest> for Digest {
    fn from(digest: StateDigest) -> Self {
        Self {
            epoch: digest.epoch,
            leader_id: digest.leader.to_string(),
            map_version: digest.version,
            node_count: digest.node_count,
            generations_hash: digest.generations.to_string(),
        }
    }
}

fn latency_ms(peer: &Peer) -> Option<f64> {
    peer.latency().map(|latency| latency.as_micros() as f64 / 1000.0)
}
