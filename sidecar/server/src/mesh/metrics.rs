//! The facts of `/health`, and packet counts, read from the detector at each scrape.

use std::sync::Arc;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts};
use refit_heartbeat::{Dropped, Peer, Time};

use super::{driver::Driver, state::State};

/// Label values, and the number that goes with them.
type Samples = Vec<(Vec<String>, f64)>;

struct Family {
    /// One that ends in `_total` is a counter.
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    read: fn(&State, Time) -> Samples,
}

const FAMILIES: &[Family] = &[
    Family {
        name: "refit_peer_alive",
        help: "Whether a fresh packet came from the peer within the timeout.",
        labels: &["peer"],
        read: |state, _| per_peer(state, |peer| Some(peer.is_alive().into())),
    },
    Family {
        name: "refit_peer_reachable",
        help: "Whether the peer echoed a packet of this node's within the timeout.",
        labels: &["peer"],
        read: |state, now| per_peer(state, |peer| Some(peer.is_reachable(now).into())),
    },
    Family {
        name: "refit_peer_silence_seconds",
        help: "The time since the peer's last heartbeat.",
        labels: &["peer"],
        read: |state, now| per_peer(state, |peer| Some((now - peer.last_heard()?).as_secs_f64())),
    },
    Family {
        name: "refit_peer_latency_seconds",
        help: "The latest round trip to the peer.",
        labels: &["peer"],
        read: |state, _| per_peer(state, |peer| Some(peer.latency()?.as_secs_f64())),
    },
    Family {
        name: "refit_peer_suspicion",
        help: "1 for each peer that this node suspects.",
        labels: &["peer", "level"],
        read: |state, _| {
            let suspicions = state.mesh.suspicions().into_iter();
            suspicions
                .map(|it| (vec![it.node.to_string(), format!("{:?}", it.level)], 1.0))
                .collect()
        },
    },
    Family {
        name: "refit_peers_active",
        help: "How many peers are alive.",
        labels: &[],
        read: |state, _| single(state.active_peers() as u64),
    },
    Family {
        name: "refit_heartbeat_close_watch",
        help: "Whether this node is under close watch.",
        labels: &[],
        read: |state, now| single(state.mesh.detector.report(now).close_watch.into()),
    },
    Family {
        name: "refit_heartbeat_sent_total",
        help: "Packets sent.",
        labels: &[],
        read: |state, _| single(state.mesh.detector.traffic().sent),
    },
    Family {
        name: "refit_heartbeat_sent_bytes_total",
        help: "Bytes sent, without IP and UDP headers.",
        labels: &[],
        read: |state, _| single(state.mesh.detector.traffic().sent_bytes),
    },
    Family {
        name: "refit_heartbeat_accepted_total",
        help: "Packets accepted.",
        labels: &[],
        read: |state, _| single(state.mesh.detector.traffic().accepted),
    },
    Family {
        name: "refit_heartbeat_dropped_total",
        help: "Packets dropped. A few are Unproven or Stranger whenever a node starts.",
        labels: &["reason"],
        read: |state, _| {
            let traffic = state.mesh.detector.traffic();
            Dropped::ALL.map(|it| (vec![format!("{it:?}")], traffic.dropped(it) as f64)).into()
        },
    },
    Family {
        name: "refit_heartbeat_bulletin_epoch",
        help: "The leader epoch of this node's bulletin.",
        labels: &[],
        read: |state, _| single(state.mesh.detector.digest().epoch),
    },
    Family {
        name: "refit_heartbeat_bulletin_version",
        help: "The version of this node's bulletin, within its epoch.",
        labels: &[],
        read: |state, _| single(state.mesh.detector.digest().version),
    },
    Family {
        name: "refit_heartbeat_bulletins_refused_total",
        help: "Bulletins that no trusted operator key had signed.",
        labels: &[],
        read: |state, _| single(state.mesh.gossip.refused()),
    },
];

fn single(value: u64) -> Samples {
    vec![(Vec::new(), value as f64)]
}

fn per_peer(state: &State, read: impl Fn(&Peer) -> Option<f64>) -> Samples {
    let peers = state.mesh.detector.peers().iter();
    peers.filter_map(|peer| Some((vec![peer.name().into()], read(peer)?))).collect()
}

impl Family {
    /// Built anew for each scrape, so that a former peer leaves no series behind.
    fn filled(&self, samples: Samples) -> prometheus::Result<Box<dyn Collector>> {
        let options = Opts::new(self.name, self.help);
        if self.name.ends_with("_total") {
            let counters = CounterVec::new(options, self.labels)?;
            samples.iter().for_each(|(labels, n)| counters.with_label_values(labels).inc_by(*n));
            Ok(Box::new(counters))
        } else {
            let gauges = GaugeVec::new(options, self.labels)?;
            samples.iter().for_each(|(labels, n)| gauges.with_label_values(labels).set(*n));
            Ok(Box::new(gauges))
        }
    }
}

pub(super) struct Metrics {
    driver: Arc<Driver>,
    descriptions: Vec<Desc>,
}

impl Metrics {
    pub(super) fn new(driver: Arc<Driver>) -> prometheus::Result<Self> {
        let mut descriptions = Vec::new();
        for family in FAMILIES {
            descriptions.extend(family.filled(Samples::new())?.desc().into_iter().cloned());
        }
        Ok(Self { driver, descriptions })
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let read = |state: &State, now| FAMILIES.iter().map(|it| (it.read)(state, now)).collect();
        let samples: Vec<Samples> = self.driver.read(read);
        // `new` has shown that every family can be built.
        let filled = FAMILIES.iter().zip(samples).flat_map(|(family, it)| family.filled(it));
        filled.flat_map(|collector| collector.collect()).collect()
    }
}
