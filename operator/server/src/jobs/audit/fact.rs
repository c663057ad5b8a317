//! What there is to audit. Each fact is read from stored state, so any leader can derive it again.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use jiff::Timestamp;
use refit_api::{
    BadHolder, Decision, Digest, Flaw, Forwarded, KeyBinding, Message, NodeCapability, NodeName,
    Reason, Rejection, SyncTask, TaskName,
};
use refit_planner::{Fleet, Plan, Release, Unsupported, VerifiedStatement};
use refit_protocol::{Authenticity, Id};
use serde::Serialize;

use super::{
    cursor::Mark,
    record::{Body, Record, Revision, Subject},
};

pub(super) enum Fact<'a> {
    Decision(&'a Release, &'a Decision),
    Rejection(&'a NodeName, &'a Rejection),
    /// A holder that served wrong bytes, with the node that it served.
    BadHolder(&'a NodeName, &'a BadHolder),
    NodeKey(&'a NodeName, &'a NodeCapability, &'a KeyBinding),
    OperatorKey(&'a str),
    Unsupported(&'a Release, &'a Unsupported),
    Task(&'a SyncTask, &'a Fleet),
    /// A task as its node has answered it through this carrier. It is the same fact as the task
    /// that the node will store, so whichever is seen first is the one recorded.
    Forwarded(Box<SyncTask>, &'a NodeName, &'a Fleet),
    /// A forwarded statement that does not verify, with its carrier.
    BadStatement(&'a NodeName, &'a Forwarded, Flaw),
}

/// What tells a fact from every other.
#[derive(Hash, Serialize)]
enum Identity<'a> {
    Decision { release: Option<&'a str>, number: u64, at: Timestamp },
    Rejection { node: &'a str, task: &'a str, flaw: u8, at: Timestamp },
    BadHolder { node: &'a str, holder: &'a str, digest: &'a Digest, at: Timestamp },
    NodeKey { node: &'a str, key: &'a str, since: Timestamp },
    OperatorKey(&'a str),
    Unsupported { release: Option<&'a str>, revision: &'a str, node: &'a str, cause: &'a str },
    Task { nonce: &'a str },
    BadStatement { carrier: &'a str, node: &'a str, statement: &'a str, signature: &'a str },
}

/// Every fact in view, the [fleeting](Fact::is_fleeting) ones first. A fact may come more than
/// once.
pub(super) fn all<'a>(fleet: &'a Fleet, plan: &'a Plan) -> impl Iterator<Item = Fact<'a>> {
    let decisions = fleet.releases.values().flat_map(|release| {
        let decisions = release.status.ledger.iter().flat_map(|ledger| &ledger.decisions);
        decisions.map(move |decision| Fact::Decision(release, decision))
    });
    let rejections = fleet.node_capabilities.iter().flat_map(|(node, capability)| {
        let rejections = capability.status.iter().flat_map(|status| &status.rejections);
        rejections.map(move |rejection| Fact::Rejection(node, rejection))
    });
    let bad_holders = fleet.node_capabilities.iter().flat_map(|(node, capability)| {
        let holders = capability.status.iter().flat_map(|status| &status.bad_holders);
        holders.map(move |holder| Fact::BadHolder(node, holder))
    });
    let keys = fleet.node_capabilities.iter().flat_map(|(node, capability)| {
        let own =
            capability.spec.identity.iter().map(move |key| Fact::NodeKey(node, capability, key));
        capability.spec.operator_keys.iter().map(|key| Fact::OperatorKey(key)).chain(own)
    });
    let unsupported = (plan.unsupported.iter())
        .filter_map(|it| Some(Fact::Unsupported(fleet.releases.get(&it.release)?, it)));
    let finished = fleet.tasks.values().filter(|task| task.phase().is_final());
    let tasks = finished.map(move |task| Fact::Task(task, fleet));
    let forwarded = fleet.forwarded().filter_map(move |(carrier, forwarded)| {
        match fleet.check_forwarded(forwarded)? {
            Ok(VerifiedStatement::Receipt(task)) => Some(Fact::Forwarded(task, carrier, fleet)),
            Ok(VerifiedStatement::Lapse { .. }) => None,
            Err(flaw) => Some(Fact::BadStatement(carrier, forwarded, flaw)),
        }
    });
    let fleeting = decisions.chain(rejections).chain(bad_holders).chain(forwarded);
    fleeting.chain(keys).chain(unsupported).chain(tasks)
}

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub(super) fn fingerprint_of_task(nonce: &str) -> u64 {
    HASHER.hash_one(Identity::Task { nonce })
}

impl<'a> Fact<'a> {
    fn identity(&self) -> Identity<'_> {
        match *self {
            Self::Decision(release, &Decision { number, at, .. }) => {
                Identity::Decision { release: release.metadata.uid.as_deref(), number, at }
            }
            Self::Rejection(node, Rejection { task, flaw, at }) => {
                Identity::Rejection { node, task, flaw: *flaw as u8, at: *at }
            }
            Self::BadHolder(node, BadHolder { node: holder, digest, at }) => {
                Identity::BadHolder { node, holder, digest, at: *at }
            }
            Self::NodeKey(node, _, binding) => {
                Identity::NodeKey { node, key: &binding.public_key, since: binding.since }
            }
            Self::OperatorKey(key) => Identity::OperatorKey(key),
            Self::Unsupported(release, Unsupported { revision, node, cause, .. }) => {
                let release = release.metadata.uid.as_deref();
                Identity::Unsupported { release, revision, node, cause }
            }
            Self::Task(task, _) => Identity::Task { nonce: task.nonce() },
            Self::Forwarded(ref task, ..) => Identity::Task { nonce: task.nonce() },
            Self::BadStatement(carrier, Forwarded { node, statement, signature }, _) => {
                Identity::BadStatement { carrier, node, statement, signature }
            }
        }
    }

    /// When it happened, if that is stored.
    fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Decision(_, decision) => Some(decision.at),
            Self::Rejection(_, rejection) => Some(rejection.at),
            Self::BadHolder(_, holder) => Some(holder.at),
            Self::NodeKey(_, _, binding) => Some(binding.since),
            Self::Task(task, _) => task.finished_at(),
            Self::Forwarded(task, ..) => task.finished_at(),
            Self::OperatorKey(_) | Self::Unsupported(..) | Self::BadStatement(..) => None,
        }
    }

    /// A hash that is cheap enough to compute for every fact after every plan. It is valid only
    /// within this process.
    pub(super) fn fingerprint(&self) -> u64 {
        HASHER.hash_one(self.identity())
    }

    pub(super) fn entry(&self) -> (u64, Mark) {
        (self.fingerprint(), self.mark())
    }

    pub(super) fn mark(&self) -> Mark {
        let id = Id::of(Digest::of_json(&self.identity()).hex());
        Mark(self.time().map_or(0, Timestamp::as_millisecond), u64::from_be_bytes(id.0))
    }

    /// Whether it is about a task. Such a fact lasts until the task is deleted, even once the task
    /// is archived.
    pub(super) fn is_lasting(&self) -> bool {
        matches!(self, Self::Task(..) | Self::Forwarded(..))
    }

    /// Whether it is in a bounded list, from which newer facts can push it out.
    pub(super) fn is_fleeting(&self) -> bool {
        use Fact::{BadHolder, BadStatement, Decision, Forwarded, Rejection};
        matches!(
            self,
            Decision(..) | Rejection(..) | BadHolder(..) | Forwarded(..) | BadStatement(..)
        )
    }

    /// The nonce of the task that may be deleted once this fact is in the trail.
    pub(super) fn task(&self) -> Option<&'a str> {
        if let Self::Task(task, _) = self { Some(task.nonce()) } else { None }
    }

    /// One record, and after a task's own, one for each security event that it shows.
    pub(super) fn records(&self, now: Timestamp) -> Vec<Record> {
        let record = |kind: &str, body: Body| {
            let subject =
                if let Body::Security { subject, .. } = body { Some(subject) } else { None };
            let id = Digest::of_json(&(self.identity(), subject)).hex()[..32].into();
            Record::new(id, self.time().unwrap_or(now), kind, body)
        };
        let finished = |task, carrier, fleet| {
            let (body, alarms) = describe(task, carrier, fleet);
            let alarms = alarms.into_iter().map(|alarm| record("Security", alarm));
            [record("Task", body)].into_iter().chain(alarms).collect()
        };
        let only = match *self {
            Self::Task(task, fleet) => return finished(task, None, fleet),
            Self::Forwarded(ref task, carrier, fleet) => {
                return finished(task, Some(carrier), fleet);
            }
            Self::BadStatement(carrier, Forwarded { node, .. }, flaw) => {
                let message =
                    format!("{carrier} forwarded a statement that is not {node}'s: {flaw}");
                record("Security", alarm(carrier, None, Subject::Statement, flaw, message))
            }
            Self::Decision(release, Decision { kind, revision, message, .. }) => {
                let revision = Revision::of(Some(release), Some(revision));
                let body = Body::Decision {
                    plugin: release.name.clone(),
                    revision,
                    message: message.clone(),
                };
                record(&kind.to_string(), body)
            }
            Self::Rejection(node, Rejection { task, flaw, .. }) => {
                let message = format!("{node} dropped the dispatch of task {task}: {flaw}");
                record("Security", alarm(node, Some(task), Subject::Dispatch, flaw, message))
            }
            Self::BadHolder(asker, BadHolder { node, digest, .. }) => {
                let message = format!("{node} served {asker} other bytes than those of {digest}");
                let reason = Reason::DigestMismatch;
                record("Security", alarm(node, None, Subject::Holder, reason, message))
            }
            Self::NodeKey(node, NodeCapability { spec, .. }, binding) => {
                let body = Body::NodeKey {
                    node: node.clone(),
                    system_uuid: spec.system_uuid.clone(),
                    key: binding.public_key.clone(),
                    previous_key: binding.previous_key.clone(),
                };
                record("NodeKey", body)
            }
            Self::OperatorKey(key) => record("OperatorKey", Body::OperatorKey { key: key.into() }),
            Self::Unsupported(release, decision) => {
                let Unsupported { release: plugin, revision, node, cause } = decision.clone();
                let revision = Revision::of(Some(release), Some(&revision));
                let body = Body::Unsupported { node, plugin, revision, message: cause.into() };
                record("Unsupported", body)
            }
        };
        vec![only]
    }
}

