//! Kernel arguments. They are tried for one boot, and become the default at the commit.

mod entry;
mod grub;

use std::{hash::DefaultHasher, io};

use grub::Grub;
use refit_api::Reason;
use serde::{Deserialize, Serialize};

use super::{Action, Claim, Draft, Kind, Phase, Trigger, Workspace, kind::hash_file};
use crate::{Failure, root::Root, site::Site};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KernelArgs {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kernel_args: Vec<String>,
    /// The host's own arguments of the same names, which `grubby` drops.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaced_kernel_args: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    grub: Grub,
    /// The plugin's arguments afterwards.
    all: Vec<String>,
    /// What the default entry loses, and then gains.
    remove: Vec<String>,
    add: Vec<String>,
    /// False if the running kernel already has the right arguments, or if no reboot is coming.
    has_trial: bool,
}

/// An argument is claimed by its name. The kernel takes a dash in a name for an underscore.
fn claim_name(arg: &str) -> String {
    format!("kernel argument {}", arg.split('=').next().unwrap_or(arg).replace('-', "_"))
}

impl Kind for KernelArgs {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.kernel_args.iter().for_each(|arg| claim(&claim_name(arg), Claim::Whole));
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let (site, old, new) = (draft.site, &self.kernel_args, &draft.content.kernel_args);
        if old.is_empty() && new.is_empty() {
            return Ok(Default::default());
        }
        new.iter().try_for_each(|it| {
            draft.others.check(&claim_name(it), &Claim::Whole, &claim_name(it))
        })?;
        let found = Grub::find(site).and_then(|grub| Ok((grub.default_entry(site)?, grub)));
        let (entry, grub) = found.map_err(|failure| match new.is_empty() {
            // `Unsupported` would make the operator skip this node, although the arguments are
            // still there.
            true => Failure { reason: Reason::WriteFailed, ..failure },
            false => failure,
        })?;

        let (is_taken, default) =
            (|arg: &String| new.iter().any(|it| claim_name(it) == claim_name(arg)), entry.args());
        let theirs = default.iter().map(|it| it.to_string()).filter(|it| !old.contains(it));
        let dropped = Vec::from_iter(theirs.filter(|it| grub.has_grubby && is_taken(it)));
        let (kept, returned): (Vec<_>, _) =
            self.replaced_kernel_args.iter().cloned().partition(is_taken);
        let held = Self {
            kernel_args: new.clone(),
            replaced_kernel_args: [kept, dropped.clone()].concat(),
        };

        let running = site.root.read_text("/proc/cmdline")?.unwrap_or_default();
        let is_running = |arg: &String| running.split_whitespace().any(|it| it == arg);
        let missing = new.iter().find(|arg| !is_running(arg));
        let is_due =
            missing.is_some() || old.iter().any(|arg| !new.contains(arg) && is_running(arg));
        let has_trial = is_due && draft.trigger == Trigger::Task;
        if has_trial {
            grub.check_that_it_forgets(site)?;
            draft.note_setting(true);
        } else if let Some(arg) = missing.filter(|_| draft.trigger == Trigger::Repair) {
            let message =
                format!("the running kernel lacks the argument {arg}, which takes a reboot");
            draft.obstacle.get_or_insert(Failure::new(Reason::Drifted, message));
        }
        let is_default = old == new
            && new.iter().all(|arg| default.contains(&&**arg))
            && grub.remembers(site, draft.plugin, new);
        let (remove, add) = ([old.clone(), dropped].concat(), [returned, new.clone()].concat());
        let step = Step { grub, all: new.clone(), remove, add, has_trial };
        Ok((held, Vec::from_iter((has_trial || !is_default).then_some(step))))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        if !self.kernel_args.is_empty() {
            let places = grub::MENUS.into_iter().chain([grub::ENTRIES, grub::DROP_INS]);
            places.for_each(|path| hash_file(root, path, hasher));
        }
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let Self { grub, all, remove, add, has_trial } = self;
        match phase {
            // After the hooks, since a package or a hook may install a kernel.
            Phase::AfterHooks if *has_trial => {
                grub.set_trial(at.site, Some(&grub.default_entry(at.site)?.trial(remove, add)))?;
            }
            Phase::Undo => grub.set_trial(at.site, None)?,
            Phase::Finish => {
                grub.set_trial(at.site, None)?;
                grub.set_default((at.site, at.plugin), all, (remove, add))?;
            }
            _ => {}
        }
        Ok(false)
    }

    fn describe(&self) -> Vec<String> {
        let gone = self.remove.iter().filter(|it| !self.add.contains(it)).map(|it| ('-', it));
        let lines = gone.chain(self.add.iter().map(|it| ('+', it)));
        lines.map(|(sign, arg)| format!("{sign} kernel argument {arg}")).collect()
    }

    fn has_missed_its_trial(&self, site: &Site) -> bool {
        let running = site.root.read_text("/proc/cmdline").ok().flatten();
        self.has_trial && running.is_some_and(|it| !it.contains(entry::NEVER_WAIT))
    }

    fn waits_for_commit(&self) -> bool {
        !self.has_trial
    }
}

#[cfg(test)]
impl super::kind::HasExample for KernelArgs {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let program = include_str!("../stand-ins/grubby.sh");
        super::kind::Example {
            host: vec![
                ("/boot/grub2/grub.cfg", "next_entry custom.cfg"),
                ("/boot/grub2/grubenv", ""),
                ("/boot/grub2/custom.cfg", "theirs"),
                ("/boot/loader/entries/a.conf", "linux /vmlinuz\noptions crashkernel=auto quiet\n"),
                ("/usr/bin/grubby", program),
                ("/usr/bin/grub2-editenv", program),
                ("/usr/bin/grub2-probe", program),
            ],
            revisions: [
                json!({"kernelArgs": ["a", "crashkernel=1G"]}),
                json!({"kernelArgs": ["b=1", "quiet"]}),
            ],
        }
    }
}
