//! The operator's side of every NodeCapability: its life, its spec and its liveness.

use std::slice;

use kube::ResourceExt;
use refit_api::{
    Dispatch, KeyBinding, Liveness, NodeCapability, NodeCapabilitySpec, Peer, Staging, TaskPhase,
};

use crate::observe::{NodeView, sorted_lookup};
use crate::{Action, Leader, bulletin::Delivery, output::Output, peers::Topology, round::Round};

pub(crate) fn plan(
    round: &Round,
    leader: &Leader,
    topology: &Topology,
    delivery: Delivery,
    output: &mut Output,
) {
    let operator_key = leader.key.public().to_string();
    let mut peers_of = sorted_lookup(&topology.peers);
    for node in round.nodes.values() {
        let peers = peers_of(node.name).map_or(&[][..], Vec::as_slice);
        let write = write_spec(round, leader, node, peers, &operator_key, &delivery, output);
        output.push(write);
        if let (Some(capability), Some(liveness)) = (node.capability, node.liveness) {
            output.push(write_liveness(capability, liveness));
        }
    }
    for (name, capability) in round.departed() {
        if round.timers.lasted(("departed", name), round.settings.node_retention) {
            output.push(Action::DeleteNodeCapability(name.clone()));
        } else {
            output.push(write_liveness(capability, Liveness::Left));
        }
    }
}

fn write_liveness(capability: &NodeCapability, liveness: Liveness) -> Option<Action> {
    let stored = capability.status.as_ref().and_then(|status| status.liveness);
    (stored != Some(liveness))
        .then(|| Action::WriteLiveness { node: capability.name_any().into(), liveness })
}

fn write_spec(
    round: &Round,
    leader: &Leader,
    node: &NodeView,
    peers: &[Peer],
    operator_key: &String,
    delivery: &Delivery,
    output: &Output,
) -> Option<Action> {
    let blank = NodeCapabilitySpec::default();
    let stored = node.capability.map_or(&blank, |capability| &capability.spec);
    let operator_keys = slice::from_ref(operator_key);
    let dispatched = output.dispatches.get(node.name);
    let inbox = match dispatched {
        Some((dispatch, _)) if is_dispatched(node, dispatch, leader) => stored.inbox.clone(),
        Some((dispatch, _)) => {
            let mut dispatch = Dispatch { epoch: leader.epoch, ..dispatch.clone() };
            dispatch.supply.iter_mut().for_each(|it| leader.key.sign_ticket(&mut it.ticket));
            vec![leader.key.sign_dispatch(&stored.system_uuid, dispatch)]
        }
        // Removing a withdrawn task from the inbox stops its download. A finished task is left
        // there, to save a write.
        None => stored.inbox.iter().filter(|it| !is_withdrawn(round, it)).cloned().collect(),
    };
    let requests = output.health_requests.get(node.name).map_or(&[][..], Vec::as_slice);
    let bulletin = match delivery.relays.contains(node.name) {
        true => Some(delivery.bulletin),
        false => stored.bulletin.as_ref(),
    };
    let new_staging = output.staging.get(node.name).map_or(&[][..], Vec::as_slice);
    let runtime = node.runtime().filter(|it| !it.is_empty());
    let operator_nodes = round.fleet.reports.operator_nodes.as_ref();
    let hosts_operator = operator_nodes.map_or(stored.hosts_operator, |it| it.contains(node.name));
    // A retiring node's silence is not blamed on a revision. Autoscalers also remove nodes that are
    // broken, so only a node that is still online becomes retiring.
    let retiring = node.node.is_retiring() && (stored.retiring || node.is_online());
    let never_ready = node.was_never_ready();
    let new_binding = bind_key(round, node, stored.identity.as_ref());

    // Requests that are no longer wanted are not worth a write, and go with the next one.
    let urgent = inbox != stored.inbox
        || requests.iter().any(|request| !stored.health_requests.contains(request))
        || bulletin != stored.bulletin.as_ref();
    let outdated = new_binding.is_some()
        || !new_staging.is_empty()
        || stored.staging.iter().any(|it| is_obsolete(round, it))
        || peers != stored.peers
        || operator_keys != stored.operator_keys
        || node.node.roles != stored.roles
        || node.node.class != stored.class
        || (hosts_operator, retiring) != (stored.hosts_operator, stored.retiring)
        || never_ready != stored.never_ready
        || runtime != stored.runtime.as_deref();
    if !urgent && !outdated {
        return None;
    }
    let spec = Box::new(NodeCapabilitySpec {
        system_uuid: stored.system_uuid.clone(),
        identity: new_binding.or_else(|| stored.identity.clone()),
        epoch: leader.epoch,
        sequence: stored.sequence.max(dispatched.map_or(0, |(_, sequence)| *sequence)),
        inbox,
        health_requests: requests.into(),
        staging: staging(round, leader, node, new_staging),
        fleet_size: round.nodes.len() as u32,
        class: node.node.class,
        runtime: runtime.map(String::from),
        hosts_operator,
        retiring,
        never_ready,
        roles: node.node.roles.clone(),
        peers: peers.into(),
        operator_keys: operator_keys.into(),
        bulletin: bulletin.cloned(),
    });
    Some(match node.capability {
        Some(_) => Action::WriteNodeCapability { node: node.name.clone(), spec, urgent },
        None => Action::CreateNodeCapability { node: node.name.clone(), spec },
    })
}

