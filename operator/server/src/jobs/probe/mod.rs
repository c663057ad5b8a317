//! The workload check's probes of a node: its conditions, its pods, and a new pod of Refit's own.

mod new_pod;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use refit_api::WorkloadCheck;
use refit_planner::{Probe, Report, Seen};
use refit_service::ApiClock;
use refit_workloads::{Answer, Observation, UnwellPod};
use tokio::time::sleep;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use self::new_pod::Launcher;
use super::Reporter;
use crate::{lease::Fence, operator::Operator};

/// The pause between two probes of a node that is failing.
const PAUSE: Duration = Duration::from_secs(2);
/// How many unwell pods are compared with their siblings, and with how many each.
const COMPARED: usize = 40;
const SIBLINGS: u32 = 50;

pub(super) struct Prober {
    observer: Arc<Observer>,
    /// The round that each probe has reached. Dropping the guard ends it, and deletes its pod.
    running: HashMap<u64, (u32, DropGuard)>,
    _sweep: AbortOnDropHandle<()>,
}

struct Observer {
    client: Client,
    clock: ApiClock,
    launcher: Launcher,
    reporter: Reporter,
}

impl Prober {
    pub(super) fn new(operator: &Operator, fence: &Fence, reporter: &Reporter) -> Self {
        let (client, clock) =
            (operator.connection.client.clone(), operator.connection.clock.clone());
        let launcher = Launcher::new(&client, &operator.options, fence);
        let sweep = AbortOnDropHandle::new(tokio::spawn(launcher.clone().sweep()));
        let observer = Arc::new(Observer { client, clock, launcher, reporter: reporter.clone() });
        Self { observer, running: HashMap::new(), _sweep: sweep }
    }

    pub(super) fn follow(&mut self, probes: &[Probe]) {
        self.running.retain(|key, _| probes.iter().any(|probe| probe.key == *key));
        for probe in probes {
            if self.running.get(&probe.key).is_none_or(|(round, _)| *round < probe.round) {
                let cancel = CancellationToken::new();
                tokio::spawn(self.observer.clone().run(probe.clone(), cancel.clone()));
                self.running.insert(probe.key, (probe.round, cancel.drop_guard()));
            }
        }
    }
}

impl Observer {
    async fn run(self: Arc<Self>, probe: Probe, cancel: CancellationToken) {
        if probe.round > 0 {
            cancel.run_until_cancelled(sleep(PAUSE)).await;
        }
        let mut observation =
            Observation { began: self.clock.now() + probe.delay, ..Observation::default() };
        if probe.checks.contains(&WorkloadCheck::NewPod) {
            observation.answers = self.launcher.check(&probe, &cancel).await;
        }
        // The node is read second, so that its pods have had a moment to show the change.
        if let Err(error) = self.read_node(&probe, &mut observation).await {
            let unknown = Answer::Unknown(format!("cannot read the node's pods: {error}"));
            observation.answers.insert(WorkloadCheck::Pods, unknown);
            observation.pod_capacity = if probe.is_baseline { 0 } else { u32::MAX };
        }
        observation.ended = self.clock.now();
        observation.began = observation.began.min(observation.ended);
        let seen = Seen { node: probe.node, round: probe.round, observation };
        if !cancel.is_cancelled() {
            self.reporter.send(Report::Observation { key: probe.key, seen }).ok();
        }
    }

    async fn read_node(&self, probe: &Probe, observation: &mut Observation) -> kube::Result<()> {
        let node = Api::<Node>::all(self.client.clone()).get(&probe.node).await?;
        observation.pod_capacity = refit_workloads::pod_capacity(&node);
        observation.answers.insert(WorkloadCheck::Conditions, refit_workloads::conditions(&node));
        if !probe.checks.contains(&WorkloadCheck::Pods) {
            return Ok(());
        }
        // From the API server's cache, which has an index of pods by node.
        let on_node =
            ListParams::default().fields(&format!("spec.nodeName={}", probe.node)).match_any();
        let pods = Api::<Pod>::all(self.client.clone()).list(&on_node).await?;
        let unwell = pods
            .iter()
            .filter_map(|pod| Some((pod, refit_workloads::unwell(pod, self.clock.now())?)));
        observation.unwell_pods = match probe.is_baseline {
            true => unwell.map(|(_, it)| it).collect(),
            false => {
                try_join_all(unwell.take(COMPARED).map(|(pod, it)| self.compare(pod, it))).await?
            }
        };
        Ok(())
    }

    async fn compare(&self, pod: &Pod, mut unwell: UnwellPod) -> kube::Result<UnwellPod> {
        if let Some(labels) =
            refit_workloads::sibling_selector(pod).filter(|_| unwell.trouble.is_some())
        {
            let pods =
                Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            let others = pods.list(&ListParams::default().labels(&labels).limit(SIBLINGS)).await?;
            unwell.compare(pod, &others.items, self.clock.now());
        }
        Ok(unwell)
    }
}
