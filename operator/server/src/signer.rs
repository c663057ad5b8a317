//! The Secret that outlives every leader: the signing key, and the last epoch given out.

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use refit_api::OPERATOR_SECRET as NAME;
use refit_planner::{Fleet, Leader};
use refit_protocol::OperatorKey;

/// An annotation on the Secret that asks for a new key. It is removed once the key is made.
const ROTATE: &str = "refit.dev/rotate";
const KEY: &str = "key";
const EPOCH: &str = "epoch";

pub(crate) fn asks_for_rotation(secret: &Secret) -> bool {
    secret.name_any() == NAME && secret.annotations().contains_key(ROTATE)
}

/// Takes an epoch above every earlier leader's, making the key on the first start or on request.
/// A dispatch and the key that checks it reach a node in one write, so a new key needs no overlap.
pub(crate) async fn begin_term(
    api: &Api<Secret>,
    name: &str,
    fleet: &Fleet,
) -> anyhow::Result<Leader> {
    let stored = api.get_opt(NAME).await?;
    let field = |name| Some(stored.as_ref()?.data.as_ref()?.get(name)?.0.as_slice());
    let key = match field(KEY).filter(|_| !stored.as_ref().is_some_and(asks_for_rotation)) {
        Some(bytes) => OperatorKey::from_bytes(bytes).with_context(|| {
            format!("Secret {NAME} is damaged; restore it, or delete it for a new key")
        })?,
        None => OperatorKey::generate(),
    };
    // The NodeCapabilities have the epoch even when the Secret has been lost.
    let recorded = fleet.node_capabilities.values().map(|capability| capability.spec.epoch);
    let counted = field(EPOCH).and_then(|bytes| str::from_utf8(bytes).ok()?.parse().ok());
    let epoch = recorded.chain(counted).max().unwrap_or(0) + 1;

    let data = [(KEY, key.to_bytes().into()), (EPOCH, epoch.to_string().into())];
    let data = Some(data.map(|(name, bytes)| (name.into(), ByteString(bytes))).into());
    let params = PostParams::default();
    match stored {
        Some(mut secret) => {
            secret.annotations_mut().remove(ROTATE);
            api.replace(NAME, &params, &Secret { data, ..secret }).await?
        }
        None => {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            api.create(&params, &Secret { metadata, data, ..Secret::default() }).await?
        }
    };
    Ok(Leader { name: name.into(), epoch, key: key.into() })
}
