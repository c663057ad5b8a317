//! Each node's liveness: from what its peers report, else from the readiness of its Node.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Liveness, SuspicionLevel};

use super::node::{NodeView, Nodes};

/// For each suspected node, the peers that suspect it, and at which level.
type Suspicions<'a> = BTreeMap<&'a str, Vec<(&'a str, SuspicionLevel)>>;

/// One for each of `nodes`, in their order. A node that has not registered has none.
pub(crate) fn assess(nodes: &Nodes) -> Vec<Option<Liveness>> {
    let reports = valid_reports(nodes);
    let suspect = |absent: &BTreeSet<&str>| -> BTreeMap<&str, SuspicionLevel> {
        (reports.iter())
            .filter_map(|(&name, said)| {
                Some((name, agreed_level(&nodes[name], said, nodes, absent)?))
            })
            .collect()
    };
    // A suspected observer may never report, so the second pass does not wait for it.
    let suspected = suspect(&suspect(&BTreeSet::new()).into_keys().collect());

    let liveness = |node: &NodeView| {
        let status = node.status().filter(|status| status.system.is_some())?;
        let name = &**node.name;
        // Observers forget an eviction when they restart, so one report is enough to keep a node
        // Offline.
        let mut levels = reports.get(name).into_iter().flatten().map(|(_, level)| *level);
        let upheld = status.liveness == Some(Liveness::Offline)
            && levels.any(|it| it == SuspicionLevel::Evicted);
        Some(match suspected.get(name) {
            _ if status.stopped => Liveness::Left,
            Some(SuspicionLevel::Left) => Liveness::Left,
            Some(SuspicionLevel::Evicted) => Liveness::Offline,
            _ if upheld || !node.is_up() => Liveness::Offline,
            Some(_) => Liveness::Suspect,
            // No variant can be chosen for a node whose runtime has never been known.
            None if node.runtime().is_none() => Liveness::Suspect,
            None => Liveness::Online,
        })
    };
    nodes.values().map(liveness).collect()
}

/// Leaves out what the suspect has refuted, and what comes from a node that is not its peer.
fn valid_reports<'a>(nodes: &Nodes<'a>) -> Suspicions<'a> {
    let mut reports = Suspicions::new();
    for (&observer, view) in nodes {
        for suspicion in view.status().iter().flat_map(|status| &status.suspicions) {
            let stands = nodes.get(&*suspicion.node).is_some_and(|suspect| {
                suspect.status().is_some_and(|status| status.incarnation <= suspicion.incarnation)
                    && observers(suspect).any(|peer| peer == observer)
            });
            if stands {
                reports.entry(&suspicion.node).or_default().push((observer, suspicion.level));
            }
        }
    }
    reports
}

fn observers<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    node.capability.into_iter().flat_map(|it| &it.spec.peers).map(|peer| &*peer.name)
}

/// The highest level that two observers report. One is enough if no other observer is able to
/// report.
fn agreed_level(
    suspect: &NodeView,
    reports: &[(&str, SuspicionLevel)],
    nodes: &Nodes,
    absent: &BTreeSet<&str>,
) -> Option<SuspicionLevel> {
    let is_present = |peer: &str| {
        !absent.contains(peer)
            && nodes.get(peer).is_some_and(|peer| {
                peer.is_up() && peer.status().is_some_and(|status| !status.stopped)
            })
    };
    let has_reported = |peer: &str| reports.iter().any(|(observer, _)| *observer == peer);
    let witnesses =
        observers(suspect).filter(|peer| is_present(peer) || has_reported(peer)).count();
    let mut levels: Vec<_> = reports.iter().map(|(_, level)| *level).collect();
    levels.sort();
    levels.iter().rev().nth(witnesses.clamp(1, 2) - 1).copied()
}
