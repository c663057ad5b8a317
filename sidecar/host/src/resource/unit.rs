//! Other people's systemd units, which are enabled, disabled or masked.

use std::{collections::BTreeMap, hash::DefaultHasher, io};

use refit_api::{Reason, UnitState};
use refit_archive::path;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::{Action, BootStage, Claim, Draft, Kind, Phase, Turn, Workspace, kind::hash_file};
use crate::{
    Failure,
    process::Tools,
    root::Root,
    site::Site,
    systemd::{PROPERTIES, Status, unit::FOLDER},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Units {
    /// Each with its state before the plugin.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    units: BTreeMap<String, State>,
}

/// `None` does not apply to the unit, or does not matter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct State {
    is_masked: bool,
    is_enabled: Option<bool>,
    is_running: Option<bool>,
    /// The running units that systemd stops with it, and would not start again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    dependents: Vec<String>,
    /// The links that enable it, with their targets. `enable` can make more of them, or fewer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    links: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    name: String,
    from: State,
    to: State,
    /// `to` is the state before the plugin, so a unit that refuses it is no failure.
    gives_back: bool,
}

impl State {
    fn wanted(state: UnitState) -> Self {
        let (is_masked, is_on) = (state == UnitState::Masked, state == UnitState::Enabled);
        Self { is_masked, is_enabled: Some(is_on), is_running: Some(is_on), ..Self::default() }
    }

    fn fits(&self, other: &Self) -> bool {
        let agree = |a: Option<bool>, b: Option<bool>| a.zip(b).is_none_or(|(a, b)| a == b);
        self.is_masked == other.is_masked
            && agree(self.is_enabled, other.is_enabled)
            && agree(self.is_running, other.is_running)
    }
}

fn claim_name(name: &str) -> String {
    format!("unit {name}")
}

impl Kind for Units {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.units.keys().for_each(|name| claim(&claim_name(name), Claim::Whole));
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let Draft { site, content, .. } = *draft;
        let (mut held, mut steps) = (Self::default(), Vec::new());
        for unit in &content.units {
            let (name, mut to) = (unit.full_name(), State::wanted(unit.state));
            draft.others.check(&claim_name(&name), &Claim::Whole, &claim_name(&name))?;
            let (mut from, status) = read(site, &name)?;
            let exists = status.exists();
            if let Some(real) = status.id().filter(|real| *real != name) {
                return Err(Failure::unsupported(format!(
                    "{name} is another name for {real}; write that in units"
                )));
            }
            if to.is_running == Some(false) && from.is_running == Some(true) {
                from.dependents = dependents(site, &name)?;
            }
            let may_come = draft.may_bring_more()
                || content.files.iter().any(|it| it.path.contains("/systemd"));
            if !exists && !may_come && unit.state == UnitState::Enabled {
                return Err(Failure::unsupported(format!(
                    "the host has no unit {name}; correct its name in units"
                )));
            }
            held.units.insert(name.clone(), self.units.get(&name).unwrap_or(&from).clone());
            // A package that is about to be installed may enable it.
            let is_due =
                !from.fits(&to) || (!exists && may_come && !self.units.contains_key(&name));
            to.is_running = to.is_running.filter(|_| !draft.reboots());
            steps.extend(is_due.then_some(Step { name, from, to, gives_back: false }));
        }
        let is_free = |name: &String| {
            !held.units.contains_key(name) && !draft.others.has(&claim_name(name), &Claim::Whole)
        };
        for (name, to) in self.units.iter().filter(|it| !held.units.contains_key(it.0)) {
            let (from, mut to, name) = (read(site, name)?.0, to.clone(), name.clone());
            to.dependents.retain(is_free);
            steps.extend((!from.fits(&to)).then_some(Step { name, from, to, gives_back: true }));
        }
        draft.note_setting(!steps.is_empty());
        draft.impact.disturbs |= !steps.is_empty();
        Ok((held, steps))
    }

    /// systemd keeps a link for each unit that runs.
    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        for name in self.units.keys() {
            hash_file(root, &format!("/run/systemd/units/invocation:{name}"), hasher);
            hash_file(root, &format!("{FOLDER}/{name}"), hasher);
            links(root, name).for_each(|link| hash_file(root, &link, hasher));
        }
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let (site, name) = (at.site, &self.name);
        match phase {
            Phase::Apply if self.gives_back => drop(reach(site, name, &self.to)?),
            Phase::AfterHooks if !self.gives_back => {
                if let Some(complaint) = reach(site, name, &self.to)? {
                    return Err(Failure::new(Reason::StartFailed, complaint)
                        .about(&claim_name(name))
                        .into());
                }
            }
            Phase::Undo => {
                // During a boot, start and stop nothing. The boot waits for this undo, and then
                // starts the enabled units itself.
                let is_running = self.from.is_running.filter(|_| at.boot == BootStage::Running);
                reach(site, name, &State { is_running, ..self.from.clone() })?;
            }
            _ => {}
        }
        Ok(false)
    }

    fn describe(&self) -> Vec<String> {
        vec![format!("~ {}", claim_name(&self.name))]
    }

    fn turn(&self) -> Turn {
        if self.gives_back { Turn::First } else { Turn::Usual }
    }

    fn undone_from(&self) -> BootStage {
        BootStage::Early
    }

    fn leftovers(&self, site: &Site, is_undone: bool) -> Vec<String> {
        let old = if is_undone { Some(&self.from) } else { self.gives_back.then_some(&self.to) };
        let is_stuck =
            old.is_some_and(|old| read(site, &self.name).is_ok_and(|it| !it.0.fits(old)));
        Vec::from_iter(is_stuck.then(|| format!("{} is not as it was", claim_name(&self.name))))
    }
}

