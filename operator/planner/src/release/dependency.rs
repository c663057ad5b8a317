//! `dependsOn`: installs in order, and removals in reverse.

use std::collections::BTreeSet;

use refit_api::{Dependency, Health, InvalidSpec, PluginName};

use super::context::Context;
use crate::{Fleet, Release, observe::NodeView};

pub(super) fn cycle(fleet: &Fleet, release: &Release) -> Option<InvalidSpec> {
    let mut path = vec![&*release.name];
    let is_cycle = leads_back(fleet, release, &mut path, &mut BTreeSet::new());
    is_cycle.then(|| InvalidSpec::new("dependsOn", format!("is a cycle: {}", path.join(" -> "))))
}

fn leads_back<'a>(
    fleet: &'a Fleet,
    from: &'a Release,
    path: &mut Vec<&'a str>,
    seen: &mut BTreeSet<&'a str>,
) -> bool {
    for Dependency { name, .. } in &from.safeguards.depends_on {
        path.push(name);
        let next = fleet.releases.get(name).filter(|_| seen.insert(name));
        if **name == *path[0] || next.is_some_and(|next| leads_back(fleet, next, path, seen)) {
            return true;
        }
        path.pop();
    }
    false
}

/// The dependencies that are not healthy on the node, in a version that will do.
pub(super) fn unmet<'a>(
    release: &'a Release,
    node: &NodeView,
) -> impl Iterator<Item = &'a Dependency> {
    release.safeguards.depends_on.iter().filter(|dependency| {
        let plugin = node.plugin(&dependency.name);
        !plugin.is_some_and(|it| it.health == Health::Healthy && dependency.accepts(&it.version))
    })
}

/// What is waited for, and what stands in its way if that is not just time.
pub(super) fn describe(fleet: &Fleet, dependency: &Dependency) -> String {
    let Dependency { name, version } = dependency;
    let wanted = version.as_ref().map_or(name.to_string(), |version| format!("{name} {version}"));
    match fleet.releases.get(name).map(|release| &release.spec) {
        None => format!("{wanted} (there is no such release)"),
        Some(Ok(spec)) if !dependency.accepts(&spec.version) => {
            format!("{wanted} (its release is at {})", spec.version)
        }
        Some(_) => wanted,
    }
}

/// A release that still has its plugin on the node, and needs this one.
pub(super) fn dependent<'a>(cx: Context<'a>, node: &NodeView) -> Option<&'a PluginName> {
    let fleet = cx.fleet;
    let needs_us =
        |other: &&Release| other.safeguards.depends_on.iter().any(|it| it.name == cx.release.name);
    (fleet.releases.values().filter(needs_us))
        .filter(|other| cycle(fleet, other).is_none())
        .map(|other| &other.name)
        .find(|name| {
            node.plugin(name).is_some()
                || node.active_task().is_some_and(|task| task.changes() == Some(name))
        })
}
