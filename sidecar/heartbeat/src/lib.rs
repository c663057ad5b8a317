//! Failure detector and gossip, with no sockets or clocks.
//!
//! A [`Detector`] takes packets and the time (`handle_*`), and gives packets, events and its next
//! deadline (`poll_*`). Every beat carries a digest: a provider sets it with
//! [`Detector::set_digest`], and a subscriber gets each peer's as a [`Heard`]. [`Gossip`] is both,
//! and spreads the operator's bulletin that way. A [`Participant`] holds the two for one node.
//! [`rings`] decides who watches whom.

mod announcement;
mod detector;
mod event;
mod gossip;
mod liveness;
mod outbox;
mod packet;
mod participant;
mod peer;
mod rings;
mod session;
mod settings;
mod time;
mod traffic;

pub use announcement::Announcement;
pub use detector::{Detector, Heard};
pub use event::{Change, Event};
pub use gossip::Gossip;
pub use liveness::{Level, Suspicion};
pub use outbox::Transmit;
pub use packet::{BootId, MAX_PACKET, Report, Rider};
pub use participant::{Participant, Unusable};
pub use peer::{Contact, Peer};
pub use rings::{MAX_PEERS, Member, rings};
pub use settings::{InvalidSettings, Settings};
pub use time::Time;
pub use traffic::{Dropped, Traffic};
