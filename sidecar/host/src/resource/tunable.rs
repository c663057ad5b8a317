//! The kernel's settings in `/proc/sys` and `/sys`. A sysctl has its usual name, and a sysfs value
//! is named by its whole path.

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

use super::{Action, Claim, Draft, Phase, Workspace};
use crate::{
    Failure,
    root::{Root, if_present, is_same_file},
    site::Site,
    state::paths,
};

/// How the kernel prints what was written to it, such as `3` for `0x3`, by `name=value`.
pub(super) const READBACKS: &str = "sysctls.json";

/// Each with its value before the plugin, if it existed then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tunables(BTreeMap<String, Option<String>>);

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
    /// `None` if it does not exist yet, and so is set once its module is loaded.
    from: Option<String>,
    to: String,
    /// `to` is the value before the plugin, which the kernel is free to refuse.
    gives_back: bool,
    /// The reboot will set it, if the running kernel cannot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    can_wait: bool,
}

impl Tunables {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.0.keys().for_each(|name| claim(&path(name), Claim::Whole));
    }

    pub(super) fn plan(
        &self,
        draft: &mut Draft,
        wanted: &[(String, String)],
    ) -> Result<(Self, Vec<Step>), Failure> {
        let Draft { site, plugin, content, .. } = *draft;
        let (mut held, mut settings) = (Self::default(), Vec::new());
        let readbacks = readbacks(site, plugin);
        for (name, to) in wanted {
            draft.others.check(&path(name), &Claim::Whole, &shown(name))?;
            let from = read(&site.root, name)?;
            if from.is_none() && !draft.may_bring_more() && content.modules.load.is_empty() {
                return Err(Failure::unsupported(format!(
                    "the kernel has no {}; correct its name, or add its module to modules.load",
                    shown(name)
                )));
            }
            draft.impact.needs_hooks |= from.is_none();
            held.0.insert(name.clone(), self.original(name).unwrap_or(&from).clone());
            let printed = readbacks.get(&format!("{name}={to}")).unwrap_or(to);
            if from.as_ref().is_none_or(|now| now != to && now != printed) {
                let (name, to, can_wait) = (name.clone(), to.clone(), draft.reboots());
                settings.push(Setting { name, from, to, gives_back: false, can_wait });
            }
        }
        for (name, original) in self.0.iter().filter(|it| held.original(it.0).is_none()) {
            if let (Some(to), from @ Some(_)) = (original, read(&site.root, name)?)
                && from != *original
            {
                let (name, to) = (name.clone(), to.clone());
                settings.push(Setting { name, from, to, gives_back: true, can_wait: false });
            }
        }
        let changes = !settings.is_empty();
        draft.note_setting(changes);
        Ok((held, Vec::from_iter(changes.then_some(Step::All(settings)))))
    }

    pub(super) fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.0.keys().for_each(|name| read(root, name).ok().hash(hasher));
    }

    /// Under any spelling of the name.
    fn original(&self, name: &str) -> Option<&Option<String>> {
        self.0.iter().find(|(other, _)| path(other) == path(name)).map(|it| it.1)
    }
}

fn is_sysfs(name: &str) -> bool {
    name.starts_with('/')
}

fn path(name: &str) -> String {
    if is_sysfs(name) { name.into() } else { sysctl_path(name) }
}

fn shown(name: &str) -> String {
    if is_sysfs(name) { name.into() } else { format!("sysctl {name}") }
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
        self.settings().iter().map(|it| format!("~ {}", shown(&it.name))).collect()
    }

    fn leftovers(&self, Site { root, .. }: &Site, is_undone: bool) -> Vec<String> {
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

/// A missing or damaged file counts as empty, which costs only one needless repair.
fn readbacks(site: &Site, plugin: &PluginName) -> BTreeMap<String, String> {
    site.state.read(&paths::file(plugin, READBACKS)).ok().flatten().unwrap_or_default()
}

fn apply(Workspace { site, plugin, .. }: &Workspace, settings: Vec<&Setting>) -> io::Result<()> {
    let refused = in_passes(settings.clone(), |it| write(&site.root, &it.name, &it.to));
    if let Some((Setting { name, to, .. }, error)) = refused.iter().find(|it| !it.0.gives_back) {
        let is_the_nodes = error.kind() == ErrorKind::ReadOnlyFilesystem;
        let reason = if is_the_nodes { Reason::WriteFailed } else { Reason::EditFailed };
        let message = format!("cannot set {} to {to:?}: {error}", shown(name));
        return Err(Failure::new(reason, message).into());
    }
    let known = readbacks(site, plugin);
    let mut all = known.clone();
    for Setting { name, to, can_wait, .. } in settings.into_iter().filter(|it| !it.gives_back) {
        match read(&site.root, name)?.filter(|printed| printed != to) {
            // A different count of huge pages means that the kernel found too little memory.
            Some(printed) if name.ends_with("nr_hugepages") && !can_wait => {
                let message =
                    format!("{} is {printed}, not {to}; use disruption: Reboot", shown(name));
                return Err(Failure::new(Reason::EditFailed, message).into());
            }
            Some(printed) if !name.ends_with("nr_hugepages") => {
                all.insert(format!("{name}={to}"), printed);
            }
            _ => {}
        }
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
        let path = root.resolve(&path(name))?;
        let Some(mut file) = if_present(root.open_file(&path))? else { return Ok(None) };
        let mut value = String::new();
        file.read_to_string(&mut value).map_err(|error| root.blame(&path, error))?;
        // A file of sysfs may list its choices, with the current one in brackets.
        let chosen = value.split_once('[').and_then(|it| it.1.split_once(']')).map(|it| it.0);
        Ok(Some(normalize(chosen.filter(|_| is_sysfs(name)).unwrap_or(&value))))
    })
}

fn write(root: &Root, name: &str, value: &str) -> io::Result<()> {
    let (path, line) = (root.resolve(&path(name))?, format!("{value}\n"));
    as_host(root, || root.overwrite(&path)?.write_all(line.as_bytes()))
}

/// The kernel separates several values with tabs, and people with spaces.
pub(super) fn normalize(value: &str) -> String {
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
