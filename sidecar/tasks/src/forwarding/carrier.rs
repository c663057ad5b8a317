//! The statements that this node publishes for its peers: whose, how many, how often, how long.

use std::{collections::BTreeMap, time::Duration};

use refit_api::{Forwarded, MAX_FORWARDED, MAX_STATEMENT_LENGTH, NodeName, Peer};
use refit_protocol::{NodePublicKey, VerifyingKey, verify_statement};

use super::limits::{LEASE, MAX_OFFERED};
use crate::Now;

/// Peers can cause `BURST` writes at once, and then one in each `PACE`.
const BURST: u32 = 4;
const PACE: Duration = Duration::from_secs(10);

/// Why an offer was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the caller is not one of this node's peers")]
    Stranger,
    #[error("an offer has at most {MAX_OFFERED} statements of {MAX_STATEMENT_LENGTH} bytes")]
    TooLarge,
    #[error("a statement is not the caller's own, signed by its key")]
    NotSigned,
    #[error("this node carries no more than {MAX_FORWARDED} statements")]
    Full,
    #[error("this node does not reach the API server either")]
    CutOff,
}

#[derive(Debug, Default)]
pub(crate) struct Carrier {
    /// Each peer's statements, and the uptime at which their lease ends.
    held: BTreeMap<NodeName, (Vec<Forwarded>, Duration)>,
    shown: Vec<Forwarded>,
    /// The rate limiter's clock: each write moves it on by `PACE`, and it may run at most `BURST`
    /// writes ahead of the uptime.
    paid_until: Duration,
}

impl Carrier {
    pub(crate) fn accept(
        &mut self,
        caller: &VerifyingKey,
        statements: Vec<Forwarded>,
        peers: &[Peer],
        is_cut_off: bool,
        now: Now,
    ) -> Result<(), Refusal> {
        let is_caller = |peer: &&Peer| {
            peer.public_key.parse::<NodePublicKey>().is_ok_and(|it| it.verifying_key() == *caller)
        };
        let Peer { name, public_key, .. } =
            peers.iter().find(is_caller).ok_or(Refusal::Stranger)?;
        let is_too_long = |it: &Forwarded| it.statement.len() > MAX_STATEMENT_LENGTH;
        let is_own = |it: &Forwarded| it.node == *name && verify_statement(it, public_key).is_ok();
        let others = self.statements().filter(|it| it.node != *name).count();
        if statements.is_empty() {
            self.held.remove(name);
        } else if statements.len() > MAX_OFFERED || statements.iter().any(is_too_long) {
            return Err(Refusal::TooLarge);
        } else if !statements.iter().all(is_own) {
            return Err(Refusal::NotSigned);
        } else if others + statements.len() > MAX_FORWARDED {
            return Err(Refusal::Full);
        } else if is_cut_off {
            return Err(Refusal::CutOff);
        } else {
            self.held.insert(name.clone(), (statements, now.uptime + LEASE));
        }
        Ok(())
    }

    /// What the node's status should carry now.
    pub(crate) fn show(&mut self, now: Now) -> Vec<Forwarded> {
        self.held.retain(|_, (_, until)| *until > now.uptime);
        if self.next_write().is_some_and(|at| at <= now.uptime) {
            self.paid_until = self.paid_until.max(now.uptime) + PACE;
            self.shown = self.statements().cloned().collect();
        }
        self.shown.clone()
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Duration> {
        self.held.values().map(|(_, until)| *until).chain(self.next_write())
    }

    fn next_write(&self) -> Option<Duration> {
        self.statements()
            .ne(&self.shown)
            .then(|| self.paid_until.saturating_sub(PACE * (BURST - 1)))
    }

    fn statements(&self) -> impl Iterator<Item = &Forwarded> {
        self.held.values().flat_map(|(statements, _)| statements)
    }
}
