//! Has every kind plan its part of a change, and finds the effects. It changes nothing on the host.

use refit_api::{Content, Disruption, PluginName, Reason, bound_changes};

use super::{
    effects::{Effects, Facts},
    journal::Changes,
    preflight::preflight,
    tailor::{Tailored, tailor},
};
use crate::{
    Failure,
    record::Record,
    resource::{Claims, Draft, Holdings, Impact, Kind, Rehearsed, Step, Trigger},
    site::Site,
    state::{Revision, paths},
    systemd::unit,
};

pub(super) struct Decision {
    /// `None` for a removal.
    pub(super) tailored: Option<Tailored>,
    pub(super) holdings: Holdings,
    pub(super) steps: Vec<Step>,
    pub(super) effects: Effects,
    pub(super) changes: Changes,
    impact: Impact,
    obstacle: Option<Failure>,
    rehearsed: Rehearsed,
}

pub(crate) struct Differences {
    pub(crate) drifted: Changes,
    /// The differences, without those that only the commit puts right.
    pub(crate) not_in_effect: Changes,
    /// Whether the repair would lack the drain or reboot that it takes to come into effect.
    pub(crate) needs_disruption: bool,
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
) -> Result<(Disruption, Rehearsed), Failure> {
    let before = site.state.last_record(plugin).map(|it| it.followed(&site.root));
    let Decision { effects, rehearsed, .. } = decide(
        site,
        plugin,
        (before.as_ref(), Some(revision)),
        Trigger::Task,
        granted,
        Rehearsed::default(),
    )?;
    let folder = unit::FOLDER;
    if effects.is_risky
        && site.has_systemd()
        && !site.root.may_write_in(&site.root.resolve(folder)?)
    {
        let message =
            format!("{folder} is not writable, so no rescue can be armed; exclude this node");
        return Err(Failure::unsupported(message));
    }
    Ok((effects.disruption, rehearsed))
}

/// Where the host differs from the revision that it should have, and what could not be compared.
pub(crate) fn differences(
    site: &Site,
    plugin: &PluginName,
    record: &Record,
    revision: &Revision,
) -> Result<Differences, Failure> {
    let Decision { steps, effects, impact, obstacle, .. } = decide(
        site,
        plugin,
        (Some(record), Some(revision)),
        Trigger::Repair,
        Disruption::None,
        Rehearsed::default(),
    )?;
    let (content, has_services) = (&record.content, !record.content.services.is_empty());
    Ok(Differences {
        drifted: bound_changes(steps.iter().flat_map(|step| step.describe())),
        not_in_effect: bound_changes(
            steps.iter().filter(|it| !it.waits_for_commit()).flat_map(|it| it.describe()),
        ),
        needs_disruption: impact.changes_files
            && (content.reboots()
                || content.disruption == Disruption::Drain && !content.restart.is_empty()),
        disturbs: impact.disturbs
            || effects.runs_hooks
            || !effects.restart.is_empty()
            || (effects.restarts_own && has_services),
        obstacle,
    })
}

/// From the record `before`, with its paths followed, to `revision`. Either is `None` for no plugin.
pub(super) fn decide(
    site: &Site,
    plugin: &PluginName,
    (before, revision): (Option<&Record>, Option<&Revision>),
    trigger: Trigger,
    granted: Disruption,
    rehearsed: Rehearsed,
) -> Result<Decision, Failure> {
    let mut others = Claims::default();
    for (owner, record) in site.state.records(Some(plugin))? {
        record.followed(&site.root).holdings.claims(&mut |name, it| others.add(&owner, name, it));
    }
    let tailored =
        revision.map(|it| tailor(site, plugin, &it.manifest, before, trigger)).transpose()?;
    let (old, new) = (before.map(|it| &it.content), tailored.as_ref().map(|it| &it.content));
    let (nothing, no_content, no_labels) = Default::default();
    let labels = tailored.as_ref().map_or(&no_labels, |it| &it.labels);
    let (held, content) = (before.map_or(&nothing, |it| &it.holdings), new.unwrap_or(&no_content));
    let pack = before.map(|it| paths::revision(plugin, &it.current.name, it.variant));
    let mut draft = Draft::new(
        (site, plugin, trigger),
        (revision, content, labels),
        (&held.files, pack),
        &others,
    )?;
    draft.rehearsed = rehearsed;
    let (holdings, steps) = held.plan(&mut draft)?;

    let Draft { impact, notes, obstacle, rehearsed, .. } = draft;
    let (has_systemd, has_obstacle) = (site.has_systemd(), obstacle.is_some());
    let effects = Facts { trigger, old, new, granted, has_systemd, has_obstacle, impact }.effects();
    let goes_back = trigger != Trigger::Repair && revision.is_none_or(|it| it.is_kept);
    if goes_back {
        let _only_a_help = site.state.draw_on_reserve();
    }
    preflight(&site.root, &steps, goes_back).map_err(|failure| match revision {
        Some(_) => failure,
        // `Unsupported` would make the operator skip this node, although the files are still there.
        None => Failure { reason: Reason::WriteFailed, ..failure },
    })?;
    let lines = notes.into_iter().chain(describe(old.unwrap_or(&no_content), content, &effects));
    let changes = bound_changes(lines.chain(steps.iter().flat_map(|step| step.describe())));
    Ok(Decision { tailored, holdings, steps, effects, changes, impact, obstacle, rehearsed })
}

/// What starts, stops and restarts.
fn describe(old: &Content, new: &Content, effects: &Effects) -> Vec<String> {
    let (old, new, mut lines) = (&old.services, &new.services, Vec::new());
    for service in new.iter().filter(|service| !old.contains(service)) {
        let sign = if old.iter().any(|it| it.name == service.name) { '~' } else { '+' };
        lines.push(format!("{sign} service {}", service.name));
    }
    let dropped = old.iter().filter(|service| new.iter().all(|it| it.name != service.name));
    lines.extend(dropped.map(|service| format!("- service {}", service.name)));
    lines.extend(effects.restart.iter().map(|unit| format!("~ unit {unit}")));
    lines
}
