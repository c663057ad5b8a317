//! Checks whether an operator leads. Without one, every status is stale and no control takes
//! effect.

use std::time::Duration;

use anyhow::Result;
use http::header::DATE;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::{Request, params::GetParams};
use refit_api::LEASE;

use super::Cluster;

impl Cluster {
    /// A warning if no operator holds the Lease. `None` if one does, or if the Lease cannot be
    /// read. Expiry is judged by the API server's clock, which the Lease's times are on too.
    pub(crate) async fn missing_leader(&self) -> Option<String> {
        let (lease, now) = self.read_lease().await.ok()??;
        let spec = lease.and_then(|it| it.spec).filter(|it| it.holder_identity.is_some());
        let since = match spec.and_then(|it| it.renew_time.zip(it.lease_duration_seconds)) {
            Some((renewed, seconds))
                if now <= renewed.0 + Duration::from_secs(seconds.unsigned_abs().into()) =>
            {
                return None;
            }
            Some((renewed, _)) => format!(" since {:.0}", renewed.0),
            None => String::new(),
        };
        let namespace = self.namespace().await.ok()?;
        Some(format!(
            "no operator has led{since}, so every status is old and nothing moves; see: kubectl --namespace {namespace} get pods"
        ))
    }

    async fn read_lease(&self) -> Result<Option<(Option<Lease>, Timestamp)>> {
        let request = Request::new(self.namespaced::<Lease>().await?.resource_url())
            .get(LEASE, &GetParams::default())?;
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let Some(date) = head.headers.get(DATE) else { return Ok(None) };
        let now = DateTimeParser::new().parse_timestamp(date)?;
        Ok(match head.status.as_u16() {
            200 => Some((Some(serde_json::from_slice(&body.collect_bytes().await?)?), now)),
            404 => Some((None, now)),
            _ => None,
        })
    }
}
