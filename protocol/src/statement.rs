//! What a node says through its peers, signed so that they can only pass it on.

use refit_api::{Flaw, Forwarded, NodeName, Statement};
use serde::Serialize;

use crate::{NodeKey, NodePublicKey, Signable, envelope::check};

#[derive(Serialize)]
struct StatementPayload<'a>(&'a str, &'a str);

impl Signable for StatementPayload<'_> {
    const DOMAIN: &'static str = "refit.dev/statement/v1";
}

impl NodeKey {
    pub fn sign_statement(&self, node: &NodeName, statement: &Statement) -> Forwarded {
        let statement = serde_json::json!(statement).to_string();
        let signature = self.sign(StatementPayload(node, &statement)).signature.to_string();
        Forwarded { node: node.clone(), statement, signature }
    }
}

/// Verifies a statement with the `public_key` of the node that it claims to be from.
pub fn verify_statement(forwarded: &Forwarded, public_key: &str) -> Result<Statement, Flaw> {
    let key = public_key.parse::<NodePublicKey>().map_err(|_| Flaw::BadSignature)?;
    check(
        StatementPayload(&forwarded.node, &forwarded.statement),
        &forwarded.signature,
        &[key.verifying_key()],
    )?;
    serde_json::from_str(&forwarded.statement).map_err(|_| Flaw::BadHash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_change_a_statement_or_whose_it_is() {
        let key = NodeKey::generate();
        let statement = Statement::Receipt { task: "t".into(), status: Box::default() };
        let (forwarded, public) =
            (key.sign_statement(&"a".into(), &statement), key.public().to_string());
        assert_eq!(verify_statement(&forwarded, &public), Ok(statement));
        let reworded = Forwarded {
            statement: forwarded.statement.replace("Pending", "Failed"),
            ..forwarded.clone()
        };
        for changed in [reworded, Forwarded { node: "b".into(), ..forwarded }] {
            assert_eq!(verify_statement(&changed, &public), Err(Flaw::BadSignature));
        }
    }
}