/// The paths at which a link would make another unit start this one.
fn links(root: &Root, name: &str) -> impl Iterator<Item = String> {
    let starts_units = |it: &String| it.ends_with(".wants") || it.ends_with(".requires");
    let folders = root.list(FOLDER).unwrap_or_default().into_iter().filter(starts_units);
    folders.map(move |folder| format!("{FOLDER}/{folder}/{name}"))
}

/// Those of [`links`] that exist, and the unit's aliases.
fn enabling_links(root: &Root, name: &str) -> io::Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    for link in links(root, name) {
        found.extend(root.read_link(&link)?.map(|target| (link, target)));
    }
    for other in root.list(FOLDER).unwrap_or_default().iter().filter(|it| *it != name) {
        let link = format!("{FOLDER}/{other}");
        let target = root.read_link(&link)?.filter(|it| is_alias(other, path::split(it).1, name));
        found.extend(target.map(|target| (link, target)));
    }
    Ok(found)
}

/// An alias of an instance, such as `getty@tty1.service`, has the same instance and leads to the template.
fn is_alias(link: &str, target: &str, unit: &str) -> bool {
    match (link.split_once('@'), target.split_once("@.")) {
        (Some((_, instance)), Some((template, _))) => unit == format!("{template}@{instance}"),
        _ => target == unit,
    }
}

/// Makes `old` the unit's only enabling links.
fn restore_links(root: &Root, name: &str, old: &BTreeMap<String, String>) -> io::Result<()> {
    let now = enabling_links(root, name)?;
    now.keys().filter(|it| !old.contains_key(*it)).try_for_each(|link| root.remove_file(link))?;
    for (link, target) in old {
        if root.stat(path::parent(link))?.is_none() {
            root.make_folder(path::parent(link), 0o755)?;
        }
        if root.stat(link)?.is_none() {
            root.symlink(link, target)?;
        }
    }
    Ok(())
}

