//! What the bulletin says, and which nodes are handed it to pass on.

use std::{collections::BTreeSet, time::Duration};

use refit_api::{Bulletin, MAX_GENERATIONS, MAX_REVOKED, NodeName, SignedBulletin, TaskName};

use crate::{Leader, observe::NodeView, output::Output, round::Round};

/// How many nodes are handed a bulletin to pass on.
const RELAYS: usize = 3;
/// How long a routine bulletin waits to share a write with a dispatch.
const WAIT_FOR_A_DISPATCH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Publisher {
    latest: Option<SignedBulletin>,
}

pub(crate) struct Delivery<'a> {
    pub(crate) bulletin: &'a SignedBulletin,
    pub(crate) relays: BTreeSet<&'a NodeName>,
}

impl Publisher {
    pub(crate) fn plan<'a>(
        &'a mut self,
        round: &Round<'a>,
        leader: &Leader,
        output: &Output<'a>,
    ) -> Delivery<'a> {
        let bulletin = self.revise(round, leader, output);
        let online = || round.nodes.values().filter(|node| node.is_online());
        let has_it = |it: &NodeView| handed_to(it) == Some(bulletin);
        let revoked = &bulletin.bulletin.revoked;

        // A revoked node may have lost the API server, so its own peers are told directly, once.
        let mut relays = BTreeSet::new();
        for (&node, installs) in &output.revoked {
            for install in installs.iter().filter(|it| revoked.contains(it)) {
                let peers = online_peers(round, node).take(RELAYS);
                let untold = peers.filter(|it| !revoked_at(it).contains(install));
                relays.extend(untold.map(|it| it.name));
            }
        }
        if !online().any(has_it) {
            let edition = ("bulletin", bulletin.bulletin.version);
            if !output.dispatches.is_empty() {
                relays.extend(output.dispatches.keys().take(RELAYS));
            } else if round.timers.lasted(edition, WAIT_FOR_A_DISPATCH) {
                relays.extend(online().take(RELAYS).map(|node| node.name));
            }
        }
        // A node whose kubelet is not Ready is dispatched nothing, and may have no peer to tell it.
        // So each node's own object is kept right about which of its installs are revoked.
        let misinformed = round.nodes.values().filter(|it| is_misinformed(it, revoked));
        relays.extend(misinformed.map(|it| it.name));
        Delivery { bulletin, relays }
    }

    /// The latest bulletin if its content is still current, or else a new one with the next
    /// version.
    fn revise(&mut self, round: &Round, leader: &Leader, output: &Output) -> &SignedBulletin {
        let latest = self.latest.take().or_else(|| {
            let stored =
                round.fleet.node_capabilities.values().filter_map(|r| r.spec.bulletin.as_ref());
            let ours = stored.filter(|signed| signed.bulletin.epoch == leader.epoch);
            ours.max_by_key(|signed| signed.bulletin.version).cloned()
        });
        let generations = (round.fleet.releases.values())
            .filter(|release| release.status.stable_revision.is_some())
            .filter_map(|it| Some((it.name.clone(), it.status.ledger.as_ref()?.stable_generation)))
            .take(MAX_GENERATIONS)
            .collect();
        let revoked = output.revoked.values().flatten().take(MAX_REVOKED).cloned().collect();
        let next = Bulletin {
            epoch: leader.epoch,
            version: latest.as_ref().map_or(0, |signed| signed.bulletin.version) + 1,
            leader: leader.name.clone(),
            node_count: round.nodes.len() as u32,
            generations,
            revoked,
        };
        let current = latest.filter(|SignedBulletin { bulletin, .. }| {
            (&bulletin.generations, &bulletin.revoked, bulletin.node_count)
                == (&next.generations, &next.revoked, next.node_count)
        });
        self.latest.insert(current.unwrap_or_else(|| leader.key.sign_bulletin(next)))
    }
}

fn online_peers<'r, 'a>(
    round: &'r Round<'a>,
    node: &str,
) -> impl Iterator<Item = &'r NodeView<'a>> {
    let peers = round.nodes[node].capability.into_iter().flat_map(|it| &it.spec.peers);
    peers.filter_map(|peer| round.nodes.get(&*peer.name)).filter(|it| it.is_online())
}

fn handed_to<'a>(node: &NodeView<'a>) -> Option<&'a SignedBulletin> {
    node.capability?.spec.bulletin.as_ref()
}

fn revoked_at<'a>(node: &NodeView<'a>) -> &'a [TaskName] {
    handed_to(node).map_or(&[], |it| &it.bulletin.revoked)
}

/// Whether the node's copy of the bulletin differs from `revoked` about one of the node's own tasks.
/// Other differences are not worth a write, or each edition would rewrite every revoked node.
fn is_misinformed(node: &NodeView, revoked: &[TaskName]) -> bool {
    let stored = revoked_at(node);
    let differs = |task: &TaskName| stored.contains(task) != revoked.contains(task);
    let mut outcomes = node.status().into_iter().flat_map(|it| &it.outcomes);
    stored != revoked
        && (outcomes.any(|it| differs(&it.task)) || node.tasks.iter().any(|it| differs(&it.id())))
}
