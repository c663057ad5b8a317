//! Everything that a node knows about one peer.

use std::net::SocketAddr;
use std::time::Duration;

use refit_protocol::{Id, NodePublicKey, PairKey, StateDigest};

use crate::event::Standing;
use crate::liveness::Liveness;
use crate::packet::{Beat, Kind};
use crate::session::{Session, Stamper};
use crate::{Dropped, Event, Report, Settings, Suspicion, Time};

/// The least time between two challenges to one peer, which bounds what a replay can cause.
const CHALLENGE_GAP: Duration = Duration::from_millis(100);

/// A peer as the API names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    pub name: String,
    pub address: SocketAddr,
    pub key: NodePublicKey,
}

/// A watched node. Every question is answered from memory, in constant time.
pub struct Peer {
    pub(crate) id: Id,
    pub(crate) key: PairKey,
    pub(crate) session: Session,
    pub(crate) liveness: Liveness,
    contact: Contact,
    /// Where its fresh packets come from. After a move, the API knows that later than we do.
    address: SocketAddr,
    digest: Option<StateDigest>,
    latency: Option<Duration>,
    reachable_until: Time,
    next_challenge: Time,
    standing: Standing,
}

impl Peer {
    /// Its node's name.
    pub fn name(&self) -> &str {
        &self.contact.name
    }

    /// Where beats to it go.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether a fresh packet came from it within the timeout.
    pub fn is_alive(&self) -> bool {
        self.liveness.is_alive()
    }

    /// Whether it echoed a packet of ours within the timeout.
    pub fn is_reachable(&self, now: Time) -> bool {
        now < self.reachable_until
    }

    /// When its last fresh packet came.
    pub fn last_heard(&self) -> Option<Time> {
        self.session.last_heard()
    }

    /// The latest round trip.
    pub fn latency(&self) -> Option<Duration> {
        self.latency
    }

    /// The digest on its last beat.
    pub fn digest(&self) -> Option<StateDigest> {
        self.digest
    }

    /// What its last beat said about itself.
    pub fn report(&self) -> Option<Report> {
        self.liveness.report()
    }

    /// How strongly this node suspects it.
    pub fn suspicion(&self) -> Option<Suspicion> {
        self.liveness.suspicion()
    }

    pub(crate) fn new(
        now: Time,
        contact: Contact,
        key: PairKey,
        own: &Stamper,
        settings: Settings,
    ) -> Self {
        Self {
            id: Id::of(&contact.name),
            key,
            session: Session::new(own),
            liveness: Liveness::new(now, settings),
            address: contact.address,
            contact,
            digest: None,
            latency: None,
            reachable_until: Time::ZERO,
            next_challenge: Time::ZERO,
            standing: Standing::NeverHeard,
        }
    }

    /// A name with another key is another machine.
    pub(crate) fn is(&self, contact: &Contact) -> bool {
        self.contact.name == contact.name && self.contact.key == contact.key
    }

    /// Follows a change of the address in the API. An unchanged one does not override the address
    /// learned from packets.
    pub(crate) fn listed_at(&mut self, address: SocketAddr) {
        if self.contact.address != address {
            self.contact.address = address;
            self.address = address;
        }
    }

    /// Takes in an authentic beat if it is fresh, and says whether it calls for one in return.
    pub(crate) fn hear(
        &mut self,
        now: Time,
        source: SocketAddr,
        beat: &Beat,
        own: &Stamper,
        timeout: Duration,
    ) -> Result<bool, Dropped> {
        let admitted = self.session.admit(now, beat, own, timeout)?;
        // A new run lifts the limit on challenges, so that a peer in a crash loop is not kept
        // waiting. That is safe, since a replay is never admitted.
        if admitted.new_run {
            self.next_challenge = now;
        }
        // Anyone can obtain a challenge by replaying a packet, and then send it on from their own
        // address. So a challenge's source is not taken for the peer's.
        if beat.kind != Kind::Challenge {
            self.address = source;
        }
        if admitted.round_trip.is_some() {
            self.latency = admitted.round_trip;
            self.reachable_until = now + timeout;
        }
        self.digest = Some(beat.digest);
        self.liveness.hear(now, beat.report, beat.kind == Kind::Goodbye);
        Ok(match beat.kind {
            Kind::Beat => admitted.new_run,
            Kind::Probe | Kind::Challenge => true,
            Kind::Goodbye => {
                self.reachable_until = now;
                false
            }
        })
    }

    /// Whether to answer an unproven beat. Challenges get no challenge, or two nodes could trade
    /// them for ever.
    pub(crate) fn take_challenge(&mut self, now: Time, unproven: Kind) -> bool {
        let due = matches!(unproven, Kind::Beat | Kind::Probe) && now >= self.next_challenge;
        if due {
            self.next_challenge = now + CHALLENGE_GAP;
        }
        due
    }

    /// The change in its standing since the last call.
    pub(crate) fn take_event(&mut self) -> Option<Event> {
        let standing = match (self.report(), self.suspicion()) {
            (None, _) => Standing::NeverHeard,
            (_, None) => Standing::Member,
            (_, Some(suspicion)) => Standing::Doubted(suspicion.level),
        };
        let change = std::mem::replace(&mut self.standing, standing).change_to(standing)?;
        Some(Event { peer: self.contact.name.clone(), change })
    }
}
