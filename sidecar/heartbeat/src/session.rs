//! Replay protection that needs no storage and no shared clock.
//!
//! Within one run of a peer, sequence numbers must rise. A new run is accepted only if it echoes a
//! recent packet of this node's current run, sent after the peer's previous run was accepted. No
//! recorded packet can do that, whichever side has restarted.

use std::time::Duration;

use crate::packet::{Beat, BootId, Echo, Stamp};
use crate::{Dropped, Time};

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// Stamps this node's packets.
pub(crate) struct Stamper {
    last: Stamp,
}

impl Stamper {
    pub(crate) fn new(boot: BootId) -> Self {
        Self { last: Stamp { boot, sequence: 0 } }
    }

    pub(crate) fn next(&mut self, now: Time) -> Stamp {
        self.last.sequence = micros(now).max(self.last.sequence + 1);
        self.last
    }
}

/// What one peer has proved.
pub(crate) struct Session {
    /// Its newest packet, and when that came.
    newest: Option<(Stamp, Time)>,
    /// Our last sequence number when its current run was accepted.
    floor: u64,
    /// Our newest sequence number that it has echoed.
    echoed: u64,
}

/// What a fresh packet shows.
pub(crate) struct Admitted {
    pub new_run: bool,
    /// Present if it echoes a packet of ours that none before it did.
    pub round_trip: Option<Duration>,
}

impl Session {
    pub(crate) fn new(own: &Stamper) -> Self {
        Self { newest: None, floor: own.last.sequence, echoed: own.last.sequence }
    }

    /// Records an authentic beat if it is fresh, and changes nothing otherwise.
    pub(crate) fn admit(
        &mut self,
        now: Time,
        beat: &Beat,
        own: &Stamper,
        max_age: Duration,
    ) -> Result<Admitted, Dropped> {
        let age = |echo: &Echo| now.saturating_sub(Duration::from_micros(echo.stamp.sequence));
        let echo =
            beat.echo.filter(|echo| echo.stamp.boot == own.last.boot && age(echo) <= max_age);
        let echo_after = |sequence| echo.filter(|echo| echo.stamp.sequence > sequence);

        let known = self.newest.filter(|(newest, _)| newest.boot == beat.stamp.boot);
        match known {
            Some((newest, _)) if beat.stamp.sequence > newest.sequence => {}
            Some(_) => return Err(Dropped::Replayed),
            None if echo_after(self.floor).is_some() => self.floor = own.last.sequence,
            None => return Err(Dropped::Unproven),
        }
        self.newest = Some((beat.stamp, now));

        let round_trip = echo_after(self.echoed).map(|echo| {
            self.echoed = echo.stamp.sequence;
            age(&echo).saturating_sub(Duration::from_micros(echo.held_micros))
        });
        Ok(Admitted { new_run: known.is_none(), round_trip })
    }

    /// The echo for the next packet to this peer.
    pub(crate) fn echo(&self, now: Time) -> Option<Echo> {
        self.newest.map(|(stamp, at)| Echo { stamp, held_micros: micros(now.saturating_sub(at)) })
    }

    pub(crate) fn last_heard(&self) -> Option<Time> {
        self.newest.map(|(_, at)| at)
    }
}
