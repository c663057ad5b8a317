//! What `status` shows, from the operator's last status and the planner's explanation.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use refit_api::{
    Breaker, ConditionKind, Hold, NodeCounts, NodeName, Phase, PluginName, RevisionName, Stage,
    Step, Unchecked,
};
use refit_planner::{Explanation, NodeAccount, Release, Standing};
use serde::Serialize;
use serde_json::json;

use crate::{cluster::View, control::is_up_to_date, text::or_dash};

pub(super) const UNREPORTED: &str = "the operator has yet to report on the latest change";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) name: PluginName,
    pub(super) version: Option<String>,
    pub(super) phase: Option<Phase>,
    pub(super) message: String,
    /// Whether the operator has reported on the spec, sources and controls as they are now.
    pub(super) observed: bool,
    pub(super) ready: bool,
    stalled: bool,
    pub(super) revision: Option<RevisionName>,
    pub(super) stable_revision: Option<RevisionName>,
    pub(super) stable_version: Option<String>,
    pub(super) breaker: Breaker,
    pub(super) hold: Option<Hold>,
    pub(super) warnings: Vec<String>,
    pub(super) unchecked: Vec<Unchecked>,
    pub(super) counts: NodeCounts,
    pub(super) steps: Vec<Step>,
    /// The numbers of the steps that were skipped, each with the reason.
    pub(super) skipped_steps: BTreeMap<u32, &'static str>,
    /// The current step, from 1. The last step plus one means the rest of the nodes, and plus two
    /// means that the rollout is complete.
    pub(super) step: u32,
    /// `None` if they were not read.
    pub(super) nodes: Option<Vec<ZonedNode>>,
    pub(super) failures: Vec<Cause>,
    #[serde(skip)]
    pub(super) now: Timestamp,
}

#[derive(Serialize)]
pub(super) struct ZonedNode {
    #[serde(flatten)]
    pub(super) account: NodeAccount,
    pub(super) zone: Option<String>,
}

/// Nodes that failed, or are unsupported, in the same way.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Cause {
    /// The message of the first of these nodes.
    pub(super) message: String,
    pub(super) nodes: Vec<NodeName>,
}

impl Summary {
    pub(super) fn new(view: &View, name: &str) -> Result<Self> {
        let (release, explanation) = view.explain_stored(name)?;
        let zone = |node: &NodeName| Some(view.fleet.nodes.get(node)?.zone()?.to_owned());
        let now = Timestamp::now();
        let warnings = crate::warnings::of(&view.fleet, release, &explanation, now);
        let summary = Self { warnings, ..Self::of(release, explanation, zone, now) };
        if view.has_nodes() {
            return Ok(summary);
        }
        let sample = release.status.failures.iter().map(|it| (&it.node, it.message.to_string()));
        Ok(Self { nodes: None, failures: causes(sample), ..summary })
    }

    /// The phase and the hold come from the stored status, since they depend on timers that only
    /// the leader has.
    pub(super) fn of(
        release: &Release,
        explanation: Explanation,
        zone: impl Fn(&NodeName) -> Option<String>,
        now: Timestamp,
    ) -> Self {
        let (status, spec) = (&release.status, release.spec.as_ref().ok());
        let observed = is_observed(release, &explanation);
        let steps = spec.map(|spec| spec.rollout.steps.clone()).unwrap_or_default();
        let rest = steps.len() as u32 + 1;
        let progress = status.ledger.as_ref().map(|it| it.steps.clone()).unwrap_or_default();
        let is_complete = progress.stage == Stage::Complete;
        let not_taken = progress.passed + 1..=progress.passed_of(steps.len()) as u32;
        let is_stable = status.revision == status.stable_revision;
        let why_not = if is_stable {
            "the revision is stable already"
        } else {
            "the rollout was past it already"
        };
        let skipped = (progress.skipped.iter().map(|step| (*step, "it adds no node")))
            .chain(not_taken.map(|step| (step, why_not)));
        let ready = status.condition(ConditionKind::Ready);
        let failures = causes(explanation.nodes.iter().filter_map(|it| {
            let is_unfit = matches!(it.standing, Standing::Failed | Standing::Unsupported);
            Some((&it.node, it.failure.clone().or(is_unfit.then(|| it.reason.clone()))?))
        }));
        let place = |account: NodeAccount| ZonedNode { zone: zone(&account.node), account };
        Self {
            name: release.name.clone(),
            version: spec.map(|spec| spec.version.clone()),
            phase: status.phase.filter(|_| observed),
            message: match ready.filter(|_| observed) {
                Some(condition) => condition.message.to_string(),
                None => UNREPORTED.into(),
            },
            observed,
            ready: observed && status.holds(ConditionKind::Ready),
            stalled: observed && status.holds(ConditionKind::Stalled),
            revision: status.revision.clone(),
            stable_revision: status.stable_revision.clone(),
            stable_version: (status.stable_revision.as_ref())
                .and_then(|it| Some(status.entry(it)?.version.clone())),
            breaker: status.breaker.clone(),
            hold: status.hold.clone().map(|hold| Hold { message: hold.advice().into(), ..hold }),
            warnings: Vec::new(),
            unchecked: status.unchecked.clone(),
            counts: status.nodes,
            steps,
            skipped_steps: skipped.collect(),
            step: if is_complete { rest + 1 } else { status.step.unwrap_or(1) },
            nodes: Some(explanation.nodes.into_iter().map(place).collect()),
            failures,
            now,
        }
    }

