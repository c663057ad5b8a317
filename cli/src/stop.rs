//! `stop`: the switch for every rollout in the cluster.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch};
use refit_api::{SETTINGS, STOP_SWITCH};
use serde_json::json;

use crate::{
    cluster::{Cluster, refusal, write_params},
    control::Done,
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The reason, which is shown on every rollout that is stopped
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Let the rollouts go on
    #[arg(long, conflicts_with = "reason")]
    clear: bool,
}

pub(crate) async fn run(cluster: &Cluster, options: &Options) -> Result<Done> {
    let ((name, key), (settings, _)) = (STOP_SWITCH, SETTINGS);
    let (config_maps, namespace) =
        (cluster.namespaced::<ConfigMap>().await?, cluster.namespace().await?);
    // With a wrong -n, the ConfigMap would go where no operator watches, and stop nothing.
    let is_refits = config_maps.get_metadata_opt(settings).await.map_err(refusal)?.is_some();
    ensure!(is_refits, "{namespace} is not Refit's namespace: it has no ConfigMap {settings}");

    let message = if options.clear {
        match config_maps.delete_opt(name, &DeleteParams::default()).await.map_err(refusal)? {
            Some(_) => "rollouts go on",
            None => "rollouts were not stopped",
        }
    } else {
        let data = options.reason.as_ref().map_or(json!({}), |reason| json!({key: reason}));
        let switch = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        config_maps
            .patch(name, &write_params().force(), &Patch::Apply(switch))
            .await
            .map_err(refusal)?;
        "every rollout is stopped; go on with: kubectl refit stop --clear"
    };
    Ok(Done { message: message.into() })
}
