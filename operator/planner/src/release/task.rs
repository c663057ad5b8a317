//! A goal as a SyncTask.

use refit_api::{Attempt, Mirrors, Operation, Reason, SyncTask, SyncTaskSpec};

use super::{
    Context,
    goal::{Goal, Target},
    member::Member,
    state::State,
};
use crate::{Action, fleet::stable_hash, holders, node::NodeView};

pub(super) fn create(cx: &Context, state: &State, member: &Member, goal: &Goal) -> Action {
    let (node, plugin) = (member.node, &cx.release.name);
    let (target, sequence) = (goal.target.as_ref(), node.next_sequence());
    let operation = if target.is_some() { Operation::Install } else { Operation::Remove };
    let mirrors = target.map(|target| mirrors_for(target, node)).unwrap_or_default();
    let secrets = target
        .and_then(|it| Some(it.downloads?.secrets.needed_for(it.content_for(node).1, &mirrors)));
    let key = node.status().and_then(|status| status.public_key.as_ref()?.parse().ok());
    let spec = SyncTaskSpec {
        ttl: cx.rules.offline_ttl,
        sequence,
        revision: target.map(|target| target.revision.reference.clone()),
        variant: target.and_then(|target| target.content_for(node).0),
        disruption: goal.disruption(cx, member),
        mirrors,
        keep: state.stable_revision.clone(),
        attempt: Attempt {
            serial: state.ledger.serial,
            retries: goal.retries,
            known_fault: member.known_fault(),
            excused: member.troubled,
            basis: Target::basis(target, node),
        },
        ..SyncTaskSpec::new(node.name.clone(), operation, Some(plugin.clone()))
    };
    // The same decision gets the same name, so that making it twice stores one task.
    let (release, revision) = (cx.release.uid(), target.map_or("", |target| target.name()));
    let id =
        stable_hash(format!("{release}/{}/{operation}/{revision}/{sequence}", node.record_uid()));
    Action::CreateTask {
        task: SyncTask::new(&format!("{plugin}-{id:016x}"), spec).into(),
        secrets: secrets.filter(|secrets| !secrets.is_empty()).zip(key),
    }
}

pub(super) fn mirrors_for(target: &Target, node: &NodeView) -> Vec<Mirrors> {
    let needed = holders::digests(target.content_for(node).1, node);
    let all = target.downloads.iter().flat_map(|downloads| &downloads.mirrors);
    all.filter(|mirrors| needed.contains(&&mirrors.digest)).cloned().collect()
}

/// Whether `task` is what [`create`] would make of `goal` now.
pub(super) fn serves(task: &SyncTask, state: &State, member: &Member, goal: &Goal) -> bool {
    let (target, attempt) = (goal.target.as_ref(), &task.spec.attempt);
    task.revision() == target.map(Target::name)
        && attempt.serial == state.ledger.serial
        && attempt.retries == goal.retries
        && attempt.basis == Target::basis(target, member.node)
}

/// Whether the node's last task for `goal` expired. The next is made when the node returns.
pub(super) fn has_expired(cx: &Context, state: &State, member: &Member, goal: &Goal) -> bool {
    let last = member.node.tasks.iter().rfind(|task| task.changes() == Some(&cx.release.name));
    last.filter(|it| it.reason() == Some(Reason::Expired) && !member.node.has_gone_on(it))
        .is_some_and(|it| serves(it, state, member, goal))
}
