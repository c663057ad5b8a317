//! Kernel parameters, set now and through a file for the boot.

use std::{
    collections::BTreeMap,
    fs::File,
    hash::{DefaultHasher, Hash},
    io::{self, ErrorKind, Read, Write},
    os::fd::AsFd,
};

use refit_api::{PluginName, Reason, sysctl_path};
use rustix::thread::move_into_link_name_space;
use serde::{Deserialize, Serialize};

use super::{Action, Claim, Draft, Kind, Phase, Workspace};
use crate::{
    Failure,
    root::{Root, if_present, is_same_file},
    site::Site,
    state::paths,
};

/// How the kernel prints what was written to it, such as `3` for `0x3`, by `name=value`.
const READBACKS: &str = "sysctls.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sysctls {
    /// Each with its value before the plugin, if it existed then.
    sysctls: BTreeMap<String, Option<String>>,
}

/// They are set together, since one can bound another. A journal of 0.1.0 has a step for each.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Step {
    All(Vec<Setting>),
    One(Setting),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setting {
    name: String,
    /// `None` if it does not exist yet, and so is set once a hook has loaded its module.
    from: Option<String>,
    to: String,
    /// `to` is the value before the plugin, which the kernel is free to refuse.
    gives_back: bool,
}

impl Kind for Sysctls {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.sysctls.keys().for_each(|name| claim(&sysctl_path(name), Claim::Whole));
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let Draft { site, plugin, content, .. } = *draft;
        let (mut held, mut settings, mut at_boot) = (Self::default(), Vec::new(), String::new());
        let readbacks = readbacks(site, plugin);
        for (name, value) in &content.sysctls {
            draft.others.check(&sysctl_path(name), &Claim::Whole, &format!("sysctl {name}"))?;
            let (from, to) = (read(&site.root, name)?, tidy(value));
            if from.is_none() && content.hooks.after_apply.is_none() {
                return Err(Failure::unsupported(format!(
                    "the kernel has no sysctl {name}; correct its name, or load its module in hooks.afterApply"
                )));
            }
            draft.impact.needs_hooks |= from.is_none();
            at_boot += &format!("{name} = {to}\n");
            held.sysctls.insert(name.clone(), self.original(name).unwrap_or(&from).clone());
            let printed = readbacks.get(&format!("{name}={to}")).unwrap_or(&to);
            if from.as_ref().is_none_or(|now| *now != to && now != printed) {
                settings.push(Setting { name: name.clone(), from, to, gives_back: false });
            }
        }
        for (name, original) in self.sysctls.iter().filter(|it| held.original(it.0).is_none()) {
            if let (Some(to), from @ Some(_)) = (original, read(&site.root, name)?)
                && from != *original
            {
                settings.push(Setting {
                    name: name.clone(),
                    from,
                    to: to.clone(),
                    gives_back: true,
                });
            }
        }
        if !at_boot.is_empty() {
            draft.derive_file(format!("/etc/sysctl.d/90-refit-{plugin}.conf"), at_boot);
        }
        let changes = !settings.is_empty();
        draft.impact.changes_kernel |= changes;
        draft.impact.is_risky |= changes;
        Ok((held, Vec::from_iter(changes.then_some(Step::All(settings)))))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.sysctls.keys().for_each(|name| read(root, name).ok().hash(hasher));
    }

    fn state_files(&self) -> Vec<String> {
        vec![READBACKS.into()]
    }
}

impl Sysctls {
    /// Under either spelling of the name.
    fn original(&self, name: &str) -> Option<&Option<String>> {
        let path = sysctl_path(name);
        self.sysctls.iter().find(|(other, _)| sysctl_path(other) == path).map(|it| it.1)
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let (root, settings) = (&at.site.root, self.settings().iter());
        match phase {
            Phase::Apply => apply(at, settings.filter(|it| it.from.is_some()).collect())?,
            Phase::AfterHooks => apply(at, settings.filter(|it| it.from.is_none()).collect())?,
            // Some parameters only go one way, and some refuse their own default. That stops nothing.
            Phase::Undo => drop(in_passes(settings.rev().collect(), |it| match &it.from {
                Some(from) if !is_at(root, &it.name, from) => write(root, &it.name, from),
                _ => Ok(()),
            })),
            Phase::Stage | Phase::Finish => {}
        }
        Ok(false)
    }

    fn describe(&self) -> Vec<String> {
        self.settings().iter().map(|it| format!("~ sysctl {}", it.name)).collect()
    }

    fn leftovers(&self, root: &Root, is_undone: bool) -> Vec<String> {
        let is_stuck = |it: &&Setting| {
            let old = if is_undone { it.from.as_ref() } else { it.gives_back.then_some(&it.to) };
            old.is_some_and(|old| !is_at(root, &it.name, old))
        };
        let stuck = self.settings().iter().filter(is_stuck);
        stuck.map(|it| format!("the kernel refuses the old value of {}", it.name)).collect()
    }
}

