//! Plain facts about a pod.

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;

/// `namespace/name`.
pub fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

pub(crate) fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|it| it.controller == Some(true))
}

pub(crate) fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|it| it.phase.as_deref()).unwrap_or_default()
}

pub(crate) fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// The operator, a sidecar or a probe.
pub(crate) fn is_refits(pod: &Pod) -> bool {
    let label = |key| pod.labels().get(&format!("app.kubernetes.io/{key}")).map(String::as_str);
    label("name") == Some("refit")
        && matches!(label("component"), Some("operator" | "sidecar" | "probe"))
}

pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| &status.container_statuses).flatten()
}