/// Whether the inbox already has this dispatch from this leader, and the node has not rejected it.
fn is_dispatched(node: &NodeView, wanted: &Dispatch, leader: &Leader) -> bool {
    let Some([stored]) = node.capability.map(|capability| &*capability.spec.inbox) else {
        return false;
    };
    let signature = stored.signature.clone();
    *stored == Dispatch { epoch: leader.epoch, signature, ..wanted.clone() }
        && node.status().is_some_and(|it| it.rejections.iter().all(|it| it.task != stored.task))
}

/// The node's staging entries. An old one stays until the node's turn has come, and is then dropped
/// by a write that is needed anyway.
fn staging(round: &Round, leader: &Leader, node: &NodeView, new: &[Staging]) -> Vec<Staging> {
    let is_ahead = |old: &&Staging| {
        new.iter().all(|new| new.plugin != old.plugin)
            && node.active_task().is_none_or(|task| task.changes() != Some(&old.plugin))
            && !is_obsolete(round, old)
    };
    let stored = node.capability.iter().flat_map(|capability| &capability.spec.staging);
    let mut staging: Vec<_> = stored.filter(is_ahead).chain(new).cloned().collect();
    staging.iter_mut().for_each(|it| leader.key.sign_ticket(&mut it.supply.ticket));
    staging
}

fn is_obsolete(round: &Round, staging: &Staging) -> bool {
    let release = round.fleet.releases.get(&staging.plugin);
    release.is_none_or(|it| it.is_deleted() || it.status.breaker.is_open())
}

/// A node that comes back with another key has been re-imaged or replaced. It keeps its identity.
fn bind_key(round: &Round, node: &NodeView, bound: Option<&KeyBinding>) -> Option<KeyBinding> {
    let (public_key, bound) = (node.status()?.public_key.as_ref()?, bound.map(|it| &it.public_key));
    (bound != Some(public_key)).then(|| KeyBinding {
        public_key: public_key.clone(),
        previous_key: bound.cloned(),
        since: round.timers.now,
    })
}

fn is_withdrawn(round: &Round, dispatch: &Dispatch) -> bool {
    let task = round.fleet.tasks.get(&dispatch.task);
    task.is_some_and(|task| {
        let is_untouched = task.receipt().is_none() && task.claimed_at().is_none();
        is_untouched && task.phase() != TaskPhase::Pending
    })
}
