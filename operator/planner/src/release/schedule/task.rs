//! A node's next task as a SyncTask.

use refit_api::{Attempt, Disruption, Fault, Mirrors, Operation, Reason, SyncTask, SyncTaskSpec};

use crate::release::member::{Member, NextTask, Purpose};
use crate::release::{context::Context, state::State, target::Target};
use crate::{Action, hash::stable_hash, observe::NodeView};

pub(super) fn create(cx: Context, state: &State, member: &Member, next: &NextTask) -> Action {
    let (node, plugin) = (member.node, &cx.release.name);
    let (target, sequence) = (next.target.as_ref(), node.next_sequence());
    let operation = if target.is_some() { Operation::Install } else { Operation::Remove };
    let mirrors = target.map(|target| mirrors_for(target, node)).unwrap_or_default();
    let secrets = target
        .and_then(|it| Some(it.downloads?.secrets.needed_for(it.content_for(node).1, &mirrors)));
    let key = node.status().and_then(|status| status.public_key.as_ref()?.parse().ok());
    // If such a failure comes again, it says more about the node than about the revision.
    let is_nodes_own = |it: &Reason| it.fault() == Fault::Node || *it == Reason::DigestMismatch;
    let spec = SyncTaskSpec {
        ttl: cx.rules.offline_ttl,
        sequence,
        revision: target.map(|target| target.revision.reference.clone()),
        variant: target.and_then(|target| target.content_for(node).0),
        labels: target.map(|target| target.labels_for(node)).unwrap_or_default(),
        disruption: disruption(cx, member, next),
        mirrors,
        keep: state.stable().cloned(),
        attempt: Attempt {
            serial: state.ledger.serial,
            retries: next.retries,
            known_fault: member.outcome.as_ref().and_then(|it| it.reason).filter(is_nodes_own),
            excused: member.is_unhealthy
                || member.must_go_back
                || next.purpose == Purpose::Rollback,
            basis: Target::basis(target, node),
        },
        ..SyncTaskSpec::new(node.name.clone(), operation, Some(plugin.clone()))
    };
    // The same decision gets the same name, so that making it twice stores one task.
    let (release, revision) = (cx.release.uid(), target.map_or("", |target| target.name()));
    let node = node.capability_uid();
    let id = stable_hash(format!("{release}/{node}/{operation}/{revision}/{sequence}"));
    Action::CreateTask {
        task: SyncTask::new(&format!("{plugin}-{id:016x}"), spec).into(),
        secrets: secrets.filter(|secrets| !secrets.is_empty()).zip(key),
    }
}

/// How the task disrupts the node. Undoing a revision disrupts it as much as installing it did.
pub(super) fn disruption(cx: Context, member: &Member, next: &NextTask) -> Disruption {
    let undone = member.installed.filter(|_| next.purpose.goes_back());
    let undone = undone.and_then(|it| cx.fleet.content_of(it));
    let installed = next.target.map(|target| target.content_for(member.node).1);
    undone.into_iter().chain(installed).map(|it| it.disruption).max().unwrap_or_default()
}

pub(super) fn mirrors_for(target: &Target, node: &NodeView) -> Vec<Mirrors> {
    let needed = target.digests_for(node);
    let all = target.downloads.iter().flat_map(|downloads| &downloads.mirrors);
    all.filter(|mirrors| needed.contains(&&mirrors.digest)).cloned().collect()
}

/// Whether it counts against the budget of rollbacks and removals.
pub(super) fn goes_back(state: &State, task: &SyncTask) -> bool {
    let is_stable = task.revision().is_none_or(|it| task.spec.keep.as_ref() == Some(it));
    task.is_rollback() || is_stable && !state.is_current(task.revision())
}

/// Whether `task` is what [`create`] would make of `next` now.
pub(super) fn stands_for(task: &SyncTask, state: &State, member: &Member, next: &NextTask) -> bool {
    let (target, attempt) = (next.target.as_ref(), &task.spec.attempt);
    task.revision() == target.map(Target::name)
        && (attempt.serial, attempt.retries) == (state.ledger.serial, next.retries)
        && (task.is_rollback() || next.purpose != Purpose::Rollback)
        && attempt.basis == Target::basis(target, member.node)
}

/// Whether the node's last task for `next` has expired. No other is created until the node returns.
pub(super) fn has_expired(cx: Context, state: &State, member: &Member, next: &NextTask) -> bool {
    let last = member.node.tasks.iter().rfind(|task| task.changes() == Some(&cx.release.name));
    last.filter(|it| it.reason() == Some(Reason::Expired) && !member.node.has_later_change(it))
        .is_some_and(|it| stands_for(it, state, member, next))
}