fn dependents(site: &Site, name: &str) -> io::Result<Vec<String>> {
    let (mut left, mut found) = (vec![name.to_owned()], Vec::new());
    while let Some(unit) = left.pop() {
        let property = "--property=ActiveState,RequiredBy,BoundBy,ConsistsOf";
        let status =
            Status::from(Tools::of(site).run(&["systemctl", "show", property, "--", &unit])?.text);
        if status.is_active() && !found.contains(&unit) {
            left.extend(status.dependents().map(String::from));
            found.push(unit);
        }
    }
    found.retain(|unit| unit != name);
    Ok(found)
}

fn read(site: &Site, name: &str) -> io::Result<(State, Status)> {
    let ask = |verb: &[&str]| Tools::of(site).run(&[&["systemctl"], verb, &["--", name]].concat());
    let status = Status::from(ask(&["show", PROPERTIES])?.or_fail(Reason::StartFailed)?);
    let files = ask(&["is-enabled"])?.text;
    let is_enabled = match files.trim() {
        "enabled" => Some(true),
        // A mask hides the links, and leaves them.
        "masked" => {
            Some(links(&site.root, name).any(|it| matches!(site.root.stat(&it), Ok(Some(_)))))
        }
        "disabled" | "enabled-runtime" | "linked" | "not-found" | "" => Some(false),
        _ => None,
    };
    let (is_masked, is_running) = (files.trim() == "masked", status.is_running());
    let links = enabling_links(&site.root, name)?;
    Ok((State { is_masked, is_enabled, is_running, links, dependents: Vec::new() }, status))
}

/// Brings the unit to the state `to`. Goes on after a failure, and returns the first complaint.
fn reach(site: &Site, name: &str, to: &State) -> io::Result<Option<String>> {
    let (tools, mut first) = (Tools::of(site), None);
    let mut order = |verb: &str, is_due: bool| {
        if is_due {
            let complaint = tools.run(&["systemctl", verb, "--", name])?.complaint;
            first = first.take().or(complaint);
        }
        io::Result::Ok(())
    };
    let mut now = read(site, name)?.0;
    order("stop", to.is_running == Some(false) && now.is_running == Some(true))?;
    if now.is_masked
        && (!to.is_masked || to.is_enabled.is_some_and(|it| Some(it) != now.is_enabled))
    {
        order("unmask", true)?;
        now = read(site, name)?.0;
    }
    if to.is_enabled == Some(true) && now.is_enabled == Some(false) {
        order("enable", true)?;
        if !to.links.is_empty() {
            restore_links(
                &site.root,
                name,
                &now.links.into_iter().chain(to.links.clone()).collect(),
            )?;
            tools.run(&["systemctl", "daemon-reload"])?;
        }
    }
    if to.is_enabled == Some(false) && now.is_enabled == Some(true) {
        // `disable` would also delete the link through which systemd finds a unit that is kept elsewhere.
        if site.root.kind(&format!("{FOLDER}/{name}"))? == Some(FileType::Symlink) {
            links(&site.root, name).try_for_each(|link| site.root.remove_file(&link))?;
            tools.run(&["systemctl", "daemon-reload"])?;
        } else {
            order("disable", true)?;
        }
    }
    order("mask", to.is_masked && !now.is_masked)?;
    if to.is_running == Some(true) && now.is_running != Some(true) {
        tools.run(&["systemctl", "daemon-reload"])?;
        order("start", true)?;
        for dependent in &to.dependents {
            tools.run(&["systemctl", "start", "--", dependent])?;
        }
    }
    Ok(first)
}

#[cfg(test)]
impl super::kind::HasExample for Units {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let unit = |name, state| json!({"name": name, "state": state});
        super::kind::Example {
            host: vec![
                ("/usr/bin/systemctl", include_str!("stand-ins/systemctl.sh")),
                ("/etc/systemd/system/a.wants/on.service", "-> ."),
                ("/units/on.service.running", "-> ."),
                ("/units/other.service.masked", "-> ."),
            ],
            revisions: [
                json!({"units": [unit("on", "Masked"), unit("off", "Enabled")]}),
                json!({"units": [unit("on", "Disabled"), unit("other", "Enabled")]}),
            ],
        }
    }
}
