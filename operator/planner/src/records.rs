//! The operator's side of every NodeCapability: its life, its spec and its liveness.

use std::slice;

use refit_api::{
    Dispatch, KeyBinding, Liveness, NodeCapability, NodeCapabilitySpec, NodeName, Peer, Staging,
    TaskPhase,
};

use crate::{
    Action, Leader,
    bulletin::Delivery,
    node::{NodeView, in_step},
    peers::Topology,
    round::{Orders, Round},
};

pub(crate) fn plan(
    round: &Round,
    leader: &Leader,
    topology: &Topology,
    delivery: Delivery,
    orders: &mut Orders,
) {
    let operator_key = leader.key.public().to_string();
    let mut peers_of = in_step(&topology.peers);
    for node in round.nodes.values() {
        let peers = peers_of(node.name).map_or(&[][..], Vec::as_slice);
        let write = write_spec(round, leader, node, peers, &operator_key, &delivery, orders);
        orders.plan.actions.extend(write);
        if let (Some(record), Some(liveness)) = (node.record, node.liveness) {
            orders.plan.actions.extend(write_liveness(node.name, record, liveness));
        }
    }
    for (name, record) in round.departed() {
        if round.timers.lasted(("departed", name), round.settings.node_retention) {
            orders.plan.actions.push(Action::DeleteRecord(name.clone()));
        } else {
            orders.plan.actions.extend(write_liveness(name, record, Liveness::Left));
        }
    }
}

fn write_liveness(node: &NodeName, record: &NodeCapability, liveness: Liveness) -> Option<Action> {
    let stored = record.status.as_ref().and_then(|status| status.liveness);
    (stored != Some(liveness)).then(|| Action::WriteLiveness { node: node.clone(), liveness })
}

fn write_spec(
    round: &Round,
    leader: &Leader,
    node: &NodeView,
    peers: &[Peer],
    operator_key: &String,
    delivery: &Delivery,
    orders: &Orders,
) -> Option<Action> {
    let blank = NodeCapabilitySpec::default();
    let stored = node.record.map_or(&blank, |record| &record.spec);
    let operator_keys = slice::from_ref(operator_key);
    let rung = orders.doorbells.get(node.name);
    let inbox = match rung {
        Some((dispatch, _)) if is_rung(node, dispatch, leader) => stored.inbox.clone(),
        Some((dispatch, _)) => {
            let mut dispatch = Dispatch { epoch: leader.epoch, ..dispatch.clone() };
            dispatch
                .supply
                .iter_mut()
                .for_each(|supply| leader.key.sign_ticket(&mut supply.ticket));
            vec![leader.key.sign_dispatch(&stored.system_uuid, dispatch)]
        }
        // Taking a withdrawn task out stops its download. A finished one stays, to save the write.
        None => stored.inbox.iter().filter(|it| !is_withdrawn(round, it)).cloned().collect(),
    };
    let requests = orders.health_requests.get(node.name).map_or(&[][..], Vec::as_slice);
    let bulletin = match delivery.couriers.contains(node.name) {
        true => Some(delivery.bulletin),
        false => stored.bulletin.as_ref(),
    };
    let new_staging = orders.staging.get(node.name).map_or(&[][..], Vec::as_slice);
    let new_binding = bind_key(round, node, stored.identity.as_ref());

    // Requests that are no longer wanted are not worth a write, and go with the next one.
    let urgent = inbox != stored.inbox
        || requests.iter().any(|request| !stored.health_requests.contains(request))
        || bulletin != stored.bulletin.as_ref();
    let outdated = new_binding.is_some()
        || !new_staging.is_empty()
        || stored.staging.iter().any(|it| is_called_off(round, it))
        || peers != stored.peers
        || operator_keys != stored.operator_keys
        || node.node.roles != stored.roles
        || node.node.class != stored.class;
    if !urgent && !outdated {
        return None;
    }
    let spec = Box::new(NodeCapabilitySpec {
        system_uuid: stored.system_uuid.clone(),
        identity: new_binding.or_else(|| stored.identity.clone()),
        epoch: leader.epoch,
        sequence: stored.sequence.max(rung.map_or(0, |(_, sequence)| *sequence)),
        inbox,
        health_requests: requests.into(),
        staging: staging(round, leader, node, new_staging),
        fleet_size: round.nodes.len() as u32,
        class: node.node.class,
        roles: node.node.roles.clone(),
        peers: peers.into(),
        operator_keys: operator_keys.into(),
        bulletin: bulletin.cloned(),
    });
    Some(match node.record {
        Some(_) => Action::WriteRecord { node: node.name.clone(), spec, urgent },
        None => Action::CreateRecord { node: node.name.clone(), spec },
    })
}

/// Whether this leader has signed just that already, and the node has found no flaw in it.
fn is_rung(node: &NodeView, wanted: &Dispatch, leader: &Leader) -> bool {
    let Some([stored]) = node.record.map(|record| &*record.spec.inbox) else { return false };
    let signature = stored.signature.clone();
    *stored == Dispatch { epoch: leader.epoch, signature, ..wanted.clone() }
        && node.status().is_some_and(|it| it.rejections.iter().all(|it| it.task != stored.task))
}

/// An entry stays until the node's turn has come, and then goes with a write that is made anyway.
fn staging(round: &Round, leader: &Leader, node: &NodeView, new: &[Staging]) -> Vec<Staging> {
    let is_ahead = |old: &&Staging| {
        new.iter().all(|new| new.plugin != old.plugin)
            && node.active_task().is_none_or(|task| task.changes() != Some(&old.plugin))
            && !is_called_off(round, old)
    };
    let stored = node.record.iter().flat_map(|record| &record.spec.staging);
    let mut staging: Vec<_> = stored.filter(is_ahead).chain(new).cloned().collect();
    staging.iter_mut().for_each(|it| leader.key.sign_ticket(&mut it.supply.ticket));
    staging
}

fn is_called_off(round: &Round, staging: &Staging) -> bool {
    round
        .fleet
        .releases
        .get(&staging.plugin)
        .is_none_or(|it| it.is_deleted() || it.status.breaker.is_open())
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
