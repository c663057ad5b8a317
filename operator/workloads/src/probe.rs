//! Reads the status of a probe: a pod with one container that dials out and ends, and one that listens.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use refit_api::WorkloadCheck;

use crate::{
    Answer,
    pod::{containers, phase},
};

/// What the container that dials leaves as its termination message: each failure, or `None`.
pub type Dialled = Vec<(WorkloadCheck, Option<String>)>;

/// The name of that container.
pub const DIALLER: &str = "dial";

#[derive(Debug, PartialEq, Eq)]
pub enum ProbeState {
    /// With the kubelet's complaint, if it has one.
    Starting(Option<String>),
    /// It will never run.
    Refused(Answer),
    Running {
        ip: IpAddr,
        dialled: Dialled,
    },
}

pub fn probe_state(pod: &Pod) -> ProbeState {
    let Some(status) = &pod.status else { return ProbeState::Starting(None) };
    let fails =
        |why: &str| ProbeState::Refused(Answer::Fails(format!("a new pod does not start: {why}")));
    let mut dialled = None;
    for container in containers(pod) {
        let Some(end) = container.state.as_ref().and_then(|it| it.terminated.as_ref()) else {
            continue;
        };
        let message = end.message.as_deref().or(end.reason.as_deref()).unwrap_or_default();
        match serde_json::from_str(message) {
            Ok(answers) if container.name == DIALLER => dialled = Some(answers),
            _ if status.reason.is_some() => {}
            _ => return fails(&format!("its container exited with {}: {message}", end.exit_code)),
        }
    }
    let (reason, message) =
        (status.reason.as_deref(), status.message.as_deref().unwrap_or_default());
    let is_listening =
        containers(pod).any(|it| it.state.as_ref().is_some_and(|it| it.running.is_some()));
    match (reason, status.pod_ip.as_ref().and_then(|it| it.parse().ok()), dialled) {
        (Some(reason), ..) if reason.starts_with("OutOf") => ProbeState::Refused(Answer::NoRoom(
            format!("the node has no room for a pod: {message}"),
        )),
        _ if phase(pod) == "Failed" => fails(message),
        (_, Some(ip), Some(dialled)) if is_listening => ProbeState::Running { ip, dialled },
        _ => ProbeState::Starting(
            containers(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.clone()),
        ),
    }
}
