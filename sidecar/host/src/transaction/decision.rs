//! Puts the plans for files, keys and sysctls together, and finds their effects. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{Disruption, PluginName, Reason, bound_changes};

use super::{
    Changes, Effects, HeldKeys, HeldSysctls, Motive, changes,
    edit::{self, EditPlan},
    effects::Occasion,
    plan::{Plan, Situation},
    preflight::preflight,
    step::Step,
    survey::{Survey, survey},
    sysctl,
    wanted::Data,
};
use crate::{
    Failure,
    site::Site,
    state::{Item, Record, Revision, readbacks_path},
    systemd::unit,
};

pub(super) struct Decision {
    pub(super) before: Option<Record>,
    pub(super) plan: Plan,
    pub(super) derived: BTreeSet<String>,
    pub(super) replacements: BTreeMap<String, Item>,
    pub(super) edits: HeldKeys,
    pub(super) sysctls: HeldSysctls,
    pub(super) effects: Effects,
    pub(super) changes: Changes,
    /// Why an edited file had to be passed over.
    obstacle: Option<Failure>,
}

pub(crate) struct Differences {
    pub(crate) drifted: Changes,
    /// Whether the repair would run or restart anything.
    pub(crate) disturbs: bool,
    pub(crate) obstacle: Option<Failure>,
}

/// Whether `revision` could be installed now, and what that would need from the node.
pub(crate) fn rehearse(
    site: &Site,
    plugin: &PluginName,
    revision: &Revision,
    granted: Disruption,
) -> Result<Disruption, Failure> {
    let effects = decide(site, plugin, Some(revision), Motive::Task, granted)?.effects;
    let folder = unit::FOLDER;
    if effects.is_risky
        && site.has_systemd()
        && !site.root.may_write_in(&site.root.resolve(folder)?)
    {
        let message =
            format!("{folder} is not writable, so no rescue can be armed; exclude this node");
        return Err(Failure::unsupported(message));
    }
    Ok(effects.disruption)
}

/// Where the host differs from the revision that it should have, and what could not be compared.
pub(crate) fn differences(
    site: &Site,
    plugin: &PluginName,
    revision: &Revision,
) -> Result<Differences, Failure> {
    let Decision { plan, effects, obstacle, .. } =
        decide(site, plugin, Some(revision), Motive::Repair, Disruption::None)?;
    let has_services = !revision.manifest.chosen().services.is_empty();
    Ok(Differences {
        drifted: bound_changes(changes::of_steps(&plan.steps)),
        disturbs: effects.runs_hooks
            || !effects.restart.is_empty()
            || (effects.restarts_own && has_services),
        obstacle,
    })
}

pub(super) fn decide(
    site: &Site,
    plugin: &PluginName,
    revision: Option<&Revision>,
    motive: Motive,
    granted: Disruption,
) -> Result<Decision, Failure> {
    let mut others = site.state.records()?;
    let before = others.remove(plugin);
    let (own, new) = (before.as_ref(), revision.map(|revision| revision.manifest.chosen()));
    let Survey { situation, derived, edits } = survey(site, plugin, revision, own, &others)?;
    let mut plan = situation.plan()?;

    let held = own.map(|own| (own.edits.clone(), own.sysctls.clone())).unwrap_or_default();
    let EditPlan { steps: edit_steps, holds: edits, broken } =
        edit::plan(&site.root, &edits, &held.0, &others, motive == Motive::Task)?;
    let readbacks = site.state.read(&readbacks_path(plugin))?.unwrap_or_default();
    let wanted = new.map(|content| content.sysctls.clone()).unwrap_or_default();
    let (sysctl_steps, sysctls) = sysctl::plan(&site.root, &wanted, &held.1, &readbacks, &others)?;
    let missing = sysctl_steps.iter().find(|step| step.from.is_none());
    if let Some(step) = missing.filter(|_| new.is_none_or(|it| it.hooks.after_apply.is_none())) {
        return Err(Failure::unsupported(format!(
            "the kernel has no sysctl {}; correct its name, or load its module in hooks.afterApply",
            step.name
        )));
    }

    let is_derived =
        |path: &str| derived.contains(path) || own.is_some_and(|own| own.derived.contains(path));
    let written = plan.steps.iter().filter_map(|step| match step {
        Step::Put { path, .. } | Step::Remove { path } => Some(&**path),
        _ => None,
    });
    let old = own.map(|own| &own.content);
    let effects = Occasion {
        motive,
        granted,
        has_broken_file: !broken.is_empty(),
        old,
        new,
        has_systemd: site.has_systemd(),
        changes_files: written.clone().any(|path| !is_derived(path)) || !edit_steps.is_empty(),
        changes_derived: written.clone().any(is_derived),
        changes_keys: !edit_steps.is_empty(),
        changes_sysctls: !sysctl_steps.is_empty(),
        lacks_sysctls: missing.is_some(),
    }
    .effects();
    // After their folders are made, and before those are pruned.
    let at = plan.steps.partition_point(|step| !matches!(step, Step::Prune { .. }));
    plan.steps.splice(at..at, edit_steps.into_iter().map(|step| Step::Edit(step.into())));
    plan.steps.extend(sysctl_steps.into_iter().map(Step::Sysctl));
    preflight(&site.root, &situation, &plan).map_err(|failure| match revision {
        Some(_) => failure,
        // A removal cannot be skipped as unsupported: the files are still there.
        None => Failure { reason: Reason::WriteFailed, ..failure },
    })?;
    let left = broken
        .iter()
        .map(|(path, _)| format!("~ {path}: it cannot be parsed, so its keys are left"));
    let lines = left.chain(changes::of_effects(old, new, &effects));
    let changes = bound_changes(lines.chain(changes::of_steps(&plan.steps)));
    let obstacle = broken.into_iter().next().map(|(_, failure)| failure);
    let replacements = revision.map(|it| replacements(it, &situation, &plan)).unwrap_or_default();
    Ok(Decision { before, plan, derived, replacements, edits, sysctls, effects, changes, obstacle })
}

/// Not a Secret's file, of which no variation may be left behind as the host's own.
fn replacements(revision: &Revision, situation: &Situation, plan: &Plan) -> BTreeMap<String, Item> {
    let secrets: Vec<_> = revision.manifest.secrets().collect();
    let with_original = plan.files.iter().filter(|(_, original)| original.is_some());
    let replacement = |path: &String| {
        let item = match situation.wanted.get(path)?.item.clone() {
            Item::File { content: Data::Packed(content), mode } if !secrets.contains(&content) => {
                Item::File { content, mode }
            }
            Item::Link { target } => Item::Link { target },
            _ => return None,
        };
        Some((path.clone(), item))
    };
    with_original.map(|(path, _)| path).chain(&plan.taken).filter_map(replacement).collect()
}
