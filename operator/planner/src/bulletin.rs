//! What the bulletin says, and which nodes are handed it to pass on.

use std::{collections::BTreeSet, time::Duration};

use refit_api::{Bulletin, MAX_GENERATIONS, MAX_REVOKED, NodeName, SignedBulletin};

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

        // A revoked node may have lost the API server, so its own peers are told directly.
        let mut relays: BTreeSet<_> = (output.revoked.keys())
            .flat_map(|&node| round.nodes[&**node].capability)
            .map(|it| it.spec.peers.iter().filter_map(|peer| round.nodes.get(&*peer.name)))
            .flat_map(|peers| peers.filter(|it| it.is_online()).take(RELAYS).map(|it| it.name))
            .collect();
        if !online().any(has_it) {
            let edition = ("bulletin", bulletin.bulletin.version);
            if !output.dispatches.is_empty() {
                relays.extend(output.dispatches.keys().take(RELAYS));
            } else if round.timers.lasted(edition, WAIT_FOR_A_DISPATCH) {
                relays.extend(online().take(RELAYS).map(|node| node.name));
            }
        }
        // It may also have no peer that reaches it, and still reach the API server: a node whose
        // kubelet is not Ready counts as offline, and is dispatched nothing.
        relays.extend(output.revoked.keys());
        // A node that returns must not find a revocation that has been withdrawn meanwhile.
        let is_withdrawn = |task| !bulletin.bulletin.revoked.contains(task);
        let is_stale = |it: &&NodeView<'a>| {
            handed_to(it).is_some_and(|old| old.bulletin.revoked.iter().any(is_withdrawn))
        };
        relays.extend(round.nodes.values().filter(is_stale).map(|it| it.name));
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

fn handed_to<'a>(node: &NodeView<'a>) -> Option<&'a SignedBulletin> {
    node.capability?.spec.bulletin.as_ref()
}
