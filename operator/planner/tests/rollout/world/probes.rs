//! The workload check's job. No pod starts on a host with a version that begins with "breaking".

use std::time::Duration;

use jiff::Timestamp;
use refit_api::WorkloadCheck;
use refit_planner::{Probe, Report, Seen};
use refit_workloads::{Answer, Observation};

use super::World;

const PROBE_TIME: Duration = Duration::from_secs(2);

impl World {
    pub(crate) fn with_workload_check(mut self) -> Self {
        self.settings.workload_check = true;
        self.fail_over();
        self
    }

    /// Whether any has answered, and when the next will.
    pub(super) fn run_probes(&mut self, probes: &[Probe]) -> (bool, Option<Timestamp>) {
        self.probes.retain(|key, _| probes.iter().any(|it| it.key == *key));
        let mut has_answered = false;
        for Probe { key, round, node, checks, .. } in probes {
            if self.probes.get(key).is_none_or(|(known, _)| known < round) {
                self.probes.insert(*key, (*round, Some(self.now)));
            }
            let began = &mut self.probes.get_mut(key).unwrap().1;
            let Some(began) = began.take_if(|it| *it + PROBE_TIME <= self.now) else { continue };
            let plugins = &self.fleet.node_capabilities[node].status.as_ref().unwrap().plugins;
            let is_broken = self.hosts[node].runs_no_pods
                || plugins.iter().any(|it| it.version.starts_with("breaking"));
            let answer = match is_broken {
                _ if self.refuses_probes => Answer::Unknown("cannot create a pod".into()),
                true => Answer::Fails("no sandbox".into()),
                false => Answer::Works,
            };
            let answers =
                checks.get(&WorkloadCheck::NewPod).map(|it| (*it, answer)).into_iter().collect();
            let observation =
                Observation { began, ended: self.now, answers, ..Observation::default() };
            let seen = Seen { node: node.clone(), round: *round, observation };
            self.fleet.report(Report::Observation { key: *key, seen });
            self.probed.push(node.clone());
            has_answered = true;
        }
        (
            has_answered,
            self.probes.values().filter_map(|(_, began)| Some((*began)? + PROBE_TIME)).min(),
        )
    }
}
