//! The operator's permission for a node to fetch artifacts from its peers.

use jiff::Timestamp;
use refit_api::{Digest, Ticket};
use serde::Serialize;

use crate::{NodePublicKey, OperatorKey, Signable, VerifyingKey, envelope::check};

#[derive(Serialize)]
struct TicketPayload<'a>(&'a str, &'a [Digest], i64);

impl Signable for TicketPayload<'_> {
    const DOMAIN: &'static str = "refit.dev/ticket/v1";
}

impl<'a> TicketPayload<'a> {
    fn of(ticket: &'a Ticket) -> Self {
        Self(&ticket.public_key, &ticket.digests, ticket.expires_at.as_second())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TicketError {
    #[error("the operator did not sign the ticket")]
    Forged,
    #[error("the ticket is another node's")]
    OtherNode,
    #[error("the ticket is not for this digest")]
    OtherDigest,
    #[error("the ticket has expired")]
    Expired,
}

impl OperatorKey {
    pub fn sign_ticket(&self, ticket: &mut Ticket) {
        ticket.signature = self.sign(TicketPayload::of(ticket)).signature.to_string();
    }
}

/// Whether `bearer`, who has proved to have that key, may be served `digest`.
pub fn verify_ticket(
    ticket: &Ticket,
    trusted: &[VerifyingKey],
    bearer: &VerifyingKey,
    digest: &Digest,
    now: Timestamp,
) -> Result<(), TicketError> {
    check(TicketPayload::of(ticket), &ticket.signature, trusted)
        .map_err(|_| TicketError::Forged)?;
    if !ticket.public_key.parse::<NodePublicKey>().is_ok_and(|key| key.verifying_key() == *bearer) {
        Err(TicketError::OtherNode)
    } else if !ticket.digests.contains(digest) {
        Err(TicketError::OtherDigest)
    } else if ticket.expires_at <= now {
        Err(TicketError::Expired)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{TicketError::*, *};
    use crate::NodeKey;

    #[test]
    fn a_ticket_is_good_for_one_node_and_its_digests_until_it_expires() {
        let (operator, node) = (OperatorKey::generate(), NodeKey::generate().public());
        let (digest, other) = (Digest::sha256(b"a"), Digest::sha256(b"b"));
        let (now, expires_at) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(60).unwrap());
        let mut ticket = Ticket {
            public_key: node.to_string(),
            digests: vec![digest.clone()],
            expires_at,
            signature: String::new(),
        };
        operator.sign_ticket(&mut ticket);
        let verify = |ticket, bearer: NodePublicKey, digest, now| {
            verify_ticket(ticket, &[operator.public()], &bearer.verifying_key(), digest, now)
        };
        assert_eq!(verify(&ticket, node, &digest, now), Ok(()));
        assert_eq!(verify(&ticket, NodeKey::generate().public(), &digest, now), Err(OtherNode));
        assert_eq!(verify(&ticket, node, &other, now), Err(OtherDigest));
        assert_eq!(verify(&ticket, node, &digest, expires_at), Err(Expired));
        let widened = Ticket { digests: vec![other.clone()], ..ticket.clone() };
        assert_eq!(verify(&widened, node, &other, now), Err(Forged));
    }
}