/// A finished task, and the security events in it.
fn describe(task: &SyncTask, carrier: Option<&NodeName>, fleet: &Fleet) -> (Body, Vec<Body>) {
    let (node, name) = (&task.spec.node_name, task.id());
    let message = task.status.as_ref().and_then(|status| status.message.clone());
    let (capability, mut alarms) = (fleet.node_capabilities.get(node), Vec::new());
    let release = task.spec.plugin.as_ref().and_then(|plugin| fleet.releases.get(plugin));
    let version = task.spec.revision.as_ref().map(|it| it.version.clone());

    let (receipt, (authenticity, flaw)) = (task.receipt(), Authenticity::of(task, capability));
    if let Some(flaw) = flaw {
        let message = format!("the receipt of task {name} is not {node}'s: {flaw}");
        alarms.push(alarm(node, Some(&name), Subject::Receipt, flaw, message));
    }
    if let Some(reason) = task.reason().filter(|reason| reason.is_security_event()) {
        let message = format!("task {name} on {node}: {}", message.clone().unwrap_or_default());
        alarms.push(alarm(node, Some(&name), Subject::Artifact, reason, message));
    }

    let body = Body::Task {
        node: node.clone(),
        task: name,
        operation: task.spec.operation,
        plugin: task.spec.plugin.clone(),
        revision: Revision { version, ..Revision::of(release, task.revision()) },
        result: task.phase(),
        reason: task.reason(),
        message,
        before: receipt.and_then(|it| it.before.clone()),
        after: receipt.and_then(|it| it.after.clone()),
        diff: receipt.map(|it| it.changes.clone()).unwrap_or_default(),
        inventory: receipt.and_then(|it| Some(it.inventory.as_ref()?.kind)),
        duplicate: receipt.is_some_and(|it| it.duplicate),
        receipt: authenticity,
        forwarded_by: carrier.cloned(),
    };
    (body, alarms)
}

/// `reason` is a variant of `Flaw` or `Reason`, and is recorded under its name.
fn alarm(
    node: &NodeName,
    task: Option<&TaskName>,
    subject: Subject,
    reason: impl std::fmt::Debug,
    message: impl Into<Message>,
) -> Body {
    let (reason, message) = (format!("{reason:?}"), message.into());
    Body::Security { node: node.clone(), task: task.cloned(), subject, reason, message }
}
