//! Starts a probe's pod on a node, finds out what works for it, and deletes it.

use std::{collections::BTreeMap, net::IpAddr, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use refit_api::WorkloadCheck::{self, NewPod, Reach, RuntimeClass};
use refit_planner::Probe;
use refit_service::{backoff, watch_backoff};
use refit_workloads::{Answer, DIALLER, Dialled, ProbeState, probe_state};
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{lease::Fence, options::Options, probe};

/// The label on every probe's pod. Its value differs for each leader's term.
const LABEL: &str = "refit.dev/probe";
/// How long a pod may take to start with no word from its kubelet: before a change, and after it.
const START_BEFORE: Duration = Duration::from_secs(20);
const START_AFTER: Duration = Duration::from_secs(60);
/// How often the pod's Events are read meanwhile. A warning that it cannot start ends the wait.
const LISTEN_EVERY: Duration = Duration::from_secs(3);
/// How long its connections may take to work.
const CONNECT: Duration = Duration::from_secs(3);
const FORCE_AFTER: Duration = Duration::from_secs(5);
const DELETION_TRIES: usize = 8;

#[derive(Clone)]
pub(super) struct Launcher {
    pods: Api<Pod>,
    events: Api<Event>,
    template: Pod,
    own_node: Option<String>,
    term: String,
    fence: Fence,
}

impl Launcher {
    pub(super) fn new(client: &Client, options: &Options, fence: &Fence) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), &options.namespace),
            events: Api::namespaced(client.clone(), &options.namespace),
            template: options.probe_pod.clone().unwrap_or_default(),
            own_node: options.node_name.clone(),
            term: format!("{:016x}", fastrand::u64(..)),
            fence: fence.clone(),
        }
    }

    /// Deletes the pods that an earlier leader left.
    pub(super) async fn sweep(self) {
        let earlier = ListParams::default().labels(&format!("{LABEL},{LABEL}!={}", self.term));
        for delay in backoff() {
            match self.pods.list_metadata(&earlier).await {
                Ok(pods) => return pods.into_iter().for_each(|pod| self.delete(pod.name_any())),
                Err(error) => warn!(%error, "cannot look for probes that were left behind"),
            }
            sleep(delay).await;
        }
    }

    pub(super) async fn check(
        &self,
        probe: &Probe,
        cancel: &CancellationToken,
    ) -> BTreeMap<WorkloadCheck, Answer> {
        let (ip, dialled, reach) = match self.run(probe, None, cancel).await {
            Ok(found) => found,
            Err(answer) => return [(NewPod, answer)].into(),
        };
        let fails = |why| Answer::Fails(format!("a new pod {why}"));
        let mut answers = BTreeMap::from_iter(
            dialled.into_iter().map(|(check, why)| (check, why.map_or(Answer::Works, fails))),
        );
        answers.insert(NewPod, Answer::Works);
        answers.insert(
            Reach,
            match reach {
                _ if self.own_node.as_deref() == Some(&probe.node) => {
                    Answer::Unknown("the operator, which calls the pod, runs on that node".into())
                }
                Some(why) => fails(format!("is not reached from another node, at {ip}: {why}")),
                None => Answer::Works,
            },
        );
        if let Some(class) =
            probe.runtime_class.as_ref().filter(|_| probe.checks.contains(&RuntimeClass))
        {
            let answer = match self.run(probe, Some(class), cancel).await {
                Ok(_) => Answer::Works,
                Err(Answer::Fails(why)) => {
                    Answer::Fails(format!("with the RuntimeClass {class}, {why}"))
                }
                Err(other) => other,
            };
            answers.insert(RuntimeClass, answer);
        }
        answers
    }

    /// The pod's address, what it could not reach, and why it could not be reached.
    async fn run(
        &self,
        probe: &Probe,
        runtime_class: Option<&String>,
        cancel: &CancellationToken,
    ) -> Result<(IpAddr, Dialled, Option<String>), Answer> {
        let cancelled = || Answer::Unknown("the check was called off".into());
        if cancel.is_cancelled() || !self.fence.is_open() {
            return Err(cancelled());
        }
        let start = if probe.is_baseline { START_BEFORE } else { START_AFTER };
        let pod = self.manifest(probe, runtime_class);
        let look = async {
            // A create is never cut short, since the pod could then come after its deletion.
            let created =
                self.pods.create(&PostParams::default(), &pod).await.map_err(|error| {
                    let why = if let kube::Error::Api(it) = &error {
                        it.message.clone()
                    } else {
                        error.to_string()
                    };
                    Answer::Unknown(format!("cannot create a pod: {why}"))
                })?;
            let started =
                cancel.run_until_cancelled(self.await_start(&created, start + probe.delay)).await;
            let (ip, dialled) = started.ok_or_else(cancelled)??;
            let is_wanted = probe.checks.contains(&Reach) && runtime_class.is_none();
            let reach =
                if is_wanted { probe::connect((ip, probe::PORT), CONNECT).await } else { None };
            Ok((ip, dialled, reach))
        };
        let found = look.await;
        self.delete(pod.name_any());
        found
    }

    fn manifest(&self, probe: &Probe, runtime_class: Option<&String>) -> Pod {
        let mut pod = self.template.clone();
        pod.metadata.name = Some(format!("refit-probe-{:010x}", fastrand::u64(..1 << 40)));
        pod.labels_mut().insert(LABEL.into(), self.term.clone());
        let spec = pod.spec.get_or_insert_default();
        (spec.node_name, spec.runtime_class_name) =
            (Some(probe.node.to_string()), runtime_class.cloned());
        for container in &mut spec.containers {
            let checks =
                probe.checks.iter().filter(|_| runtime_class.is_none()).map(ToString::to_string);
            container.args = Some(match container.name == DIALLER {
                true => [
                    "dial".into(),
                    probe.delay.as_secs().to_string(),
                    CONNECT.as_secs().to_string(),
                ]
                .into_iter()
                .chain(checks)
                .collect(),
                false => vec!["listen".into()],
            });
        }
        pod
    }

    async fn await_start(
        &self,
        pod: &Pod,
        patience: Duration,
    ) -> Result<(IpAddr, Dialled), Answer> {
        let began = Instant::now();
        let mut versions =
            pin!(watch_object(self.pods.clone(), &pod.name_any()).backoff(watch_backoff()));
        let (mut ticks, mut complaint) = (interval_at(began + LISTEN_EVERY, LISTEN_EVERY), None);
        loop {
            tokio::select! {
                Some(Ok(version)) = versions.next() => match version.as_ref().map(probe_state) {
                    None => return Err(Answer::Unknown("its pod was deleted".into())),
                    Some(ProbeState::Running { ip, dialled }) => return Ok((ip, dialled)),
                    Some(ProbeState::Refused(answer)) => return Err(answer),
                    Some(ProbeState::Starting(why)) => complaint = why,
                },
                _ = ticks.tick() => {
                    let silence = (began.elapsed() >= patience).then(|| format!("the kubelet has said nothing for {patience:?}"));
                    if let Some(why) = self.warning(pod).await.or(complaint.take()).or(silence) {
                        return Err(Answer::Fails(format!("a new pod does not start: {why}")));
                    }
                }
            }
        }
    }

    /// A sandbox that cannot be made shows only in Events.
    async fn warning(&self, pod: &Pod) -> Option<String> {
        let about = format!("involvedObject.uid={},type=Warning", pod.uid()?);
        let events = self.events.list(&ListParams::default().fields(&about)).await.ok()?;
        let is_fatal = |it: &Event| {
            it.reason.as_ref().is_some_and(|it| it.starts_with("Failed") || it == "NetworkNotReady")
        };
        events.into_iter().rfind(is_fatal)?.message
    }

    /// Deletes gracefully and then by force, since a broken node may never confirm that the pod has
    /// stopped. Force cannot come first: a kubelet with `cgroupsPerQOS: false` panics if a pod
    /// vanishes while it syncs it.
    fn delete(&self, name: String) {
        let pods = self.pods.clone();
        tokio::spawn(async move {
            let mut how = DeleteParams::default();
            for delay in backoff().take(DELETION_TRIES) {
                match pods.delete(&name, &how).await {
                    Err(kube::Error::Api(status)) if status.is_not_found() => return,
                    Err(error) => warn!(%error, pod = name, "cannot delete a probe"),
                    Ok(_) => {
                        how = how.grace_period(0);
                        sleep(FORCE_AFTER).await;
                    }
                }
                sleep(delay).await;
            }
        });
    }
}
