//! The usual way to put something on every host: a DaemonSet with a script and a hostPath.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;

use crate::kubelet::{BUSYBOX, Cluster};

pub(super) const NAME: &str = "DaemonSet";
pub(super) const CAREFUL: &str = "Careful DaemonSet";
const OBJECT: &str = "baseline";

pub(super) struct DaemonSet<'a> {
    cluster: &'a Cluster,
    api: Api<apps::DaemonSet>,
    image: &'a str,
    /// A readiness probe's script, and `minReadySeconds`.
    care: Option<(String, u32)>,
}

impl<'a> DaemonSet<'a> {
    pub(super) fn on(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            api: Api::namespaced(cluster.client(), "default"),
            image: BUSYBOX,
            care: None,
        }
    }

    /// Uses another image, which must have `/bin/busybox`. The nodes have to pull it.
    pub(super) fn with_image(self, image: &'a str) -> Self {
        Self { image, ..self }
    }

    /// As a careful engineer writes it: the next node waits until a pod has been ready for a while.
    pub(super) fn with_care(self, probe: &str, min_ready_seconds: u32) -> Self {
        Self { care: Some((probe.into(), min_ready_seconds)), ..self }
    }

    /// Runs a script in a pod on every node, with the host's `/var/lib` and `/opt/cni` in their places.
    pub(super) async fn apply(&self, script: &str, max_unavailable: usize) -> Result<()> {
        let labels = json!({"app": OBJECT});
        // The best case for a DaemonSet: its pod stops at once on SIGTERM, and has no network to
        // set up.
        let script = format!("trap 'exit 0' TERM; ({script}) & wait $!");
        let mut pod = json!({
            "hostNetwork": true,
            "containers": [{
                "name": "script",
                "image": self.image,
                "command": ["/bin/busybox", "sh", "-c", script],
                "volumeMounts": [{"name": "host", "mountPath": "/var/lib"}, {"name": "cni", "mountPath": "/opt/cni"}],
            }],
            "volumes": [{"name": "host", "hostPath": {"path": "/var/lib"}}, {"name": "cni", "hostPath": {"path": "/opt/cni"}}],
        });
        if let Some((probe, _)) = &self.care {
            pod["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["/bin/busybox", "sh", "-c", probe]}, "periodSeconds": 1});
        }
        let daemon_set = json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": OBJECT},
            "spec": {
                "selector": {"matchLabels": labels},
                "minReadySeconds": self.care.as_ref().map_or(0, |it| it.1),
                "updateStrategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        self.api.patch(OBJECT, &PatchParams::apply("testbed"), &Patch::Apply(daemon_set)).await?;
        Ok(())
    }

    /// Applies a script, and waits as `kubectl rollout status` does.
    pub(super) async fn roll_out(&self, script: &str, max_unavailable: usize) -> Result<()> {
        self.apply(script, max_unavailable).await?;
        let all = Some(i32::try_from(self.cluster.nodes().len())?);
        let done = |set: &apps::DaemonSet| {
            set.status.as_ref().is_some_and(|status| {
                status.observed_generation == set.metadata.generation
                    && status.updated_number_scheduled == all
                    && status.number_available == all
            })
        };
        self.cluster.watch(&self.api, OBJECT, "is rolled out", done).await.map(drop)
    }

    /// Returns when its pods are gone, so that they weigh on no later measurement.
    pub(super) async fn delete(self) -> Result<()> {
        self.api.delete(OBJECT, &DeleteParams::background()).await?;
        let pods = Api::<Pod>::namespaced(self.cluster.client(), "default");
        let gone = async || {
            ensure!(
                pods.list(&ListParams::default().labels(&format!("app={OBJECT}")))
                    .await?
                    .items
                    .is_empty(),
                "some are left"
            );
            Ok(())
        };
        self.cluster.until("the DaemonSet's pods are gone", gone).await
    }
}
