//! Signed dispatches and receipts. Both bind a node's system UUID, a task, a nonce, a time and the
//! hash of a payload, so neither fits any other node, task or content.

use refit_api::{
    Digest, Dispatch, Flaw, NodeCapability, NodeCapabilitySpec, SyncTask, SyncTaskStatus,
};
use serde::{Deserialize, Serialize};

use crate::{NodeKey, NodePublicKey, OperatorKey, Signable, Signed, VerifyingKey};

#[derive(Serialize)]
struct DispatchPayload<'a> {
    system_uuid: &'a str,
    /// The hash of the whole dispatch, without its signature.
    dispatch: Digest,
}

impl Signable for DispatchPayload<'_> {
    const DOMAIN: &'static str = "refit.dev/dispatch/v1";
}

impl<'a> DispatchPayload<'a> {
    fn new(system_uuid: &'a str, dispatch: &Dispatch) -> Self {
        let unsigned = Dispatch { signature: String::new(), ..dispatch.clone() };
        Self { system_uuid, dispatch: Digest::of_json(&unsigned) }
    }
}

/// All that a receipt binds besides the status, so that a node can sign with no task at hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptForm {
    system_uuid: String,
    task: Option<String>,
    nonce: String,
    spec: Digest,
}

impl ReceiptForm {
    pub fn new(system_uuid: &str, task: &SyncTask) -> Self {
        Self {
            system_uuid: system_uuid.into(),
            task: task.metadata.name.clone(),
            nonce: task.nonce().into(),
            spec: task.spec.payload_hash(),
        }
    }
}

#[derive(Serialize)]
struct ReceiptPayload<'a> {
    system_uuid: &'a str,
    task: Option<&'a str>,
    nonce: &'a str,
    finished_at: Option<i64>,
    payload_hash: Digest,
}

impl Signable for ReceiptPayload<'_> {
    const DOMAIN: &'static str = "refit.dev/receipt/v1";
}

impl<'a> ReceiptPayload<'a> {
    fn new(form: &'a ReceiptForm, mut status: SyncTaskStatus) -> Self {
        if let Some(receipt) = &mut status.receipt {
            (receipt.payload_hash, receipt.signature) = (None, String::new());
        }
        Self {
            system_uuid: &form.system_uuid,
            task: form.task.as_deref(),
            nonce: &form.nonce,
            finished_at: status.finished_at.map(|at| at.as_millisecond()),
            payload_hash: Digest::of_json(&(&form.spec, status)),
        }
    }
}

pub(crate) fn check<T: Signable>(
    message: T,
    signature: &str,
    trusted: &[VerifyingKey],
) -> Result<(), Flaw> {
    let signature = signature.parse().map_err(|_| Flaw::BadSignature)?;
    Signed { message, signature }.verify(trusted).map(drop).map_err(|_| Flaw::BadSignature)
}

impl OperatorKey {
    pub fn sign_dispatch(&self, system_uuid: &str, dispatch: Dispatch) -> Dispatch {
        let signature =
            self.sign(DispatchPayload::new(system_uuid, &dispatch)).signature.to_string();
        Dispatch { signature, ..dispatch }
    }
}

/// Whether the operator dispatched this very task to the node whose spec this is.
pub fn verify_dispatch(
    dispatch: &Dispatch,
    task: &SyncTask,
    node: &NodeCapabilitySpec,
) -> Result<(), Flaw> {
    let trusted: Vec<_> = node.operator_keys.iter().filter_map(|key| key.parse().ok()).collect();
    check(DispatchPayload::new(&node.system_uuid, dispatch), &dispatch.signature, &trusted)?;
    if dispatch.task != task.id() || dispatch.nonce != task.nonce() {
        return Err(Flaw::BadNonce);
    }
    (dispatch.payload_hash == task.spec.payload_hash()).then_some(()).ok_or(Flaw::BadHash)
}

impl NodeKey {
    /// Fills in the nonce, hash and signature of the receipt in the task's final status.
    pub fn sign_receipt(&self, system_uuid: &str, task: &mut SyncTask) {
        self.sign_status(&ReceiptForm::new(system_uuid, task), task.status.get_or_insert_default());
    }

