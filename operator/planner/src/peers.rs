//! Each node's peers, worked out again only when the membership changes.

use std::collections::BTreeMap;

use refit_api::{NodeName, Peer};
use refit_heartbeat::{Member, rings};

use crate::{
    node::{NodeView, Nodes},
    timers,
};

#[derive(Default)]
pub(crate) struct Topology {
    membership: u64,
    pub(crate) peers: BTreeMap<NodeName, Vec<Peer>>,
}

/// What a node's peers need to know of it.
#[derive(Hash)]
struct Card<'a> {
    name: &'a NodeName,
    zone: Option<&'a str>,
    address: &'a str,
    public_key: &'a str,
    roles: &'a [String],
}

impl<'a> Card<'a> {
    fn of(node: &NodeView<'a>) -> Option<Self> {
        let status = node.status()?;
        Some(Self {
            name: node.name,
            zone: node.node.zone(),
            address: status.address.as_deref()?,
            public_key: status.public_key.as_deref()?,
            roles: &node.node.roles,
        })
    }

    fn to_peer(&self) -> Peer {
        Peer {
            name: self.name.clone(),
            address: self.address.into(),
            public_key: self.public_key.into(),
            roles: self.roles.into(),
        }
    }
}

impl Topology {
    /// Offline nodes stay members, or every verdict would rewrite the rings that produced it.
    pub(crate) fn update(&mut self, nodes: &Nodes) {
        let cards: Vec<_> = nodes.values().filter_map(Card::of).collect();
        let membership = timers::key(&cards);
        if membership == self.membership {
            return;
        }
        let by_name: BTreeMap<&str, _> = cards.iter().map(|card| (&**card.name, card)).collect();
        let rings = rings(cards.iter().map(|card| Member { name: card.name, zone: card.zone }));
        self.membership = membership;
        self.peers = (rings.into_iter())
            .map(|(name, peers)| {
                (name.into(), peers.iter().map(|p| by_name[p].to_peer()).collect())
            })
            .collect();
    }
}
