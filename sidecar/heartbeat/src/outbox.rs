//! Builds, seals and queues this node's packets.

use std::collections::VecDeque;
use std::net::SocketAddr;

use refit_protocol::{Id, StateDigest};

use crate::announcement::Announced;
use crate::packet::{Beat, Echo, Kind};
use crate::session::Stamper;
use crate::{BootId, Peer, Rider, Time, Traffic};

/// A packet to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transmit {
    pub to: SocketAddr,
    pub packet: Vec<u8>,
}

pub(crate) struct Outbox {
    pub sender: Id,
    pub stamper: Stamper,
    pub announced: Announced,
    pub digest: StateDigest,
    pub traffic: Traffic,
    queue: VecDeque<Transmit>,
    closed: bool,
}

impl Outbox {
    pub(crate) fn new(sender: Id, boot: BootId) -> Self {
        Self {
            sender,
            stamper: Stamper::new(boot),
            announced: Announced::default(),
            digest: StateDigest::default(),
            traffic: Traffic::default(),
            queue: VecDeque::new(),
            closed: false,
        }
    }

    pub(crate) fn send(&mut self, now: Time, peer: &Peer, kind: Kind, rider: Option<Rider>) {
        let beat = self.beat(now, kind, peer.session.echo(now));
        self.push(peer, peer.address(), &Beat { rider, ..beat });
    }

    /// Answers to where the unproven beat came from, so that a peer that moved is found at once.
    pub(crate) fn challenge(
        &mut self,
        now: Time,
        peer: &Peer,
        source: SocketAddr,
        unproven: &Beat,
    ) {
        let echo = Echo { stamp: unproven.stamp, held_micros: 0 };
        let beat = self.beat(now, Kind::Challenge, Some(echo));
        self.push(peer, source, &beat);
    }

    /// Queues nothing more, since a peer takes any packet after a goodbye to mean that the node is
    /// back.
    pub(crate) fn close(&mut self) {
        self.closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn pop(&mut self) -> Option<Transmit> {
        self.queue.pop_front()
    }

    fn beat(&mut self, now: Time, kind: Kind, echo: Option<Echo>) -> Beat {
        let (stamp, report) = (self.stamper.next(now), self.announced.report(now));
        Beat { kind, stamp, echo, report, digest: self.digest, rider: None }
    }

    fn push(&mut self, peer: &Peer, to: SocketAddr, beat: &Beat) {
        if !self.closed {
            let packet = beat.seal(self.sender, peer.id, &peer.key);
            self.traffic.sent += 1;
            self.traffic.sent_bytes += packet.len() as u64;
            self.queue.push_back(Transmit { to, packet });
        }
    }
}
