//! What nodes that have lost the API server say through their peers.

use refit_api::{
    Flaw, Forwarded, Lapse, NodeCapability, NodeName, PluginName, RevisionName, Statement, SyncTask,
};
use refit_protocol::{verify_receipt, verify_statement};

use super::Fleet;

/// A forwarded statement that has been checked.
#[derive(Clone, Debug, PartialEq)]
pub enum VerifiedStatement {
    /// A stored task, with the final status that its node has signed.
    Receipt(Box<SyncTask>),
    Lapse {
        plugin: PluginName,
        revision: RevisionName,
        lapse: Lapse,
    },
}

impl Fleet {
    /// Every forwarded statement, with the peer that carries it. Several may carry the same one.
    pub fn forwarded(&self) -> impl Iterator<Item = (&NodeName, &Forwarded)> {
        let all = self.node_capabilities.iter();
        let statuses = all.filter_map(|(name, it)| Some((name, it.status.as_ref()?)));
        statuses.flat_map(|(carrier, status)| status.forwarded.iter().map(move |it| (carrier, it)))
    }

    /// Verifies a statement. `None` if it no longer matters: its node is gone or has a new key, or
    /// its task has ended.
    pub fn check_forwarded(
        &self,
        forwarded: &Forwarded,
    ) -> Option<Result<VerifiedStatement, Flaw>> {
        let capability = self.node_capabilities.get(&forwarded.node)?;
        let key = capability.status.as_ref()?.public_key.as_ref()?;
        Some(match verify_statement(forwarded, key) {
            Ok(Statement::Receipt { task, status }) => {
                let nonce = &status.receipt.as_ref()?.nonce;
                let stored = self.tasks.get(&task).filter(|it| it.nonce() == nonce)?;
                if stored.phase().is_final() || stored.spec.node_name != forwarded.node {
                    return None;
                }
                let answered = SyncTask { status: Some(*status), ..stored.clone() };
                verify_receipt(&answered, capability)
                    .map(|()| VerifiedStatement::Receipt(answered.into()))
            }
            Ok(Statement::Lapse { plugin, revision, lapse }) => {
                Ok(VerifiedStatement::Lapse { plugin, revision, lapse })
            }
            Err(_) if is_under_earlier_key(forwarded, capability) => return None,
            Err(flaw) => Err(flaw),
        })
    }
}

/// Whether the node signed it with a key that it has since replaced. The spec's binding is updated
/// after the status, so either of the binding's keys may be that one.
fn is_under_earlier_key(forwarded: &Forwarded, capability: &NodeCapability) -> bool {
    let binding = capability.spec.identity.iter();
    let mut keys = binding.flat_map(|it| it.previous_key.iter().chain([&it.public_key]));
    keys.any(|key| verify_statement(forwarded, key).is_ok())
}
