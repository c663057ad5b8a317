//! What one look at a node has found, and which of that a change may be blamed for.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use refit_api::{Baseline, MAX_UNWELL, NodeName, WorkloadCheck};

/// A pod with no siblings says something about its node only if it had been well for this long.
const SETTLED: Duration = Duration::from_secs(60);
/// Kubernetes drops the fractions of a second, and clocks differ a little.
const CLOCK_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Works,
    Fails(String),
    /// The kubelet has no room for the pod.
    NoRoom(String),
    /// The check could not be made, as when a quota refuses the pod.
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub began: Timestamp,
    pub ended: Timestamp,
    /// The answers of the checks that need a new pod are missing if none started.
    pub answers: BTreeMap<WorkloadCheck, Answer>,
    pub pod_capacity: u32,
    pub unwell_pods: Vec<UnwellPod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnwellPod {
    pub id: String,
    pub created_at: Timestamp,
    /// When it stopped being Ready, by its node's clock.
    pub unready_since: Option<Timestamp>,
    /// `None` if it has had trouble lately, and has none now.
    pub trouble: Option<String>,
    /// The node of each other pod of its controller, and whether that pod is well.
    pub siblings: Vec<(NodeName, bool)>,
}

/// A node that a changed one is compared with, the better kind first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Witness {
    Untouched,
    OfAnEarlierStep,
}

impl Witness {
    /// Keeps only the witnesses of the best kind that is present.
    pub fn best<T>(all: impl Iterator<Item = T>, kind: impl Fn(&T) -> Option<Self>) -> Vec<T> {
        let all = Vec::from_iter(all.filter_map(|it| Some((kind(&it)?, it))));
        let best = all.iter().map(|it| it.0).min();
        all.into_iter().filter(|it| Some(it.0) == best).map(|it| it.1).collect()
    }
}

/// Something that worked before the change, and does not now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Regression<'a> {
    pub check: WorkloadCheck,
    /// The pod's id, for [`WorkloadCheck::Pods`].
    pub pod: Option<&'a str>,
    pub message: &'a str,
}

impl Observation {
    pub fn works(&self, check: WorkloadCheck) -> bool {
        self.answers.get(&check) == Some(&Answer::Works)
    }

    /// As a baseline: what does not work now, and so can say nothing about a change.
    pub fn faults(&self) -> Vec<(WorkloadCheck, String)> {
        let faults = self.answers.iter().filter_map(|(check, answer)| match answer {
            Answer::Works => None,
            Answer::Fails(why) => Some((*check, format!("it failed before the change: {why}"))),
            Answer::NoRoom(why) | Answer::Unknown(why) => Some((*check, why.clone())),
        });
        let unwell = self.unwell_pods.len();
        let too_many = || (WorkloadCheck::Pods, format!("{unwell} were unwell before the change"));
        faults.chain((unwell > MAX_UNWELL).then(too_many)).collect()
    }

    /// After a change: what could not be found out.
    pub fn unknowns(&self, before: &Baseline) -> impl Iterator<Item = (WorkloadCheck, &str)> {
        let has_shrunk = self.pod_capacity < before.pod_capacity;
        self.answers.iter().filter_map(move |(check, answer)| match answer {
            Answer::NoRoom(why) if !has_shrunk => Some((*check, &**why)),
            Answer::Unknown(why) => Some((*check, &**why)),
            _ => None,
        })
    }

    /// What the change may have broken, the gravest first. A full node counts only if its capacity
    /// has shrunk.
    pub fn regressions(
        &self,
        before: &Baseline,
        witness: impl Fn(&NodeName) -> Option<Witness>,
    ) -> Vec<Regression<'_>> {
        let failed = self.answers.iter().filter_map(|(check, answer)| match answer {
            Answer::Fails(why) => Some((*check, None, why)),
            Answer::NoRoom(why) if self.pod_capacity < before.pod_capacity => {
                Some((*check, None, why))
            }
            _ => None,
        });
        let harmed = (self.unwell_pods.iter().filter(|pod| pod.is_harmed(before, &witness)))
            .filter_map(|pod| Some((WorkloadCheck::Pods, Some(&*pod.id), pod.trouble.as_ref()?)));
        let all = failed.chain(harmed).filter(|(check, ..)| !before.skipped.contains(check));
        all.map(|(check, pod, message)| Regression { check, pod, message }).collect()
    }
}

