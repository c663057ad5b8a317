//! The agent's peers, as carriers of its statements and as callers with their own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Forwarded, Lapse, NodeName, Peer, Statement};
use refit_protocol::{NodeKey, verify_statement};

use super::world::World;
use crate::{Event, Refusal};

#[derive(Default)]
pub(super) struct Peers {
    pub(super) listed: Vec<Peer>,
    pub(super) down: Vec<NodeName>,
    pub(super) carrying: BTreeMap<NodeName, Vec<Statement>>,
    /// Every statement that was ever offered to any peer.
    pub(super) heard: Vec<Statement>,
    pub(super) offers: usize,
    pub(super) refusal: Option<Refusal>,
}

impl Peers {
    pub(super) fn names(&self) -> impl Iterator<Item = NodeName> {
        self.listed.iter().map(|peer| peer.name.clone())
    }

    /// Says whether the peer has stored them.
    pub(super) fn carry(&mut self, peer: NodeName, offer: &[Forwarded], key: &str) -> bool {
        let statements: Vec<_> =
            offer.iter().map(|forwarded| verify_statement(forwarded, key).unwrap()).collect();
        self.offers += 1;
        self.heard.extend(statements.clone());
        let is_up = !self.down.contains(&peer);
        self.carrying.extend(is_up.then_some((peer, statements)));
        is_up
    }
}

fn name_of(peer: u8) -> NodeName {
    format!("peer-{peer}").into()
}

fn key_of(peer: u8) -> NodeKey {
    NodeKey::from_bytes(&[peer; 32]).unwrap()
}

pub(super) fn lapse_of(peer: u8, exit_code: u8) -> Forwarded {
    let lapse = Lapse {
        at: Timestamp::UNIX_EPOCH,
        message: format!("exit {exit_code}").into(),
        during: None,
        first: None,
    };
    let statement = Statement::Lapse { plugin: "motd".into(), revision: "motd-1".into(), lapse };
    key_of(peer).sign_statement(&name_of(peer), &statement)
}

impl World {
    /// They are `peer-0` and up.
    pub(super) fn add_peers(&mut self, count: u8) {
        let peer = |number| Peer {
            name: name_of(number),
            address: format!("127.0.1.{number}:9092"),
            public_key: key_of(number).public().to_string(),
            roles: Vec::new(),
        };
        self.peers.listed = (0..count).map(peer).collect();
        self.api.edit_node(|node| node.spec.peers.clone_from(&self.peers.listed));
        self.settle();
    }

    pub(super) fn offer_from(
        &mut self,
        peer: u8,
        statements: Vec<Forwarded>,
    ) -> Result<(), Refusal> {
        self.tell(Event::Offer { caller: key_of(peer).public().verifying_key(), statements });
        self.peers.refusal.take().map_or(Ok(()), Err)
    }
}