    /// Like [`Self::sign_receipt`], for the task that the form was made from.
    pub fn sign_status(&self, form: &ReceiptForm, status: &mut SyncTaskStatus) {
        status.receipt.get_or_insert_default().nonce.clone_from(&form.nonce);
        let Signed { message, signature } = self.sign(ReceiptPayload::new(form, status.clone()));
        let payload_hash = Some(message.payload_hash);
        let receipt = status.receipt.get_or_insert_default();
        (receipt.payload_hash, receipt.signature) = (payload_hash, signature.to_string());
    }
}

/// Whether the task's status is what its node answered, under its present key or the one before.
pub fn verify_receipt(task: &SyncTask, node: &NodeCapability) -> Result<(), Flaw> {
    let receipt = task.receipt().ok_or(Flaw::BadSignature)?;
    let form = ReceiptForm::new(&node.spec.system_uuid, task);
    let payload = ReceiptPayload::new(&form, task.status.clone().unwrap_or_default());
    if receipt.nonce != task.nonce() {
        return Err(Flaw::BadNonce);
    }
    if receipt.payload_hash.as_ref() != Some(&payload.payload_hash) {
        return Err(Flaw::BadHash);
    }
    let bound =
        node.spec.identity.iter().flat_map(|it| [Some(&it.public_key), it.previous_key.as_ref()]);
    let keys =
        bound.chain([node.status.as_ref().and_then(|status| status.public_key.as_ref())]).flatten();
    let trusted: Vec<_> =
        keys.filter_map(|key| Some(key.parse::<NodePublicKey>().ok()?.verifying_key())).collect();
    check(payload, &receipt.signature, &trusted)
}

#[cfg(test)]
mod tests {
    use refit_api::{NodeCapabilityStatus, Operation, SyncTaskSpec, TaskPhase};

    use super::*;

    fn task(uid: &str) -> SyncTask {
        let mut task = SyncTask::new("t", SyncTaskSpec::new("n".into(), Operation::Verify, None));
        task.metadata.uid = Some(uid.into());
        task
    }

    fn with_another_payload(mut task: SyncTask) -> SyncTask {
        task.spec.plugin = Some("other".into());
        task
    }

    #[test]
    fn a_dispatch_fits_one_node_task_and_payload() {
        let key = OperatorKey::generate();
        let node = |uuid: &str| NodeCapabilitySpec {
            system_uuid: uuid.into(),
            operator_keys: vec![key.public().to_string()],
            ..NodeCapabilitySpec::default()
        };
        let dispatch = key.sign_dispatch("a", Dispatch::new(&task("1"), 1, Default::default()));
        assert_eq!(verify_dispatch(&dispatch, &task("1"), &node("a")), Ok(()));
        assert_eq!(verify_dispatch(&dispatch, &task("1"), &node("b")), Err(Flaw::BadSignature));
        assert_eq!(verify_dispatch(&dispatch, &task("2"), &node("a")), Err(Flaw::BadNonce));
        assert_eq!(
            verify_dispatch(&dispatch, &with_another_payload(task("1")), &node("a")),
            Err(Flaw::BadHash)
        );
        let drained = Dispatch { drained: true, ..dispatch };
        assert_eq!(verify_dispatch(&drained, &task("1"), &node("a")), Err(Flaw::BadSignature));
    }

    #[test]
    fn a_receipt_fits_one_node_task_and_result() {
        let key = NodeKey::generate();
        let node = |key: &NodeKey| NodeCapability {
            status: Some(NodeCapabilityStatus {
                public_key: Some(key.public().to_string()),
                ..Default::default()
            }),
            ..NodeCapability::new(
                "n",
                NodeCapabilitySpec { system_uuid: "a".into(), ..Default::default() },
            )
        };
        let mut answered = task("1");
        answered.status.get_or_insert_default().phase = TaskPhase::Failed;
        key.sign_receipt("a", &mut answered);
        assert_eq!(verify_receipt(&answered, &node(&key)), Ok(()));
        assert_eq!(verify_receipt(&answered, &node(&NodeKey::generate())), Err(Flaw::BadSignature));
        let replayed = SyncTask { status: answered.status.clone(), ..task("2") };
        assert_eq!(verify_receipt(&replayed, &node(&key)), Err(Flaw::BadNonce));
        assert_eq!(
            verify_receipt(&with_another_payload(answered.clone()), &node(&key)),
            Err(Flaw::BadHash)
        );
        answered.status.get_or_insert_default().phase = TaskPhase::Succeeded;
        assert_eq!(verify_receipt(&answered, &node(&key)), Err(Flaw::BadHash));
    }
}