impl UnwellPod {
    fn is_harmed(&self, before: &Baseline, witness: impl Fn(&NodeName) -> Option<Witness>) -> bool {
        let elsewhere = Witness::best(self.siblings.iter(), |(node, _)| witness(node));
        let age = if elsewhere.is_empty() { SETTLED } else { Duration::ZERO };
        // A pod that broke between the baseline and the change is excused. Both bounds are tested,
        // so that a node whose clock is far off excuses nothing.
        let broke_first = (self.unready_since.zip(before.changed_at))
            .is_some_and(|(since, changed)| before.at <= since && since + CLOCK_ERROR < changed);
        self.created_at + age < before.at
            && !before.unwell_pods.contains(&self.id)
            && !broke_first
            && elsewhere.iter().all(|(_, is_well)| *is_well)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Timestamp = Timestamp::constant(1000, 0);

    fn baseline() -> Baseline {
        Baseline {
            node: "changed".into(),
            at: AT,
            changed_at: Some(AT + Duration::from_secs(100)),
            other_plugins: String::new(),
            last_task: None,
            skipped: vec![WorkloadCheck::Dns],
            unwell_pods: vec!["ailing".into()],
            pod_capacity: 110,
            stage: Default::default(),
        }
    }

    fn is_blamed(observation: Observation) -> bool {
        let witness = |node: &NodeName| match &**node {
            "touched" => None,
            "canary" => Some(Witness::OfAnEarlierStep),
            _ => Some(Witness::Untouched),
        };
        !observation.regressions(&baseline(), witness).is_empty()
    }

    #[test]
    fn a_pod_counts_only_if_it_was_well_and_its_untouched_siblings_are() {
        for (id, age, siblings, counts) in [
            ("a", 5, &[("untouched", true), ("touched", false)][..], true),
            ("a", 5, &[("untouched-1", true), ("untouched-2", false)], false),
            ("a", -5, &[("untouched", true)], false),
            ("ailing", 500, &[("untouched", true)], false),
            ("a", 500, &[], true),
            ("a", 5, &[("touched", true)], false),
            ("a", 500, &[("canary", false)], false),
            ("a", 500, &[("canary", false), ("untouched", true)], true),
            ("before the change", 500, &[], false),
        ] {
            let pod = UnwellPod {
                id: id.into(),
                created_at: AT - jiff::SignedDuration::from_secs(age),
                unready_since: Some(
                    AT + Duration::from_secs(if id == "before the change" { 50 } else { 99 }),
                ),
                trouble: Some("it crashes".into()),
                siblings: siblings.iter().map(|&(node, is_well)| (node.into(), is_well)).collect(),
            };
            let observation = Observation { unwell_pods: vec![pod], ..Observation::default() };
            assert_eq!(is_blamed(observation), counts, "{id} {age} {siblings:?}");
        }
    }

    #[test]
    fn a_full_node_counts_only_if_it_has_shrunk_and_an_old_fault_never() {
        for (check, answer, pod_capacity, counts) in [
            (WorkloadCheck::NewPod, Answer::NoRoom(String::new()), 110, false),
            (WorkloadCheck::NewPod, Answer::NoRoom(String::new()), 2, true),
            (WorkloadCheck::NewPod, Answer::Unknown(String::new()), 2, false),
            (WorkloadCheck::Dns, Answer::Fails(String::new()), 110, false),
            (WorkloadCheck::Service, Answer::Fails(String::new()), 110, true),
        ] {
            let answers = [(check, answer.clone())].into();
            let observation = Observation { answers, pod_capacity, ..Observation::default() };
            assert_eq!(is_blamed(observation), counts, "{check} {answer:?}");
        }
    }
}
