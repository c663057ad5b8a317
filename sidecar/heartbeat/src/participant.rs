//! The detector and the gossip together, in the terms of a NodeCapability.

use std::net::SocketAddr;
use std::sync::Arc;

use refit_api::{NodeCapabilitySpec, SignedBulletin, Suspicion, SuspicionLevel};
use refit_protocol::{BadSignature, Generations, KeyError, NodeKey, Signed};

use crate::{BootId, Contact, Detector, Dropped, Gossip, Level, Peer, Settings, Time};

/// One node's part in the mesh.
pub struct Participant {
    pub detector: Detector,
    pub gossip: Gossip,
    key: Arc<NodeKey>,
}

/// An entry of a node's spec that was left out.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("peer {0}: its address is not IP:PORT")]
    PeerAddress(String),
    #[error("peer {0}: its public key is unusable: {1}")]
    PeerKey(String, KeyError),
    #[error("operator key {0}: {1}")]
    OperatorKey(String, KeyError),
    #[error("the bulletin in spec.bulletin: {0}")]
    Bulletin(BadSignature),
}

impl Participant {
    /// Its clock starts at zero.
    pub fn new(name: &str, key: Arc<NodeKey>, boot: BootId, settings: Settings) -> Self {
        let detector = Detector::new(Time::ZERO, name, boot, settings);
        Self { detector, gossip: Gossip::default(), key }
    }

    /// Takes the peers, the operator's keys and the bulletin. A bad entry spoils no other.
    pub fn observe(&mut self, now: Time, spec: &NodeCapabilitySpec) -> Vec<Unusable> {
        let mut unusable = Vec::new();
        let contacts = spec.peers.iter().map(contact);
        let contacts = contacts.filter_map(|it| it.map_err(|why| unusable.push(why)).ok());
        let refused = self.detector.set_peers(now, &self.key, contacts.collect());
        unusable.extend(refused.into_iter().map(|(peer, why)| Unusable::PeerKey(peer, why)));

        let keys = spec.operator_keys.iter().filter_map(|key| {
            key.parse().map_err(|why| unusable.push(Unusable::OperatorKey(key.clone(), why))).ok()
        });
        self.gossip.trust(&mut self.detector, keys.collect());
        let refusal = spec.bulletin.as_ref().and_then(|it| self.publish(now, it).err());
        unusable.extend(refusal.map(Unusable::Bulletin));
        unusable
    }

    fn publish(&mut self, now: Time, stored: &SignedBulletin) -> Result<(), BadSignature> {
        let generations = Generations::from(&stored.bulletin);
        self.gossip.publish(now, &mut self.detector, Signed::try_from(stored)?, generations)
    }

    /// Takes in a datagram.
    pub fn receive(&mut self, now: Time, source: SocketAddr, packet: &[u8]) -> Result<(), Dropped> {
        let heard = self.detector.handle_packet(now, source, packet)?;
        self.gossip.hear(now, &mut self.detector, heard);
        Ok(())
    }

    /// What belongs in `status.suspicions`, sorted by node.
    pub fn suspicions(&self) -> Vec<Suspicion> {
        let peers = self.detector.peers().iter();
        let mut suspicions: Vec<_> = peers.filter_map(Peer::status_entry).collect();
        suspicions.sort_by(|a, b| a.node.cmp(&b.node));
        suspicions
    }
}

fn contact(peer: &refit_api::Peer) -> Result<Contact, Unusable> {
    let name = || peer.name.to_string();
    Ok(Contact {
        name: name(),
        address: peer.address.parse().map_err(|_| Unusable::PeerAddress(name()))?,
        key: peer.public_key.parse().map_err(|why| Unusable::PeerKey(name(), why))?,
    })
}

impl Peer {
    /// Its entry in `status.suspicions`, while it is suspected.
    pub fn status_entry(&self) -> Option<Suspicion> {
        let held = self.suspicion()?;
        let level = match held.level {
            Level::Quiet => SuspicionLevel::Quiet,
            Level::Isolated => SuspicionLevel::Isolated,
            Level::Suspected => SuspicionLevel::Suspected,
            Level::Evicted => SuspicionLevel::Evicted,
            Level::Left => SuspicionLevel::Left,
        };
        Some(Suspicion { node: self.name().into(), incarnation: held.incarnation, level })
    }
}