impl Step {
    fn settings(&self) -> &[Setting] {
        match self {
            Self::All(settings) => settings,
            Self::One(setting) => std::slice::from_ref(setting),
        }
    }
}

/// To lose them costs one needless repair.
fn readbacks(site: &Site, plugin: &PluginName) -> BTreeMap<String, String> {
    site.state.read(&paths::file(plugin, READBACKS)).ok().flatten().unwrap_or_default()
}

fn apply(Workspace { site, plugin, .. }: &Workspace, settings: Vec<&Setting>) -> io::Result<()> {
    let refused = in_passes(settings.clone(), |it| write(&site.root, &it.name, &it.to));
    if let Some((Setting { name, to, .. }, error)) = refused.iter().find(|it| !it.0.gives_back) {
        let is_the_nodes = error.kind() == ErrorKind::ReadOnlyFilesystem;
        let reason = if is_the_nodes { Reason::WriteFailed } else { Reason::EditFailed };
        let message = format!("cannot set sysctl {name} to {to:?}: {error}");
        return Err(io::Error::other(Failure::new(reason, message)));
    }
    let known = readbacks(site, plugin);
    let mut all = known.clone();
    for Setting { name, to, .. } in settings.into_iter().filter(|it| !it.gives_back) {
        let printed = read(&site.root, name)?.filter(|printed| printed != to);
        all.extend(printed.map(|printed| (format!("{name}={to}"), printed)));
    }
    if all == known { Ok(()) } else { site.state.write(&paths::file(plugin, READBACKS), &all) }
}

/// One parameter can bound another, so what is refused is tried again while others get through.
fn in_passes<T>(
    mut left: Vec<T>,
    mut set: impl FnMut(&T) -> io::Result<()>,
) -> Vec<(T, io::Error)> {
    let mut refused_before = usize::MAX;
    loop {
        let refused: Vec<_> =
            left.into_iter().filter_map(|it| set(&it).err().map(|error| (it, error))).collect();
        if refused.is_empty() || refused.len() == refused_before {
            return refused;
        }
        refused_before = refused.len();
        left = refused.into_iter().map(|(it, _)| it).collect();
    }
}

fn is_at(root: &Root, name: &str, value: &str) -> bool {
    read(root, name).is_ok_and(|now| now.is_none_or(|now| now == value))
}

fn read(root: &Root, name: &str) -> io::Result<Option<String>> {
    as_host(root, || {
        let Some(mut file) = if_present(root.open_file(&sysctl_path(name)))? else {
            return Ok(None);
        };
        let mut value = String::new();
        file.read_to_string(&mut value).map_err(|error| root.blame(&sysctl_path(name), error))?;
        Ok(Some(tidy(&value)))
    })
}

fn write(root: &Root, name: &str, value: &str) -> io::Result<()> {
    let set = || root.overwrite(&sysctl_path(name))?.write_all(format!("{value}\n").as_bytes());
    as_host(root, set)
}

/// The kernel separates several values with tabs, and people with spaces.
fn tidy(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Parameters such as `kernel.shmmax` belong to the namespaces of the thread that asks, whichever
/// `/proc` it asks through. So for the real host, a thread enters the host's.
fn as_host<T: Send>(root: &Root, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let roots = root.stat("")?.zip(rustix::fs::stat("/proc/1/root").ok());
    if !roots.is_some_and(|(ours, hosts)| is_same_file(&ours, &hosts)) {
        return work();
    }
    let enter_and_work = || {
        for kind in ["ipc", "uts"] {
            move_into_link_name_space(File::open(format!("/proc/1/ns/{kind}"))?.as_fd(), None)?;
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(enter_and_work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The kernel's files are plain ones here.
#[cfg(test)]
impl super::kind::HasExample for Sysctls {
    fn example() -> super::kind::Example {
        use serde_json::json;
        super::kind::Example {
            host: &[("/proc/sys/net/a", "0\n"), ("/proc/sys/net/b", "0\n")],
            revisions: [json!({"sysctls": {"net.a": 1}}), json!({"sysctls": {"net/b": 2}})],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_that_bound_each_other_are_set_in_the_order_that_works() {
        // Each is refused until the one below it is set, and there is no 8.
        let mut set = vec![0];
        let refused = in_passes(vec![9, 3, 2, 1], |it| {
            set.contains(&(it - 1)).then(|| set.push(*it)).ok_or(io::ErrorKind::InvalidInput.into())
        });
        assert_eq!((set, refused.len(), refused[0].0), (vec![0, 1, 2, 3], 1, 9));
    }
}
