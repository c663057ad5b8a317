//! A plan in the making: what each kind is given, and what it leaves for the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use refit_api::{Content, Guardrails, Labels, PluginName};
use refit_archive::path;
use serde::{Deserialize, Serialize};

use super::{
    claims::{Claim, Claims},
    edit::keys::Rehearsed,
    file::{held::Files, original::Comparison},
};
use crate::{
    Failure,
    site::Site,
    state::{Item, Revision},
};

/// Why a change is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Trigger {
    /// An install or a removal, which has had its drain and whose result someone awaits.
    Task,
    Revert,
    Repair,
}

/// The combined impact of the steps. It decides what is run and restarted for them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Impact {
    /// A file changes that is not one of those that Refit derives.
    pub(crate) changes_files: bool,
    pub(crate) changes_derived: bool,
    /// A setting of the kernel or of systemd changes.
    pub(crate) changes_settings: bool,
    /// The steps themselves start or stop programs.
    pub(crate) disturbs: bool,
    /// Something is missing until the hooks have run.
    pub(crate) needs_hooks: bool,
    /// It is more than a change of plain files, and so can hurt the node.
    pub(crate) is_risky: bool,
}

pub(crate) struct Draft<'a> {
    pub(super) site: &'a Site,
    pub(super) plugin: &'a PluginName,
    pub(super) trigger: Trigger,
    /// `None` for a removal, whose `content` is empty.
    pub(super) revision: Option<&'a Revision>,
    pub(super) content: &'a Content,
    pub(super) labels: &'a Labels,
    pub(super) others: &'a Claims,
    /// The files that the plugin has until the commit.
    pub(super) own: Comparison<'a>,
    /// With resolved paths.
    pub(super) guardrails: Guardrails,
    /// Files that Refit writes on the plugin's behalf, by their paths as typed.
    pub(super) derived: Vec<(String, Item<String>)>,
    /// The files that are edited, which need their folders.
    pub(super) edited: BTreeSet<String>,
    pub(super) installs_packages: bool,
    /// For each path that changes between being edited and being the plugin's own file: its text as
    /// an edited file. `None` is no file.
    pub(super) handovers: BTreeMap<String, Option<String>>,
    pub(crate) rehearsed: Rehearsed,
    pub(crate) impact: Impact,
    /// For the receipt, beside the steps.
    pub(crate) notes: Vec<String>,
    /// What no step can put right, such as a file that cannot be edited. Nothing is then restarted,
    /// since it might not start again.
    pub(crate) obstacle: Option<Failure>,
}

impl<'a> Draft<'a> {
    /// `files` are the plugin's, and `pack` is the path of the revision that they came from.
    pub(crate) fn new(
        (site, plugin, trigger): (&'a Site, &'a PluginName, Trigger),
        (revision, content, labels): (Option<&'a Revision>, &'a Content, &'a Labels),
        (files, pack): (&'a Files, Option<String>),
        others: &'a Claims,
    ) -> io::Result<Self> {
        // An allowed `/lib/udev` may be `/usr/lib/udev` here. Plugins' links are not followed, so
        // that they cannot widen the allowed paths.
        let read_link = |path: &str| match files.holds(path) || others.has(path, &Claim::Whole) {
            true => Ok(None),
            false => site.root.read_link(path),
        };
        let resolve = |it: &String| Ok(path::shown(&path::resolve(it, read_link)?.path).into());
        let allowed_paths =
            site.guardrails.allowed_paths.iter().map(resolve).collect::<io::Result<_>>()?;
        Ok(Self {
            site,
            plugin,
            trigger,
            revision,
            content,
            labels,
            others,
            own: Comparison { site, plugin, files, pack },
            guardrails: Guardrails { allowed_paths, ..Guardrails::default() },
            derived: Vec::new(),
            edited: BTreeSet::new(),
            installs_packages: false,
            handovers: BTreeMap::new(),
            rehearsed: Rehearsed::default(),
            impact: Impact::default(),
            notes: Vec::new(),
            obstacle: None,
        })
    }

    pub(super) fn note_setting(&mut self, changes: bool) {
        self.impact.changes_settings |= changes;
        self.impact.is_risky |= changes;
    }

    /// Whether a module, unit or kernel setting that the host lacks may come with the change itself.
    pub(super) fn may_bring_more(&self) -> bool {
        !self.content.packages.is_empty() || self.content.hooks.after_apply.is_some()
    }

    /// Whether what cannot take effect at once can wait for the reboot.
    pub(super) fn reboots(&self) -> bool {
        self.trigger == Trigger::Task && self.content.reboots()
    }

    pub(super) fn derive_file(&mut self, path: String, text: String) {
        self.derived.push((path, Item::File { content: text, mode: 0o644 }));
    }

    /// Nothing is placed through the plugin's own links, which are about to change, or through
    /// one that someone has put in place of its folder.
    pub(super) fn resolve(&self, typed: &str) -> io::Result<String> {
        let is_own =
            |path: &str| self.own.files.holds(path) || self.own.files.folders.contains(path);
        let read_link = |it: &str| if is_own(it) { Ok(None) } else { self.site.root.read_link(it) };
        Ok(path::resolve(typed, read_link)?.path)
    }

    /// Whether the revision has a file of its own for a resolved path.
    pub(super) fn ships(&self, path: &str) -> bool {
        let (folder, name) = path::split(path);
        let mut typed = self.revision.iter().flat_map(|it| it.manifest.layout.keys());
        typed.any(|it| {
            path::split(it).1 == name && self.resolve(path::parent(it)).is_ok_and(|it| it == folder)
        })
    }
}
