//! The host's GRUB: its entry for one boot, and its default, through `update-grub` or `grubby`.

use std::io;

use refit_api::{PluginName, Reason};
use refit_archive::path;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, TRIAL_ID, info_field, without_trial};
use crate::{
    Failure,
    process::Tools,
    root::{Permissions, Root},
    site::Site,
};

/// The last is a link to where Red Hat 8 has its menu under UEFI.
pub(super) const MENUS: [&str; 3] =
    ["/boot/grub/grub.cfg", "/boot/grub2/grub.cfg", "/etc/grub2-efi.cfg"];
pub(super) const ENTRIES: &str = "/boot/loader/entries";
pub(super) const DROP_INS: &str = "/etc/default/grub.d";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Grub {
    /// Where its menu is.
    folder: String,
    pub(super) has_grubby: bool,
}

impl Grub {
    pub(super) fn find(site: &Site) -> Result<Self, Failure> {
        let tools = Tools::of(site);
        let has_grubby = tools.has("grubby") && site.root.leads_to(ENTRIES).is_some();
        let can_try = |menu: &&str| {
            let text = site.root.read_text(menu).ok().flatten().unwrap_or_default();
            text.contains("next_entry") && text.contains("custom.cfg")
        };
        let menu =
            MENUS.into_iter().find(can_try).filter(|_| has_grubby || tools.has("update-grub"));
        let lack =
            "kernelArgs needs GRUB, with a menu from update-grub or grubby; exclude this node";
        let menu = site.root.resolve(menu.ok_or_else(|| Failure::unsupported(lack))?)?;
        Ok(Self { folder: path::parent(&menu).into(), has_grubby })
    }

    /// GRUB has to write to its own disk to forget the trial. Otherwise it would boot it for ever.
    pub(super) fn check_that_it_forgets(&self, site: &Site) -> Result<(), Failure> {
        for target in ["--target=abstraction", "--target=fs"] {
            let found = self.run(site, &[&self.program("probe"), target, &self.folder])?;
            let is_read_only =
                |it: &&str| ["lvm", "diskfilter", "cryptodisk", "btrfs", "zfs"].contains(it);
            if let Some(layer) = found.split_whitespace().find(is_read_only) {
                return Err(Failure::unsupported(format!(
                    "GRUB cannot write to {} on {layer}, so it cannot boot an entry only once; exclude this node",
                    self.folder
                )));
            }
        }
        Ok(())
    }

    pub(super) fn default_entry(&self, site: &Site) -> Result<Entry, Failure> {
        let read = |path: String| site.root.read_text(&path).map(Option::unwrap_or_default);
        let entry = if self.has_grubby {
            let info = self.run(site, &["grubby", "--info=DEFAULT"])?;
            let id = info_field(&info, "id").unwrap_or_default();
            Entry::of_specification(&read(format!("{ENTRIES}/{id}.conf"))?, &info)
        } else {
            let variables = read(format!("{}/grubenv", self.folder))?;
            let saved = info_field(&variables, "saved_entry").unwrap_or_default();
            let menu = read(format!("{}/grub.cfg", self.folder))?;
            Entry::default_of(&menu, saved, &site.probe.system.kernel)
        };
        entry.ok_or_else(|| {
            Failure::unsupported("GRUB's default entry cannot be found; exclude this node")
        })
    }

    /// Has the next boot, and only that one, use an entry. With `None`, takes that back.
    pub(super) fn set_trial(&self, site: &Site, entry: Option<&str>) -> io::Result<()> {
        let (root, custom) = (&site.root, format!("{}/custom.cfg", self.folder));
        let variables = root.resolve(&format!("{}/grubenv", self.folder))?;
        let next = format!("next_entry={TRIAL_ID}");
        if root.read_text(&variables)?.is_some_and(|it| it.contains(&next)) {
            self.run(site, &[&self.program("editenv"), &variables, "unset", "next_entry"])?;
        }
        let theirs = without_trial(&root.read_text(&custom)?.unwrap_or_default());
        // Ahead of their text, which need not end its last line.
        set_text(root, &root.resolve(&custom)?, &[entry.unwrap_or_default(), &theirs].concat())?;
        if entry.is_some() {
            self.run(site, &[&self.program("editenv"), &variables, "set", &next])?;
        }
        root.sync(&variables)
    }

    /// Makes the plugin's arguments `all`, by taking some out of every entry and putting some in.
    pub(super) fn set_default(
        &self,
        (site, plugin): (&Site, &PluginName),
        all: &[String],
        (remove, add): (&[String], &[String]),
    ) -> io::Result<()> {
        if self.has_grubby {
            for (option, args) in [("--remove-args", remove), ("--args", add)] {
                if !args.is_empty() {
                    self.run(
                        site,
                        &["grubby", "--update-kernel=ALL", &format!("{option}={}", args.join(" "))],
                    )?;
                }
            }
        } else {
            if site.root.leads_to(DROP_INS).is_none() {
                site.root.make_folder(&site.root.resolve(DROP_INS)?, 0o755)?;
            }
            let (path, text) = drop_in(plugin, all);
            set_text(&site.root, &site.root.resolve(&path)?, &text)?;
            self.run(site, &["update-grub"])?;
        }
        site.root.sync_filesystems(&[&*self.folder, "/boot", "/etc"].into())
    }

    /// Whether the entries of kernels to come will have the arguments too.
    pub(super) fn remembers(&self, site: &Site, plugin: &PluginName, all: &[String]) -> bool {
        let (path, text) = drop_in(plugin, all);
        self.has_grubby || site.root.read_text(&path).is_ok_and(|it| it.unwrap_or_default() == text)
    }

    fn program(&self, name: &str) -> String {
        format!("{}-{name}", if self.folder == "/boot/grub" { "grub" } else { "grub2" })
    }

    fn run(&self, site: &Site, argv: &[&str]) -> Result<String, Failure> {
        Tools::of(site).run(argv)?.or_fail(Reason::WriteFailed)
    }
}

/// The drop-in's path and text. Its name sorts last, since the drop-ins of cloud images overwrite
/// the variable.
fn drop_in(plugin: &PluginName, args: &[String]) -> (String, String) {
    let line =
        format!("GRUB_CMDLINE_LINUX_DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT {}\"\n", args.join(" "));
    (
        format!("{DROP_INS}/zz-refit-{plugin}.cfg"),
        if args.is_empty() { String::new() } else { line },
    )
}

/// Writes the file, or deletes it if `text` is empty.
fn set_text(root: &Root, path: &str, text: &str) -> io::Result<()> {
    root.remove_file(&format!("{}/.refit.new", path::parent(path)))?;
    match text {
        _ if root.read_text(path)?.unwrap_or_default() == text => Ok(()),
        "" => root.remove_file(path),
        _ => {
            let permissions = root.permissions(path)?.unwrap_or(Permissions::of_mode(0o644));
            root.replace(path, |fresh| root.write(fresh, text.as_bytes(), &permissions))
        }
    }
}
