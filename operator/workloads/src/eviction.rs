//! What a drain does with each pod. The rules are those of `kubectl drain`.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::DrainRules;

use crate::pod::{controller, full_name, is_refits, is_terminating, phase};

/// The cluster autoscaler's annotations, by which a pod's owner consents to the loss.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const STATIC_POD: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Stays,
    Goes,
    /// No pod is evicted while it is there. The text says why, and what would allow it.
    Blocks(String),
}

/// Refit's own pods stay, since an operator that evicted itself might find no node to return to.
pub fn fate(pod: &Pod, rules: &DrainRules) -> Fate {
    let blocks = |why: &str| Fate::Blocks(format!("{} {why}", full_name(pod)));
    let says = |key, word| pod.annotations().get(key).is_some_and(|it| it == word);
    if matches!(phase(pod), "Succeeded" | "Failed")
        || controller(pod).is_some_and(|it| it.kind == "DaemonSet")
        || pod.annotations().contains_key(STATIC_POD)
        || is_refits(pod)
    {
        Fate::Stays
    } else if rules.wait_for.as_ref().is_some_and(|it| it.matches(pod.labels())) {
        blocks("has yet to end, and rollout.drain.waitFor selects it")
    } else if rules.pod_selector.as_ref().is_some_and(|it| !it.matches(pod.labels())) {
        Fate::Stays
    } else if says(SAFE_TO_EVICT, "true") || is_terminating(pod) {
        Fate::Goes
    } else if (says(SAFE_TO_EVICT, "false") || says(DO_NOT_DISRUPT, "true")) && !rules.force {
        blocks("is annotated not to be evicted (allow that with rollout.drain.force)")
    } else if controller(pod).is_none() && !rules.force {
        blocks("has no controller to replace it (allow that with rollout.drain.force)")
    } else if has_local_data(pod) && !rules.delete_empty_dir_data {
        blocks("would lose its emptyDir (allow that with rollout.drain.deleteEmptyDirData)")
    } else {
        Fate::Goes
    }
}

fn has_local_data(pod: &Pod) -> bool {
    let safe = pod.annotations().get(SAFE_VOLUMES).map_or("", String::as_str);
    let mut volumes = pod.spec.iter().flat_map(|it| &it.volumes).flatten();
    volumes.any(|it| it.empty_dir.is_some() && safe.split(',').all(|name| name.trim() != it.name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn fate_of(metadata: Value, volumes: &[&str], rules: Value) -> &'static str {
        let volumes = Vec::from_iter(volumes.iter().map(|it| json!({"name": it, "emptyDir": {}})));
        let pod = json!({"metadata": metadata, "spec": {"containers": [], "volumes": volumes}});
        match fate(&from_value(pod).unwrap(), &from_value(rules).unwrap()) {
            Fate::Stays => "stays",
            Fate::Goes => "goes",
            Fate::Blocks(_) => "blocks",
        }
    }

    fn owned_by(kind: &str) -> Value {
        let owner =
            json!({"apiVersion": "", "kind": kind, "name": "", "uid": "", "controller": true});
        json!({"ownerReferences": [owner], "labels": {"app": "a"}})
    }

    #[test]
    fn a_pod_that_objects_goes_only_by_force() {
        for objection in [json!({SAFE_TO_EVICT: "false"}), json!({DO_NOT_DISRUPT: "true"})] {
            let mut pod = owned_by("ReplicaSet");
            pod["annotations"] = objection;
            let fates =
                [false, true].map(|force| fate_of(pod.clone(), &[], json!({"force": force})));
            assert_eq!(fates, ["blocks", "goes"]);
        }
    }

    #[test]
    fn each_consent_covers_only_its_own_loss() {
        assert_eq!(fate_of(json!({}), &["a"], json!({"force": true})), "blocks");
        assert_eq!(fate_of(json!({}), &["a"], json!({"deleteEmptyDirData": true})), "blocks");
        let mut named = owned_by("StatefulSet");
        named["annotations"] = json!({SAFE_VOLUMES: "a, b"});
        assert_eq!(fate_of(named.clone(), &["a", "b"], json!({})), "goes");
        assert_eq!(fate_of(named, &["a", "c"], json!({})), "blocks");
    }

    #[test]
    fn pods_that_stay_need_no_consent() {
        assert_eq!(fate_of(owned_by("DaemonSet"), &["a"], json!({})), "stays");
        assert_eq!(fate_of(json!({"annotations": {STATIC_POD: ""}}), &["a"], json!({})), "stays");
        let own = json!({"labels": {"app.kubernetes.io/name": "refit", "app.kubernetes.io/component": "operator"}});
        assert_eq!(fate_of(own, &[], json!({})), "stays");
        let only = |app| json!({"podSelector": {"matchLabels": {"app": app}}});
        assert_eq!(fate_of(owned_by("Job"), &["a"], only("b")), "stays");
        assert_eq!(fate_of(owned_by("Job"), &[], only("a")), "goes");
    }
}
