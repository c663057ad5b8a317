//! The wire format: `version | sender | beat, in postcard | tag`.
//!
//! The tag also covers the receiver's id, and is checked before the beat is decoded. Bytes after
//! the beat are ignored, so a later release can append fields.

use refit_protocol::{Id, Notice, PairKey, Signed, StateDigest, TAG_LEN};
use serde::{Deserialize, Serialize};

use crate::Dropped;

/// The largest packet. It crosses any IPv6 link without fragments.
pub const MAX_PACKET: usize = 1200;
/// The most generations in one [`Rider::Generations`].
pub(crate) const PAGE: usize = 48;
const VERSION: u8 = 1;

/// Tells one run of a sidecar from every other. It must be random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub [u8; 8]);

/// Identifies one packet. No two packets of a node have the same stamp, even across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub boot: BootId,
    /// The sender's clock in microseconds, raised where needed so that it never repeats. An echo
    /// of it therefore gives the round trip, with no record kept of what was sent.
    pub sequence: u64,
}

/// The last packet that the sender had from the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Echo {
    pub stamp: Stamp,
    /// The time between receiving that packet and sending this echo, which is no part of the round
    /// trip.
    pub held_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Beat,
    /// Asks for a beat at once.
    Probe,
    /// A probe in answer to an unproven packet, whose sender can prove itself by echoing it.
    Challenge,
    Goodbye,
}

/// What a node says about itself in every beat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub incarnation: u64,
    pub api_reachable: bool,
    pub task_running: bool,
    pub close_watch: bool,
    /// What is left of an announced restart or reboot, during which silence means nothing.
    pub away_seconds: u16,
}

/// What a beat can carry beside its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rider {
    Bulletin(Signed<Notice>),
    /// Asks for the generations of the sender's digest, from this position on.
    AskGenerations {
        from: usize,
    },
    /// A page of the generations of the sender's digest.
    Generations {
        from: usize,
        entries: Vec<(Id, u64)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Beat {
    pub kind: Kind,
    pub stamp: Stamp,
    pub echo: Option<Echo>,
    pub report: Report,
    pub digest: StateDigest,
    pub rider: Option<Rider>,
}

impl Beat {
    pub(crate) fn seal(&self, sender: Id, receiver: Id, key: &PairKey) -> Vec<u8> {
        let mut packet = postcard::to_extend(&(VERSION, sender, self), Vec::with_capacity(128))
            .expect("a beat is plain data");
        packet.extend(key.tag(&[&receiver.0, &packet]));
        packet
    }
}

/// A packet of the right shape, not yet authenticated.
pub(crate) struct Sealed<'a> {
    pub sender: Id,
    beat: &'a [u8],
    covered: &'a [u8],
    tag: &'a [u8; TAG_LEN],
}

impl<'a> Sealed<'a> {
    pub(crate) fn parse(packet: &'a [u8]) -> Result<Self, Dropped> {
        let (covered, tag) = packet.split_last_chunk().ok_or(Dropped::Malformed)?;
        match postcard::take_from_bytes(covered) {
            Ok(((VERSION, sender), beat)) if packet.len() <= MAX_PACKET => {
                Ok(Self { sender, beat, covered, tag })
            }
            _ => Err(Dropped::Malformed),
        }
    }

    pub(crate) fn open(&self, receiver: Id, key: &PairKey) -> Result<Beat, Dropped> {
        if !key.verifies(&[&receiver.0, self.covered], self.tag) {
            return Err(Dropped::Forged);
        }
        postcard::from_bytes(self.beat).map_err(|_| Dropped::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::{MAX_REVOKED, NodeKey, OperatorKey};

    use super::*;

    const YEAR_MICROS: u64 = 365 * 86_400 * 1_000_000;

    fn key() -> PairKey {
        NodeKey::generate().pair_key(&NodeKey::generate().public()).unwrap()
    }

    fn beat(sequence: u64, counter: u64, rider: Option<Rider>) -> Beat {
        let stamp = Stamp { boot: BootId([1; 8]), sequence };
        let report = Report {
            incarnation: counter,
            api_reachable: true,
            task_running: false,
            close_watch: false,
            away_seconds: u16::MAX,
        };
        let node_count = u32::MAX;
        let digest = StateDigest { epoch: counter, version: counter, node_count, ..<_>::default() };
        let echo = Some(Echo { stamp, held_micros: counter });
        Beat { kind: Kind::Beat, stamp, echo, report, digest, rider }
    }

    fn sealed(beat: &Beat, key: &PairKey) -> Vec<u8> {
        beat.seal(Id::of("a"), Id::of("b"), key)
    }

    #[test]
    fn the_largest_riders_fit_one_packet() {
        let digest = beat(0, u64::MAX, None).digest;
        let notice = Notice { digest, revoked: vec![Id::default(); MAX_REVOKED] };
        let entries = vec![(Id::default(), u64::MAX); PAGE];
        let key = key();
        for rider in [
            Rider::Bulletin(OperatorKey::generate().sign(notice)),
            Rider::Generations { from: usize::MAX, entries },
        ] {
            let beat = beat(u64::MAX, u64::MAX, Some(rider));
            let packet = sealed(&beat, &key);
            assert!(packet.len() <= MAX_PACKET);
            assert_eq!(Sealed::parse(&packet).unwrap().open(Id::of("b"), &key), Ok(beat));
        }
    }

    #[test]
    fn beats_keep_to_the_idle_budget_after_ten_years() {
        let packet = sealed(&beat(10 * YEAR_MICROS, 200_000_000, None), &key());
        assert!((packet.len() + 28) * crate::MAX_PEERS <= 165 * 5);
    }

    #[test]
    fn a_later_release_may_append_fields_but_its_other_formats_are_dropped() {
        let (key, beat) = (key(), beat(1, 1, None));
        let open_after = |change: fn(&mut Vec<u8>)| {
            let mut packet = sealed(&beat, &key);
            packet.truncate(packet.len() - TAG_LEN);
            change(&mut packet);
            packet.extend(key.tag(&[&Id::of("b").0, &packet]));
            Sealed::parse(&packet)?.open(Id::of("b"), &key)
        };
        let new_rider = |it: &mut Vec<u8>| drop(it.splice(it.len() - 1.., [1, 99]));
        assert_eq!(open_after(new_rider), Err(Dropped::Malformed));
        assert_eq!(open_after(|it| it[0] = VERSION + 1), Err(Dropped::Malformed));
        assert_eq!(open_after(|it| it.extend([1, 2, 3])), Ok(beat.clone()));
    }

    #[test]
    fn a_packet_opens_for_its_receiver_only() {
        let key = key();
        let packet = sealed(&beat(1, 1, None), &key);
        assert_eq!(Sealed::parse(&packet).unwrap().open(Id::of("c"), &key), Err(Dropped::Forged));
    }
}