    /// Replaces the phase and its message with the reason why they cannot be trusted.
    pub(super) fn into_stale(self, reason: String) -> Self {
        Self { phase: None, message: reason, observed: false, ready: false, stalled: false, ..self }
    }

    pub(super) fn headline(&self) -> String {
        self.phase.map(|phase| format!("{phase}: ")).unwrap_or_default() + &self.message
    }

    /// How the rollout has ended, once it has.
    pub(super) fn outcome(&self) -> Option<Result<()>> {
        let failure = || Err(anyhow!("{} is {}", self.name, or_dash(self.phase)));
        self.ready.then_some(Ok(())).or_else(|| self.stalled.then(failure))
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        json!(self) == json!(other)
    }
}

/// Whether the status is for the release as it is now. The generation alone does not tell, since
/// neither a control nor an edit to a ConfigMap or Secret raises it.
fn is_observed(release: &Release, now: &Explanation) -> bool {
    let status = &release.status;
    is_up_to_date(&release.metadata, status)
        && match status.phase {
            Some(Phase::Removing) => true,
            Some(Phase::Invalid) => now.phase == Phase::Invalid,
            _ => now.revision == status.revision,
        }
}

/// Commonest first. Messages that differ only in the node's name and in numbers are one cause.
fn causes<'a>(failures: impl Iterator<Item = (&'a NodeName, String)>) -> Vec<Cause> {
    let mut causes = BTreeMap::new();
    for (node, message) in failures {
        let gist = message.lines().next().unwrap_or_default().replace(&**node, "");
        let gist = gist.replace(|c: char| c.is_ascii_digit(), "");
        causes.entry(gist).or_insert(Cause { message, nodes: Vec::new() }).nodes.push(node.clone());
    }
    let mut causes: Vec<_> = causes.into_values().collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.nodes.len()));
    causes
}

#[cfg(test)]
pub(super) mod tests {
    use refit_api::{Controls, Ledger, PluginReleaseStatus};
    use refit_planner::{Fleet, Object};
    use serde_json::{Value, from_value};

    use super::*;

    /// Generation 2 of a release with the default steps, on revision `motd-2`.
    pub(in crate::status) fn release(annotations: Value, status: Value) -> Release {
        let base = PluginReleaseStatus {
            observed_generation: 2,
            revision: Some("motd-2".into()),
            ledger: Some(Ledger::default()),
            ..Default::default()
        };
        let mut object = json!({
            "metadata": {"name": "motd", "generation": 2, "annotations": annotations},
            "spec": {"version": "2", "files": [{"path": "/etc/motd", "content": ""}]},
            "status": base,
        });
        for (field, value) in status.as_object().unwrap() {
            object["status"][field] = value.clone();
        }
        let mut fleet = Fleet::default();
        fleet.insert(Object::Release(from_value(object).unwrap()));
        fleet.releases.remove("motd").unwrap()
    }

    pub(in crate::status) fn condition(kind: &str, status: &str, message: &str) -> Value {
        json!({
            "type": kind, "status": status, "reason": "", "message": message,
            "observedGeneration": 2, "lastTransitionTime": Timestamp::UNIX_EPOCH,
        })
    }

    pub(in crate::status) fn explanation(revision: &str, nodes: Vec<NodeAccount>) -> Explanation {
        let (phase, revision) = (Phase::Progressing, Some(revision.into()));
        Explanation { phase, message: String::new(), revision, nodes }
    }

    fn outcome(release: &Release, revision: &str) -> Option<bool> {
        let explanation = explanation(revision, Vec::new());
        let summary = Summary::of(release, explanation, |_| None, Timestamp::UNIX_EPOCH);
        summary.outcome().map(|outcome| outcome.is_ok())
    }

    #[test]
    fn a_status_from_before_an_edit_or_a_control_ends_no_wait() {
        for (kind, is_success) in [("Ready", true), ("Stalled", false)] {
            let mut status = json!({"conditions": [condition(kind, "True", "")]});
            let settled = release(json!({}), status.clone());
            assert_eq!(outcome(&settled, "motd-2"), Some(is_success));
            assert_eq!(outcome(&settled, "motd-3"), None, "a source was edited");
            let retried = release(json!({Controls::RETRY: "motd-2"}), status.clone());
            assert_eq!(outcome(&retried, "motd-2"), None);
            status["observedGeneration"] = json!(1);
            assert_eq!(outcome(&release(json!({}), status), "motd-2"), None);
        }
    }

    #[test]
    fn a_stale_ready_status_ends_no_wait_and_says_why() {
        let status =
            json!({"phase": "Healthy", "conditions": [condition("Ready", "True", "done")]});
        let explanation = explanation("motd-2", Vec::new());
        let summary =
            Summary::of(&release(json!({}), status), explanation, |_| None, Timestamp::UNIX_EPOCH);
        assert!(matches!(summary.outcome(), Some(Ok(()))));
        let stale = summary.into_stale("no operator has led".into());
        assert!(stale.outcome().is_none());
        assert_eq!(stale.headline(), "no operator has led");
    }

    #[test]
    fn failures_that_differ_in_name_and_address_are_one_cause() {
        let nodes = ["a", "x", "y"].map(NodeName::from);
        let messages = ["disk full", "x: 10.0.0.1 refused\nlog", "y: 10.0.0.22 refused"];
        let causes = causes(nodes.iter().zip(messages.map(String::from)));
        assert_eq!(causes[0], Cause { message: messages[1].into(), nodes: nodes[1..].into() });
        assert_eq!(causes.len(), 2);
    }
}
