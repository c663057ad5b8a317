//! Makes a change that needs a drain, beside `kubectl drain` and `uncordon`.
//!
//! The pods go as soon as they are evicted, so the time is all the drainer's own.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, PostParams};
use serde_json::{from_value, json};

use super::figure::{Figure, RUNS};
use super::rig::{Rig, beside, seconds};
use crate::local::Spec;

/// How many pods, and how many runs. 110 pods is a kubelet's default limit, and kubectl takes 20 s
/// to evict them.
const SIZES: [(usize, usize); 2] = [(5, RUNS), (110, 1)];

pub(super) async fn run() -> Result<Vec<Figure>> {
    let (rig, mut figures) = (Rig::start().await?, Vec::new());
    let (kubectl, node) = (rig.fleet.kubectl(), &*rig.node().name);
    let pods = Api::<Pod>::namespaced(rig.fleet.client.clone(), "default");
    kubectl.run(["create", "serviceaccount", "drained", "--namespace=default"])?;
    let pod: Pod = from_value(json!({
        "metadata": {"generateName": "drained-"},
        "spec": {
            "nodeName": node,
            "serviceAccountName": "drained",
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "none"}],
        },
    }))?;
    for (count, rounds) in SIZES {
        let fill = async || {
            for _ in 0..count {
                pods.create(&PostParams::default(), &pod).await?;
            }
            anyhow::Ok(())
        };
        let mut runs = Vec::new();
        for run in 0..rounds {
            fill().await?;
            let spec = Spec::version(&format!("{count}.{run}"));
            let refit = rig
                .roll_out(
                    spec.with(
                        json!({"disruption": "Drain", "rollout": {"drain": {"force": true}}}),
                    ),
                )
                .await?;
            ensure!(pods.list(&ListParams::default()).await?.items.is_empty(), "pods are left");
            fill().await?;
            let by_kubectl = async {
                kubectl.run(["drain", node, "--force"])?;
                kubectl.run(["uncordon", node])
            };
            runs.push((refit, seconds(by_kubectl).await?));
        }
        figures.push(beside(format!("seconds with {count} pods"), "kubectl drain", &runs));
    }
    Ok(figures)
}
