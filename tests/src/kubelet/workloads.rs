//! Ordinary pods on a cluster, and the host changes that break them.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{BUSYBOX, Cluster, Node};

/// A CNI plugin that tells its version, and sets up no pod.
pub const BROKEN_BRIDGE: &str = r#"#!/bin/sh
case "$CNI_COMMAND" in
VERSION) echo '{"cniVersion": "1.0.0", "supportedVersions": ["0.4.0", "1.0.0"]}' ;;
ADD) echo '{"cniVersion": "0.4.0", "code": 999, "msg": "no bridge today"}'; exit 1 ;;
esac
"#;

/// A container that runs a script, and stops at once when it is told to.
fn container(script: &str) -> Value {
    let script = format!("trap 'exit 0' TERM; ({script}) & wait $!");
    json!({"name": "main", "image": BUSYBOX, "command": ["/bin/busybox", "sh", "-c", script]})
}

impl Cluster {
    /// Creates or changes a Deployment in the default namespace, spread evenly over the nodes.
    pub async fn deploy(&self, name: &str, replicas: usize, script: &str) -> Result<()> {
        let labels = json!({"app": name});
        let spread = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        });
        let pod = json!({"containers": [container(script)], "topologySpreadConstraints": [spread]});
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        });
        let params = PatchParams::apply("testbed");
        self.deployments().patch(name, &params, &Patch::Apply(deployment)).await?;
        Ok(())
    }

    pub async fn wait_until_deployed(&self, name: &str) -> Result<()> {
        let is_ready = |it: &Deployment| {
            let ready = it.status.as_ref().and_then(|it| it.ready_replicas);
            ready == it.spec.as_ref().and_then(|it| it.replicas)
        };
        self.watch(&self.deployments(), name, "is ready", is_ready).await.map(drop)
    }

    pub fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.client(), "default")
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client(), "default")
    }

    /// Starts a pod of its own on the node, and gives its name.
    pub async fn start_pod(&self, node: &Node) -> Result<String> {
        let spec = json!({"nodeName": node.name(), "containers": [container("busybox sleep inf")]});
        let pod = from_value(json!({"metadata": {"generateName": "pod-"}, "spec": spec}))?;
        Ok(self.pods().create(&PostParams::default(), &pod).await?.name_any())
    }

    /// Returns once a new pod has started on the node, and answers from this machine's network.
    pub async fn wait_until_pods_work(&self, node: &Node) -> Result<()> {
        let name = self.start_pod(node).await?;
        let is_running =
            |it: &Pod| it.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Running"));
        let pod = self.watch(&self.pods(), &name, "runs", is_running).await?;
        let ip = pod.status.and_then(|it| it.pod_ip).unwrap_or_default();
        let answers = async || {
            let address = format!("{ip}:1").parse()?;
            let answer =
                std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_secs(1));
            ensure!(
                answer.is_err_and(|it| it.kind() == std::io::ErrorKind::ConnectionRefused),
                "it does not"
            );
            Ok(())
        };
        self.until(&format!("a pod on {} answers", node.name()), answers).await?;
        self.pods().delete(&name, &DeleteParams::default().grace_period(0)).await?;
        Ok(())
    }
}
