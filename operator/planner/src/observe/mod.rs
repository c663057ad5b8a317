//! The first stage of a round: what is known of each node, whichever release asks.

mod liveness;
mod node;

pub(crate) use self::node::{NodeView, Nodes, TaskStage, has_fetched, sorted_lookup};
use crate::Fleet;

pub(crate) fn nodes(fleet: &Fleet) -> Nodes<'_> {
    let (mut capability_of, mut archive_of) =
        (sorted_lookup(&fleet.node_capabilities), sorted_lookup(&fleet.archive.by_node));
    let view = |(index, (name, node))| NodeView {
        index,
        name,
        node,
        capability: capability_of(name),
        liveness: None,
        tasks: Vec::new(),
        archive: archive_of(name).map_or(&[], Vec::as_slice),
        statements: Vec::new(),
    };
    let views = fleet.nodes.iter().enumerate().map(view);
    let mut nodes: Nodes = views.map(|view| (&**view.name, view)).collect();
    for task in fleet.tasks.values() {
        if let Some(node) = nodes.get_mut(&*task.spec.node_name) {
            node.tasks.push(task);
        }
    }
    for (_, forwarded) in fleet.forwarded() {
        if let Some(node) = nodes.get_mut(&*forwarded.node) {
            node.statements.extend(fleet.check_forwarded(forwarded).and_then(Result::ok));
        }
    }
    let liveness = liveness::assess(&nodes);
    for (node, liveness) in nodes.values_mut().zip(liveness) {
        node.liveness = liveness;
        node.tasks.sort_by_key(|task| task.spec.sequence);
    }
    nodes
}
