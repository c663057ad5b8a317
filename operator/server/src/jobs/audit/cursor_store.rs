//! The ConfigMap that tells the next leader how far the audit trail has come.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde_json::json;
use tracing::warn;

use super::cursor::Progress;

const NAME: &str = "refit-audit";
const KEY: &str = "cursor.json";

pub(super) struct CursorStore(pub(super) Api<ConfigMap>);

impl CursorStore {
    /// `None` if it is missing or unreadable. Records are then repeated, which is better than
    /// holding them back.
    pub(super) async fn load(&self) -> Option<Progress> {
        let read = async {
            let stored = self.0.get_opt(NAME).await?.and_then(|map| map.data?.remove(KEY));
            anyhow::Ok(stored.map(|json| serde_json::from_str(&json)).transpose()?)
        };
        let unreadable = |error: &_| warn!(%error, "cannot read ConfigMap {NAME}; auditing anew");
        read.await.inspect_err(unreadable).ok()?
    }

    /// Needs no precondition: whichever leader wrote a cursor, what it covers has been sent.
    pub(super) async fn store(&self, progress: &Progress) -> kube::Result<()> {
        let map = ConfigMap {
            metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
            data: Some([(KEY.into(), json!(progress).to_string())].into()),
            ..ConfigMap::default()
        };
        let params = PatchParams::apply("refit-operator").force();
        self.0.patch(NAME, &params, &Patch::Apply(map)).await.map(drop)
    }
}
