//! Finding one peer that gets this node's statements stored, and releasing it afterwards.

use std::{collections::BTreeSet, time::Duration};

use refit_api::{MAX_STATEMENT_LENGTH, NodeName, Peer, Statement, Suspicion};

use super::{
    Unsent,
    limits::{MAX_OFFERED, RENEW_AFTER},
};
use crate::{Identity, Now, Request, retry::Retry};

#[derive(Debug)]
pub(crate) struct Sender {
    offer: Offer,
    /// Every peer that was sent an offer. Even one whose offer timed out may hold the statements.
    asked: BTreeSet<NodeName>,
    /// The peers that have failed in this round.
    failed: Vec<NodeName>,
    retry: Retry,
    deadline: Option<Duration>,
}

#[derive(Debug)]
enum Offer {
    None,
    Sent { to: NodeName, statements: Vec<Statement> },
    Carried { statements: Vec<Statement>, renew_at: Duration },
}

impl Sender {
    pub(crate) fn new(asked: BTreeSet<NodeName>, retry: Retry) -> Self {
        Self { offer: Offer::None, asked, failed: Vec::new(), retry, deadline: None }
    }

    pub(crate) fn on_offered(&mut self, is_stored: bool, now: Now) {
        match std::mem::replace(&mut self.offer, Offer::None) {
            Offer::Sent { statements, .. } if is_stored => {
                self.retry.reset();
                self.offer = Offer::Carried { statements, renew_at: now.uptime + RENEW_AFTER };
            }
            Offer::Sent { to, .. } => self.failed.push(to),
            Offer::None | Offer::Carried { .. } => {}
        }
    }

    pub(crate) fn advance(
        &mut self,
        unsent: &Unsent,
        identity: &Identity,
        peers: &[Peer],
        suspicions: &[Suspicion],
        now: Now,
    ) -> Vec<Request> {
        self.deadline = None;
        let statements: Vec<_> = unsent.statements().take(MAX_OFFERED).collect();
        let due_at = match &self.offer {
            Offer::Sent { .. } => return Vec::new(),
            _ if unsent.cut_off_at().is_none() => return self.release(peers),
            _ if statements.is_empty() || peers.is_empty() => return Vec::new(),
            Offer::Carried { statements: held, renew_at } if *held == statements => Some(*renew_at),
            _ => unsent.cut_off_at().max(self.retry.deadline()),
        };
        if due_at > Some(now.uptime) {
            self.deadline = due_at;
            return Vec::new();
        }

        let untried = peers.iter().filter(|peer| !self.failed.contains(&peer.name));
        let is_suspected = |peer: &&Peer| suspicions.iter().any(|it| it.node == peer.name);
        let Some(peer) = untried.min_by_key(is_suspected).cloned() else {
            self.failed.clear();
            self.retry.back_off(now.uptime);
            self.deadline = self.retry.deadline();
            return Vec::new();
        };
        self.asked.insert(peer.name.clone());
        let signed = statements.iter().map(|it| identity.key.sign_statement(&identity.node, it));
        let signed = signed.filter(|it| it.statement.len() <= MAX_STATEMENT_LENGTH).collect();
        self.offer = Offer::Sent { to: peer.name.clone(), statements };
        vec![Request::Offer { peer, statements: signed }]
    }

    fn release(&mut self, peers: &[Peer]) -> Vec<Request> {
        self.offer = Offer::None;
        self.failed.clear();
        self.retry.reset();
        let asked = std::mem::take(&mut self.asked);
        peers.iter().filter(|it| asked.contains(&it.name)).cloned().map(Request::Release).collect()
    }

    pub(crate) fn asked(&self) -> &BTreeSet<NodeName> {
        &self.asked
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }
}
