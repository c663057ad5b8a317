//! Capability gates: what a node lacks for a release, in words.

use refit_api::{Capability, Dependency, NodeClass, Requires, Scope, TaskPhase};

use super::{dependency, target::Target};
use crate::{Release, observe::NodeView, round::Round};

/// Why the node cannot take the release's revision, as far as that is known without trying.
pub(super) fn obstacle(
    round: &Round,
    release: &Release,
    target: &Target,
    node: &NodeView,
) -> Option<String> {
    let forbidden = || round.guardrails.check_class(node.class()?, &release.name).err();
    let kept_off = || {
        format!(
            "it is kept off on the node; let it back there with: refit-rescue allow {}",
            release.name
        )
    };
    (node.is_kept_off(&release.name).then(kept_off))
        .or(unmet(&release.spec.as_ref().ok()?.requires, node))
        .or_else(|| forbidden().map(|forbidden| forbidden.to_string()))
        .or_else(|| unfit(target, node))
        .or_else(|| failed_dependency(round, release, node))
}

/// Why a dependency will never be healthy on this node. The node then counts as unsupported, so
/// that it does not hold up the others.
fn failed_dependency(round: &Round, release: &Release, node: &NodeView) -> Option<String> {
    dependency::unmet(release, node).find_map(|Dependency { name, .. }| {
        let other = round.fleet.releases.get(name);
        let other = other.filter(|it| dependency::cycle(round.fleet, it).is_none())?;
        let target = Target::new(other.revision().ok()?, None);
        let has_failed = node.outcome(name).is_some_and(|outcome| {
            outcome.revision.as_ref() == Some(target.name())
                && (outcome.phase == TaskPhase::Skipped
                    || outcome.phase == TaskPhase::Failed && outcome.claimed)
        });
        let is_in_vain = !other.selects(node.node)
            || has_failed
            || obstacle(round, other, &target, node).is_some();
        is_in_vain.then(|| {
            format!("it depends on {name}, which is not for this node or has failed there")
        })
    })
}

pub(super) fn admits(scope: &Scope, node: &NodeView) -> bool {
    scope.selects(&node.node.labels) && unmet(&scope.requires, node).is_none()
}

/// The first requirement that the node does not meet. One that has not registered is not known to
/// lack anything.
fn unmet(requires: &Requires, node: &NodeView) -> Option<String> {
    let kernel = &node.system()?.kernel;
    if let Some(range) = requires.kernel.as_ref().filter(|range| !range.contains(kernel)) {
        return Some(format!("its kernel is {kernel}, and the release requires {range}"));
    }
    let missing = requires.capabilities.iter().find(|capability| !has(node, **capability))?;
    Some(format!("it lacks the capability {missing}, which the release requires"))
}

/// Why the node cannot run its variant of the content, judged by what that content needs.
pub(super) fn unfit(target: &Target, node: &NodeView) -> Option<String> {
    let (system, content) = (node.system()?, target.content_for(node).1);
    if content.is_empty() {
        let (os, version, runtime) = (&system.os, &system.os_version, node.runtime()?);
        return Some(format!("no variant is for {os} {version} with {runtime}"));
    }
    if let Some(artifact) = content.artifacts.iter().find(|it| it.digest_for(system.arch).is_none())
    {
        return Some(format!("artifact {} has no source for {}", artifact.name, system.arch));
    }
    if let Some(key) = content.used_labels.iter().find(|key| !node.node.labels.contains_key(*key)) {
        return Some(format!("it lacks the label {key}, which the release expands"));
    }
    let needs_kernel = content.changes_kernel() || content.reboots();
    if needs_kernel && node.class() == Some(NodeClass::Container) {
        return Some(
            "it is a container, and kernel settings and reboots need a kernel of its own".into(),
        );
    }
    let has_limits = content.services.iter().any(|service| service.limits != Default::default());
    let needs = [
        (Capability::Exec, content.runs_commands(), "services, hooks and other commands"),
        (Capability::Root, needs_kernel, "kernel settings and reboots"),
        (Capability::Root, !content.packages.is_empty(), "packages"),
        (Capability::KernelModules, !content.modules.load.is_empty(), "modules"),
        (
            Capability::Systemd,
            content.needs_systemd() || has_limits || content.reboots(),
            "containerd, units, sysfs, restarts, unit checks, limits and reboots",
        ),
    ];
    let (missing, _, users) =
        needs.iter().find(|(capability, is_needed, _)| *is_needed && !has(node, *capability))?;
    Some(format!("it lacks the capability {missing}, which {users} need"))
}

fn has(node: &NodeView, capability: Capability) -> bool {
    node.status().is_some_and(|status| status.capabilities.contains(&capability))
}
