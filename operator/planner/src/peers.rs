//! Each node's peers, worked out again only when the membership changes.

use std::collections::BTreeMap;

use refit_api::{NodeName, Peer};
use refit_heartbeat::{Member, rings};

use crate::hash::memory_hash;
use crate::observe::{NodeView, Nodes};

#[derive(Default)]
pub(crate) struct Topology {
    membership: u64,
    pub(crate) peers: BTreeMap<NodeName, Vec<Peer>>,
}

/// What a node's peers need to know of it.
#[derive(Hash)]
struct PeerInfo<'a> {
    name: &'a NodeName,
    zone: Option<&'a str>,
    address: &'a str,
    public_key: &'a str,
    roles: &'a [String],
}

impl<'a> PeerInfo<'a> {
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
    /// Offline nodes stay members. Otherwise each eviction would change the peers whose reports
    /// caused it.
    pub(crate) fn update(&mut self, nodes: &Nodes) {
        let members: Vec<_> = nodes.values().filter_map(PeerInfo::of).collect();
        let membership = memory_hash(&members);
        if membership == self.membership {
            return;
        }
        let by_name: BTreeMap<&str, _> =
            members.iter().map(|member| (&**member.name, member)).collect();
        let rings =
            rings(members.iter().map(|member| Member { name: member.name, zone: member.zone }));
        self.membership = membership;
        self.peers = (rings.into_iter())
            .map(|(name, peers)| {
                (name.into(), peers.iter().map(|p| by_name[p].to_peer()).collect())
            })
            .collect();
    }
}
