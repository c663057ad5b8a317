//! Spreads the newest signed bulletin, as the provider and the subscriber of the digest.

use std::time::Duration;

use refit_protocol::{
    BadSignature, Generations, Id, MAX_GENERATIONS, Notice, Signed, StateDigest, Verified,
    VerifyingKey,
};

use crate::packet::PAGE;
use crate::{Detector, Heard, Peer, Rider, Time};

/// The least time between two hints that this node's view is stale.
const HINT_GAP: Duration = Duration::from_secs(60);

/// The newest bulletin that this node has verified, which it passes to peers that are behind.
#[derive(Default)]
pub struct Gossip {
    trusted: Vec<VerifyingKey>,
    bulletin: Option<Verified<Notice>>,
    /// The bulletin's generations, or the pages of them that have come so far.
    generations: Generations,
    complete: bool,
    stale: bool,
    next_hint: Time,
    refused: u64,
}

impl Gossip {
    /// Sets the keys that may sign bulletins. One signed by a key that is gone is forgotten, so
    /// that a stolen key's high epoch does not outlive the key.
    pub fn trust(&mut self, detector: &mut Detector, keys: Vec<VerifyingKey>) {
        if keys != self.trusted {
            self.bulletin =
                self.bulletin.take().and_then(|it| it.signed().clone().verify(&keys).ok());
            self.trusted = keys;
            detector.set_digest(self.digest());
        }
    }

    /// Takes a bulletin straight from the operator. One that is no newer is ignored.
    pub fn publish(
        &mut self,
        now: Time,
        detector: &mut Detector,
        bulletin: Signed<Notice>,
        generations: Generations,
    ) -> Result<(), BadSignature> {
        let adopted = self.adopt(detector, bulletin)?;
        if generations.hash() == self.digest().generations {
            (self.generations, self.complete) = (generations, true);
        }
        if adopted {
            self.push(now, detector);
        }
        Ok(())
    }

    /// Acts on a peer's digest and rider.
    ///
    /// A rider is answered only if it asks for something or brings progress. So two nodes that
    /// cannot agree trade one rider for each beat, and no more.
    pub fn hear(&mut self, now: Time, detector: &mut Detector, heard: Heard) {
        let Heard { peer, digest, rider } = heard;
        let same_table = digest.generations == self.digest().generations;
        match rider {
            Some(Rider::Bulletin(bulletin)) => self.hear_bulletin(now, detector, peer, bulletin),
            Some(Rider::AskGenerations { from }) if same_table && self.complete => {
                let page = self.generations.0.iter().skip(from).take(PAGE);
                let entries = page.map(|(&name, &generation)| (name, generation)).collect();
                detector.send(now, peer, Rider::Generations { from, entries });
            }
            Some(Rider::Generations { from, entries }) if same_table => {
                self.hear_page(now, detector, peer, from, entries);
            }
            None if self.digest().is_newer_than(&digest) => self.push_to(now, detector, peer),
            None if same_table => self.ask(now, detector, peer),
            _ => {}
        }
        // A peer sends its bulletin along with its first newer digest. So if the peer is still
        // ahead, that bulletin was lost or this node refused its signature.
        if digest.is_newer_than(&self.digest()) && now >= self.next_hint {
            (self.stale, self.next_hint) = (true, now + HINT_GAP);
        }
    }

    /// The newest verified bulletin.
    pub fn bulletin(&self) -> Option<&Verified<Notice>> {
        self.bulletin.as_ref()
    }

    /// That bulletin's generations, once they have all come and match its hash.
    pub fn generations(&self) -> Option<&Generations> {
        (self.bulletin.is_some() && self.complete).then_some(&self.generations)
    }

    /// How many bulletins had a bad signature.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Whether a peer was ahead of this node since the last call; true at most once a minute.
    /// The operator's keys may have changed, so the caller should read them again.
    pub fn poll_stale(&mut self) -> bool {
        std::mem::take(&mut self.stale)
    }

    fn digest(&self) -> StateDigest {
        self.bulletin.as_ref().map(|bulletin| bulletin.digest).unwrap_or_default()
    }

    /// Says whether the bulletin was news. Only news costs a signature check.
    fn adopt(
        &mut self,
        detector: &mut Detector,
        offer: Signed<Notice>,
    ) -> Result<bool, BadSignature> {
        let (old, new) = (self.digest(), offer.message.digest);
        if !new.is_newer_than(&old) {
            return Ok(false);
        }
        self.bulletin = Some(offer.verify(&self.trusted).inspect_err(|_| self.refused += 1)?);
        if new.generations != old.generations {
            self.generations.0.clear();
            self.complete = self.generations.hash() == new.generations;
        }
        detector.set_digest(new);
        Ok(true)
    }

    fn push(&self, now: Time, detector: &mut Detector) {
        let behind =
            |peer: &&Peer| peer.digest().is_some_and(|it| self.digest().is_newer_than(&it));
        for peer in detector.peers().iter().filter(behind).map(|it| it.id).collect::<Vec<_>>() {
            self.push_to(now, detector, peer);
        }
    }

    fn push_to(&self, now: Time, detector: &mut Detector, peer: Id) {
        if let Some(bulletin) = &self.bulletin {
            detector.send(now, peer, Rider::Bulletin(bulletin.signed().clone()));
        }
    }

    fn ask(&self, now: Time, detector: &mut Detector, peer: Id) {
        if self.bulletin.is_some() && !self.complete {
            detector.send(now, peer, Rider::AskGenerations { from: self.generations.0.len() });
        }
    }

    fn hear_bulletin(
        &mut self,
        now: Time,
        detector: &mut Detector,
        peer: Id,
        offer: Signed<Notice>,
    ) {
        if self.adopt(detector, offer) == Ok(true) {
            self.ask(now, detector, peer);
            self.push(now, detector);
        }
    }

    /// A table that ends with the wrong hash is thrown away, and asked for again at the next beat.
    fn hear_page(
        &mut self,
        now: Time,
        detector: &mut Detector,
        peer: Id,
        from: usize,
        entries: Vec<(Id, u64)>,
    ) {
        if self.complete || from != self.generations.0.len() {
            return;
        }
        self.generations.0.extend(entries);
        let length = self.generations.0.len();
        if self.generations.hash() == self.digest().generations {
            self.complete = true;
        } else if length == from + PAGE && length < MAX_GENERATIONS {
            self.ask(now, detector, peer);
        } else {
            self.generations.0.clear();
        }
    }
}
