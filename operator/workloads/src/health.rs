//! Whether a pod or a Node is well, in the kubelet's own words.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodCondition};
use kube::ResourceExt;

use crate::{
    Answer, UnwellPod,
    pod::{containers, controller, full_name, is_refits, is_terminating, phase},
};

/// A container that has run for less than this since a restart may be in a crash loop.
const RECOVERY: Duration = Duration::from_secs(20);
/// A pod that has restarted within this time does not count as a healthy sibling.
const LATELY: Duration = Duration::from_mins(10);
/// The conditions of the kubelet and the node problem detector that are bad when true. Those of
/// other tools may be good when true.
const BAD_WHEN_TRUE: [&str; 8] = [
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "ContainerRuntimeUnhealthy",
    "KubeletUnhealthy",
];
/// Labels in which the pods of one controller differ.
const OWN_LABELS: [&str; 3] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
];

pub fn conditions(node: &Node) -> Answer {
    let mut all = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let bad = all.find(|it| match &*it.status {
        "True" => BAD_WHEN_TRUE.contains(&&*it.type_),
        "False" => it.type_.ends_with("Ready"),
        _ => false,
    });
    bad.map_or(Answer::Works, |it| {
        let why = it.message.as_deref().unwrap_or_default();
        Answer::Fails(format!("the Node has {}={}: {why}", it.type_, it.status))
    })
}

pub fn pod_capacity(node: &Node) -> u32 {
    let pods = node.status.as_ref().and_then(|it| it.allocatable.as_ref()?.get("pods"));
    // The API server writes 1000 as 1k.
    pods.and_then(|it| it.0.replace('k', "000").parse().ok()).unwrap_or_default()
}

/// The pod's trouble, if it has any or has restarted lately. [`UnwellPod::compare`] adds the
/// siblings. `None` also for a pod that is meant to end, or is being deleted.
pub fn unwell(pod: &Pod, now: Timestamp) -> Option<UnwellPod> {
    let trouble = trouble(pod, now).map(|why| format!("the pod {} {why}", full_name(pod)));
    let has_restarted = containers(pod).any(|it| has_restarted(it, now, LATELY));
    (is_meant_to_run(pod) && (trouble.is_some() || has_restarted)).then(|| UnwellPod {
        id: pod.uid().unwrap_or_default().chars().take(8).collect(),
        created_at: pod.creation_timestamp().map_or(now, |it| it.0),
        unready_since: readiness(pod)
            .filter(|it| it.status != "True")
            .and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
        trouble,
        siblings: Vec::new(),
    })
}

/// A label selector that finds the other pods of its controller.
pub fn sibling_selector(pod: &Pod) -> Option<String> {
    let shared = pod.labels().iter().filter(|(key, _)| !OWN_LABELS.contains(&key.as_str()));
    let terms = Vec::from_iter(shared.map(|(key, value)| format!("{key}={value}")));
    controller(pod).map(|_| terms.join(","))
}

impl UnwellPod {
    /// Fills in the siblings. Pods that are not running yet are left out, since a workload may be
    /// scaling up.
    pub fn compare(&mut self, pod: &Pod, others: &[Pod], now: Timestamp) {
        let owner = |pod| controller(pod).map(|it| &it.uid);
        let siblings = others.iter().filter(|it| {
            owner(it) == owner(pod)
                && it.uid() != pod.uid()
                && is_meant_to_run(it)
                && phase(it) == "Running"
        });
        let place = |it: &Pod| {
            Some((it.spec.as_ref()?.node_name.clone()?.into(), unwell(it, now).is_none()))
        };
        self.siblings = siblings.filter_map(place).collect();
    }
}

fn is_meant_to_run(pod: &Pod) -> bool {
    let restarts = pod.spec.as_ref().and_then(|it| it.restart_policy.as_deref());
    restarts.is_none_or(|it| it == "Always")
        && !matches!(phase(pod), "Succeeded" | "Failed")
        && !is_terminating(pod)
        && !is_refits(pod)
}

fn readiness(pod: &Pod) -> Option<&PodCondition> {
    pod.status.iter().flat_map(|status| &status.conditions).flatten().find(|it| it.type_ == "Ready")
}

fn trouble(pod: &Pod, now: Timestamp) -> Option<String> {
    let ready = readiness(pod);
    if ready.is_some_and(|it| it.status == "True") {
        let restarted = containers(pod).find(|it| has_restarted(it, now, RECOVERY))?;
        return Some(format!("keeps restarting: {}", last_end(restarted)?));
    }
    let waiting =
        containers(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.clone());
    let ended = || containers(pod).filter(|it| !it.ready).find_map(last_end);
    let why = ended().or(waiting).or_else(|| ready?.message.clone());
    Some(format!("is not ready: {}", why.unwrap_or_else(|| phase(pod).into())))
}

/// The start time is by the node's clock, which may be ahead or behind.
fn has_restarted(container: &ContainerStatus, now: Timestamp, within: Duration) -> bool {
    let started = container.state.as_ref().and_then(|it| it.running.as_ref()?.started_at.as_ref());
    container.restart_count > 0
        && started.is_some_and(|at| now.duration_since(at.0).unsigned_abs() < within)
}

fn last_end(container: &ContainerStatus) -> Option<String> {
    let mut states = container.state.iter().chain(&container.last_state);
    let end = states.find_map(|it| it.terminated.as_ref())?;
    let why = end.message.as_ref().or(end.reason.as_ref()).map_or("", |it| it);
    Some(format!("container {} exited with {}: {why}", container.name, end.exit_code))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_conditions_that_are_known_to_be_bad_count() {
        for (kind, status, is_bad) in [
            ("Ready", "False", true),
            ("Ready", "Unknown", false),
            ("NetworkingReady", "False", true),
            ("DiskPressure", "True", true),
            ("DiskPressure", "False", false),
            ("SysctlChanged", "True", false),
        ] {
            let node = json!({"metadata": {}, "status": {"conditions": [{"type": kind, "status": status}]}});
            assert_eq!(conditions(&from_value(node).unwrap()) != Answer::Works, is_bad, "{kind}");
        }
    }

    fn restarted(seconds_ago: i64, policy: &str) -> Option<Option<String>> {
        let now = Timestamp::constant(1_000_000, 0);
        let container: Value = json!({
            "name": "app", "image": "", "imageID": "", "ready": true, "restartCount": 1,
            "state": {"running": {"startedAt": now - jiff::SignedDuration::from_secs(seconds_ago)}},
            "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
        });
        let pod = json!({
            "metadata": {"namespace": "n", "name": "p"},
            "spec": {"containers": [], "restartPolicy": policy},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]},
        });
        unwell(&from_value(pod).unwrap(), now).map(|it| it.trouble)
    }

    #[test]
    fn one_restart_is_trouble_only_for_a_moment() {
        let words = "the pod n/p keeps restarting: container app exited with 137: OOMKilled";
        assert_eq!(restarted(3, "Always"), Some(Some(words.into())));
        assert_eq!(restarted(25, "Always"), Some(None));
        assert_eq!(restarted(3600, "Always"), None);
        assert_eq!(restarted(-7200, "Always"), None);
        assert_eq!(restarted(3, "OnFailure"), None);
    }
}
