//! Kernel modules that are loaded or blocked, now and through a file for the boot.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash},
    io,
};

use refit_api::{Reason, module_name};
use serde::{Deserialize, Serialize};

use super::{Action, Claim, Draft, Kind, Phase, Trigger, Turn, Workspace};
use crate::{
    Failure,
    process::{Output, Tools},
    root::Root,
    site::Site,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Modules {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    modules: BTreeMap<String, Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Held {
    /// True if the plugin loads the module, and false if it blocks it.
    loads: bool,
    was_loaded: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    name: String,
    /// True to load the module, and false to unload it.
    loads: bool,
    /// The step restores the state from before the plugin, so a refusal by the kernel is no
    /// failure.
    gives_back: bool,
}

/// Any number of plugins may load a module, or any number may block it.
fn claim_name(name: &str, loads: bool) -> String {
    format!("module {name}, {}", if loads { "loaded" } else { "blocked" })
}

/// Claimed by each plugin that shares a module whose state Refit has changed.
fn changed_claim_name(name: &str) -> String {
    format!("module {name}, changed")
}

impl Kind for Modules {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        for (name, held) in &self.modules {
            claim(&claim_name(name, held.loads), Claim::Shared);
            if held.loads != held.was_loaded {
                claim(&changed_claim_name(name), Claim::Shared);
            }
        }
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let Draft { site, plugin, content, others, .. } = *draft;
        let (mut held, mut steps) = (Self::default(), Vec::new());
        let (mut to_load, mut to_block) = (String::new(), String::new());
        for typed in content.modules.all() {
            let (name, loads) = (module_name(typed), content.modules.load.contains(typed));
            others.check(&claim_name(&name, !loads), &Claim::Whole, &format!("module {name}"))?;
            let is_loaded =
                if loads { is_available(draft, &name)? } else { is_loaded(&site.root, &name) };
            match loads {
                true => to_load += &format!("{name}\n"),
                false => to_block += &format!("blacklist {name}\ninstall {name} /bin/false\n"),
            }
            let before = self.modules.get(&name);
            let is_shared = others.has(&changed_claim_name(&name), &Claim::Shared);
            let was_loaded = if is_shared { !loads } else { is_loaded };
            let was_loaded = before.map_or(was_loaded, |it| it.was_loaded);
            held.modules.insert(name.clone(), Held { loads, was_loaded });
            if !loads {
                refuse_built_in(site, &name)?;
                // Only a boot shows whether the host can do without it.
                draft.note_setting(before.is_none_or(|it| it.loads));
            }
            if is_loaded != loads && (loads || !draft.reboots()) {
                steps.push(Step { name, loads, gives_back: false });
            }
        }
        for (name, before) in self.modules.iter().filter(|it| !held.modules.contains_key(it.0)) {
            let is_needed = others.has(&claim_name(name, before.loads), &Claim::Shared);
            let loads = before.was_loaded;
            if !is_needed && loads != before.loads && loads != is_loaded(&site.root, name) {
                steps.push(Step { name: name.clone(), loads, gives_back: true });
            }
            draft.note_setting(!before.loads);
        }
        for (folder, text) in [("modules-load.d", to_load), ("modprobe.d", to_block)] {
            if !text.is_empty() {
                draft.derive_file(format!("/etc/{folder}/refit-{plugin}.conf"), text);
            }
        }
        draft.note_setting(!steps.is_empty());
        draft.impact.disturbs |=
            draft.trigger == Trigger::Repair && steps.iter().any(|it| !it.loads);
        Ok((held, steps))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.modules.keys().for_each(|name| is_loaded(root, name).hash(hasher));
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let (site, name) = (at.site, &self.name);
        let (complaint, must_succeed) = match phase {
            // A hook may need the module, or may be what builds it.
            Phase::Apply => (set(site, name, self.loads)?, !self.loads),
            Phase::AfterHooks if self.loads => (set(site, name, true)?, true),
            Phase::Undo => (set(site, name, !self.loads)?, false),
            _ => (None, false),
        };
        let Some(complaint) = complaint.filter(|_| must_succeed && !self.gives_back) else {
            return Ok(false);
        };
        let message = match self.loads {
            true => format!("cannot load the module {name}: {complaint}"),
            false => format!(
                "cannot unload the module {name}, so it needs disruption: Reboot: {complaint}"
            ),
        };
        Err(Failure::new(Reason::StartFailed, message).into())
    }

    fn describe(&self) -> Vec<String> {
        vec![format!("{} module {}", if self.loads { '+' } else { '-' }, self.name)]
    }

    fn turn(&self) -> Turn {
        if self.loads { Turn::Usual } else { Turn::First }
    }

    fn leftovers(&self, site: &Site, is_undone: bool) -> Vec<String> {
        let is_stuck = self.loads == is_undone && is_loaded(&site.root, &self.name);
        let note = || format!("the module {} is in use, and stays until the next boot", self.name);
        Vec::from_iter(is_stuck.then(note))
    }
}

fn is_loaded(root: &Root, name: &str) -> bool {
    root.leads_to(&format!("/sys/module/{name}/initstate")).is_some()
}

/// Whether there is nothing to load, as for a module that is built in or has another name.
fn is_available(draft: &Draft, name: &str) -> Result<bool, Failure> {
    if is_loaded(&draft.site.root, name) {
        return Ok(true);
    }
    let ships_one = || draft.content.files.iter().any(|it| it.path.contains("/lib/modules"));
    match dry_run(draft.site, name)?.or_fail(Reason::Unsupported) {
        Err(_) if draft.may_bring_more() || ships_one() => Ok(false),
        commands => Ok(commands?.trim().is_empty()),
    }
}

fn refuse_built_in(site: &Site, name: &str) -> Result<(), Failure> {
    let list = format!("/lib/modules/{}/modules.builtin", site.probe.system.kernel);
    let list = module_name(&site.root.read_text(&list)?.unwrap_or_default());
    match list.contains(&format!("/{name}.ko\n")) {
        true => Err(Failure::unsupported(format!(
            "{name} is built into the kernel, and cannot be blocked"
        ))),
        false => Ok(()),
    }
}

/// Gives the complaint, if the module is not as asked.
fn set(site: &Site, name: &str, loads: bool) -> io::Result<Option<String>> {
    if is_loaded(&site.root, name) == loads {
        return Ok(None);
    }
    if !loads && has_interfaces(site, name)? {
        return Ok(Some("network interfaces may need it".into()));
    }
    // `modprobe --remove` would take what the module depends on along, such as `bridge`.
    let tools = Tools::of(site);
    let complaint = tools.run(&[if loads { "modprobe" } else { "rmmod" }, name])?.complaint;
    if complaint.is_some() || !loads || is_loaded(&site.root, name) {
        return Ok(complaint);
    }
    // It may be another module's alias, or a rule such as `install NAME /bin/true` ran in its place.
    let rule = dry_run(site, name)?.text;
    Ok((!rule.trim().is_empty()).then(|| format!("modprobe's own rules say: {}", rule.trim())))
}

/// What `modprobe` would do.
fn dry_run(site: &Site, name: &str) -> io::Result<Output> {
    Tools::of(site).run(&["modprobe", "--dry-run", "--verbose", name])
}

/// The kernel does not count a network interface as a user, and deletes it with its module. Virtual
/// ones may be in any pod's namespace, so a module that can make them is taken to have some.
fn has_interfaces(site: &Site, module: &str) -> io::Result<bool> {
    let root = &site.root;
    let aliases = format!("/lib/modules/{}/modules.alias", site.probe.system.kernel);
    let (aliases, ending) = (root.read_text(&aliases)?.unwrap_or_default(), format!(" {module}"));
    let makes_them = |line: &str| line.starts_with("alias rtnl-link-") && line.ends_with(&ending);
    let beneath = |folder: String| {
        let names = root.resolve(&folder).and_then(|it| root.list(&it)).unwrap_or_default();
        names.into_iter().map(move |name| format!("{folder}/{name}"))
    };
    let mut devices = beneath(format!("/sys/module/{module}/drivers")).flat_map(beneath);
    Ok(aliases.lines().any(makes_them)
        || devices.any(|device| root.leads_to(&format!("{device}/net")).is_some()))
}

#[cfg(test)]
impl super::kind::HasExample for Modules {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let program = include_str!("stand-ins/modules.sh");
        super::kind::Example {
            host: vec![
                ("/usr/bin/modprobe", program),
                ("/usr/bin/rmmod", program),
                ("/sys/module/theirs/initstate", "-> ../../../usr/bin/rmmod"),
            ],
            revisions: [
                json!({"modules": {"load": ["a", "b"], "block": ["theirs"]}}),
                json!({"modules": {"load": ["c"], "block": ["b"]}}),
            ],
        }
    }
}
