//! One node's side of the heartbeat protocol: when to send, and what to make of what comes.

use std::collections::VecDeque;
use std::net::SocketAddr;

use refit_protocol::{Id, KeyError, NodeKey, StateDigest};

use crate::outbox::Outbox;
use crate::packet::{Kind, Sealed};
use crate::{
    Announcement, BootId, Contact, Dropped, Event, Peer, Report, Rider, Settings, Time, Traffic,
    Transmit,
};

/// What a fresh beat brings for the digest's subscriber.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heard {
    pub peer: Id,
    pub digest: StateDigest,
    pub rider: Option<Rider>,
}

/// The failure detector. After any call that takes the time, drain [`Self::poll_transmit`] and
/// [`Self::poll_event`], and arm a timer for [`Self::poll_timeout`].
pub struct Detector {
    settings: Settings,
    peers: Vec<Peer>,
    outbox: Outbox,
    events: VecDeque<Event>,
    next_beat: Time,
}

impl Detector {
    /// A detector for the named node, with no peers yet.
    pub fn new(now: Time, name: &str, boot: BootId, settings: Settings) -> Self {
        let outbox = Outbox::new(Id::of(name), boot);
        Self { settings, peers: Vec::new(), outbox, events: VecDeque::new(), next_beat: now }
    }

    /// Replaces the peers, keeping what is known of those that stay. Returns the names of those
    /// left out because their key is unusable.
    pub fn set_peers(
        &mut self,
        now: Time,
        own_key: &NodeKey,
        contacts: Vec<Contact>,
    ) -> Vec<(String, KeyError)> {
        self.peers.retain(|peer| contacts.iter().any(|contact| peer.is(contact)));
        let mut refused = Vec::new();
        for contact in contacts {
            if let Some(peer) = self.peers.iter_mut().find(|peer| peer.is(&contact)) {
                peer.listed_at(contact.address);
                continue;
            }
            let (own, settings) = (&self.outbox.stamper, self.settings);
            match own_key.pair_key(&contact.key) {
                Ok(key) => self.peers.push(Peer::new(now, contact, key, own, settings)),
                Err(error) => refused.push((contact.name, error)),
            }
        }
        refused
    }

    /// Changes what this node says about itself.
    pub fn announce(&mut self, now: Time, announcement: Announcement) {
        if self.outbox.announced.record(now, announcement) {
            // An overdue beat keeps its deadline, since `handle_timeout` detects a stall by it.
            self.next_beat = self.next_beat.min(now);
        }
    }

    /// Provides the digest for every beat from now on.
    pub fn set_digest(&mut self, digest: StateDigest) {
        self.outbox.digest = digest;
    }

    /// Sends a peer an extra beat, with a rider.
    pub fn send(&mut self, now: Time, peer: Id, rider: Rider) {
        if let Some(peer) = self.peers.iter().find(|it| it.id == peer) {
            self.outbox.send(now, peer, Kind::Beat, Some(rider));
        }
    }

    /// Says goodbye, and falls silent for good.
    pub fn leave(&mut self, now: Time) {
        // Nobody will be here to retry, so each goodbye goes twice.
        for peer in self.peers.iter().chain(&self.peers) {
            self.outbox.send(now, peer, Kind::Goodbye, None);
        }
        self.outbox.close();
    }

    /// Takes in a datagram. One that is dropped is counted, and changes nothing known of any peer.
    pub fn handle_packet(
        &mut self,
        now: Time,
        source: SocketAddr,
        packet: &[u8],
    ) -> Result<Heard, Dropped> {
        let outcome = self.receive(now, source, packet);
        match outcome {
            Ok(_) => self.outbox.traffic.accepted += 1,
            Err(reason) => self.outbox.traffic.count_drop(reason),
        }
        outcome
    }

    fn receive(&mut self, now: Time, source: SocketAddr, packet: &[u8]) -> Result<Heard, Dropped> {
        let sealed = Sealed::parse(packet)?;
        let peer = self.peers.iter_mut().find(|peer| peer.id == sealed.sender);
        let peer = peer.ok_or(Dropped::Stranger)?;
        let beat = sealed.open(self.outbox.sender, &peer.key)?;
        match peer.hear(now, source, &beat, &self.outbox.stamper, self.settings.timeout) {
            Ok(true) => self.outbox.send(now, peer, Kind::Beat, None),
            Ok(false) => {}
            Err(reason) => {
                if reason == Dropped::Unproven && peer.take_challenge(now, beat.kind) {
                    self.outbox.challenge(now, peer, source, &beat);
                }
                return Err(reason);
            }
        }
        peer.liveness.judge_isolation(now, self.outbox.announced.report(now).api_reachable);
        self.events.extend(peer.take_event());
        Ok(Heard { peer: peer.id, digest: beat.digest, rider: beat.rider })
    }

    /// Does whatever is due. Hand over waiting packets first, so that they are not taken for silence.
    pub fn handle_timeout(&mut self, now: Time) {
        let Some(deadline) = self.poll_timeout() else { return };
        let stalled = now > deadline + self.settings.stall_tolerance();
        let report = self.report(now);
        let beat_due = now >= self.next_beat;
        if beat_due {
            self.next_beat = now + self.settings.beat_interval(report.close_watch);
        }
        for peer in &mut self.peers {
            if stalled {
                peer.liveness.restart_timers(now);
            }
            peer.liveness.judge_silence(now);
            peer.liveness.judge_isolation(now, report.api_reachable);
            self.events.extend(peer.take_event());
            if peer.liveness.take_probe(now) {
                self.outbox.send(now, peer, Kind::Probe, None);
            } else if beat_due {
                self.outbox.send(now, peer, Kind::Beat, None);
            }
        }
    }

    /// When [`Self::handle_timeout`] is next due. None after the goodbye.
    pub fn poll_timeout(&self) -> Option<Time> {
        let deadlines = self.peers.iter().filter_map(|peer| peer.liveness.deadline());
        (!self.outbox.is_closed()).then(|| deadlines.fold(self.next_beat, Time::min))
    }

    /// The next packet to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.outbox.pop()
    }

    /// The next change of membership.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Every peer; there are at most [`crate::MAX_PEERS`].
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// The peer of this name.
    pub fn peer(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name() == name)
    }

    /// The peers that are known to hear this node.
    pub fn reachable(&self, now: Time) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(move |peer| peer.is_reachable(now))
    }

    /// What this node's beats say about it.
    pub fn report(&self, now: Time) -> Report {
        self.outbox.announced.report(now)
    }

    /// The digest on this node's beats.
    pub fn digest(&self) -> StateDigest {
        self.outbox.digest
    }

    /// Packet counts.
    pub fn traffic(&self) -> Traffic {
        self.outbox.traffic
    }
}
