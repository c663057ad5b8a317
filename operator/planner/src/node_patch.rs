//! What Refit writes on a Node: a cordon and protection from scale-down for a drain, plugins' labels,
//! and the startup taint. It takes back only what it put there, which its annotations list.

use itertools::Itertools;
use refit_api::{Health, Labels, Operation};
use serde_json::{Value, json};

use crate::fleet::{CORDONED, OWNED_LABELS, OWNED_PROTECTIONS};
use crate::observe::NodeView;
use crate::{Action, output::Output, round::Round};

pub(crate) fn plan(round: &Round, output: &mut Output) {
    let any_labels = round.fleet.revisions.values().any(|it| !it.content.node_labels.is_empty());
    for node in round.nodes.values().filter(|node| node.liveness.is_some()) {
        let has_labels = any_labels || !node.node.owned_labels.is_empty();
        let is_disrupted = round.disrupted.contains(node.name);
        let patch = protect(node, is_disrupted || output.protected.contains(node.name))
            .or_else(|| cordon(node, is_disrupted))
            .or_else(|| has_labels.then(|| relabel(round, node))?)
            .or_else(|| untaint(round, node));
        output.push(patch.map(|patch| Action::PatchNode { node: node.name.clone(), patch }));
    }
}

fn protect(view: &NodeView, is_needed: bool) -> Option<Value> {
    let (ours, missing) = (&view.node.own_protections, &view.node.missing_protections);
    let (changed, value) = if is_needed { (missing, Some("true")) } else { (ours, None) };
    let owned = value.map(|_| ours.iter().chain(missing).unique().join(","));
    let mut annotations = json!({OWNED_PROTECTIONS: owned});
    changed.iter().for_each(|key| annotations[key] = json!(value));
    (!changed.is_empty()).then(|| json!({"metadata": {"annotations": annotations}}))
}

fn cordon(view: &NodeView, is_needed: bool) -> Option<Value> {
    let patch = |mark: Option<&str>| json!({"metadata": {"annotations": {CORDONED: mark}}, "spec": {"unschedulable": mark.map(|_| true)}});
    if is_needed {
        (!view.node.is_cordoned).then(|| patch(Some("true")))
    } else {
        view.node.is_our_cordon.then(|| patch(None))
    }
}

fn relabel(round: &Round, view: &NodeView) -> Option<Value> {
    let node = view.node;
    let removing = view.active_task().filter(|task| task.spec.operation == Operation::Remove);
    let mut wanted = Labels::new();
    for plugin in &view.status()?.plugins {
        let Some(content) = round.fleet.content_of(plugin) else { continue };
        for (key, value) in &content.node_labels {
            let is_ours = node.owned_labels.contains(key);
            // Health is Unknown after every restart of a sidecar. The label stays then, so that no
            // workload moves.
            let is_earned =
                plugin.health == Health::Healthy || plugin.health == Health::Unknown && is_ours;
            let is_going = removing.is_some_and(|task| task.changes() == Some(&plugin.name));
            if is_earned && !is_going && (is_ours || !node.labels.contains_key(key)) {
                wanted.insert(key.clone(), value.clone());
            }
        }
    }
    if wanted.keys().eq(&node.owned_labels)
        && wanted.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    {
        return None;
    }
    let keys = node.owned_labels.iter().chain(wanted.keys());
    let labels: serde_json::Map<_, _> =
        keys.map(|key| (key.clone(), json!(wanted.get(key)))).collect();
    let owned =
        (!wanted.is_empty()).then(|| Vec::from_iter(wanted.keys().map(String::as_str)).join(","));
    Some(json!({"metadata": {"labels": labels, "annotations": {OWNED_LABELS: owned}}}))
}

/// Lifts the startup taint once every required plugin is healthy. A node that cannot take one of
/// them stays tainted.
fn untaint(round: &Round, view: &NodeView) -> Option<Value> {
    let key = &round.settings.startup_taint;
    let status = view.status().filter(|_| view.node.has_taint(key) && view.is_online())?;
    let is_ready = (round.fleet.releases.values())
        .filter(|it| it.safeguards.required_at_startup && it.selects(view.node) && !it.is_deleted())
        .all(|it| status.plugin(&it.name).is_some_and(|plugin| plugin.health == Health::Healthy));
    let others: Vec<_> = view.node.taints.iter().filter(|taint| taint.key != *key).collect();
    is_ready.then(|| json!({"spec": {"taints": others}}))
}
