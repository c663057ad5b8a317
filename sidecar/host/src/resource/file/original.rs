//! The host's own version of a file that a plugin holds: saving it, and telling which one it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, ErrorKind, Write},
    time::Duration,
};

use refit_api::PluginName;

use super::held::{Endangered, Files, Original};
use crate::{
    root::{Owner, Root},
    site::Site,
    state::{Blob, Item, Manifest, Pack, PackWriter, State, is_damage, paths},
};

/// How much of each version of a file is compared.
const COMPARED: usize = 1 << 20;

/// Who wrote the file that is now at one of a plugin's paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    /// Also for an empty or missing file, which has nothing worth keeping.
    Plugin,
    /// It is shown to be a newer original, as from a package.
    Host,
    Unknown,
}

/// Compares what is at a plugin's paths with what it has put there, and with what was there before.
pub(crate) struct Comparison<'a> {
    pub(crate) site: &'a Site,
    pub(crate) plugin: &'a PluginName,
    pub(crate) files: &'a Files,
    /// The path of the installed revision's pack.
    pub(crate) pack: Option<String>,
}

impl Comparison<'_> {
    pub(super) fn author(&self, path: &str) -> io::Result<Author> {
        let root = &self.site.root;
        let stat = root.stat(path)?.filter(|stat| stat.st_size > 0);
        let Some(ours) = stat.and(self.files.replacements.get(path)) else {
            return Ok(Author::Plugin);
        };
        let ours = match (ours, root.read_link(path)?) {
            (Item::Link { target }, Some(found)) if *target == found => return Ok(Author::Plugin),
            (Item::File { content, .. }, None) => *content,
            _ => return Ok(Author::Unknown),
        };
        let (file, state) = (root.open_file(path)?, &self.site.state);
        let metadata = file.metadata()?;
        if ours.describes(file)? {
            return Ok(Author::Plugin);
        }
        // A package manager gives a file the time that it has in the package. An editor cannot.
        let age = || metadata.created().ok()?.duration_since(metadata.modified().ok()?).ok();
        let is_newer = || {
            let pack = Pack(state.root.open_file(self.pack.as_ref()?).ok()?);
            let versions = Versions {
                found: &root.head(path, COMPARED).ok()??,
                ours: &pack.head(ours, COMPARED).ok()?,
                original: &self.original(path, COMPARED).ok().flatten().unwrap_or_default(),
                was_unpacked: age() > Some(Duration::from_secs(1)),
                has_our_length: metadata.len() == ours.len,
            };
            Some(versions.is_newer_original() && !self.is_of_a_kept_revision(path))
        };
        Ok(if is_newer() == Some(true) { Author::Host } else { Author::Unknown })
    }

    fn is_of_a_kept_revision(&self, path: &str) -> bool {
        let (root, state) = (&self.site.root, &self.site.state.root);
        let names = state.list(&paths::folder(self.plugin)).unwrap_or_default().into_iter();
        let manifest = |name: String| {
            Pack(state.open_file(&paths::file(self.plugin, &name)).ok()?).index::<Manifest>().ok()
        };
        let is_there = |content: Blob| {
            root.open_file(path).and_then(|file| content.describes(file)).unwrap_or(false)
        };
        let mut items = names.filter_map(manifest).flat_map(|it| it.layout.into_values());
        items.any(|item| matches!(item, Item::File { content, .. } if is_there(content)))
    }

    /// Whether the disk has destroyed the original of a path.
    pub(super) fn has_lost(&self, original: &Original) -> bool {
        let Item::File { content, .. } = original.item else { return false };
        let pack = original.open_pack(&self.site.state, self.plugin);
        pack.and_then(|it| it.copy(content, io::sink())).is_err_and(|it| is_damage(&it))
    }

    /// The first bytes of what would be at the path without the plugin.
    pub(crate) fn hosts_version(&self, path: &str, limit: usize) -> io::Result<Option<Vec<u8>>> {
        match self.author(path)? {
            Author::Host => self.site.root.head(path, limit),
            Author::Plugin | Author::Unknown => self.original(path, limit),
        }
    }

    fn original(&self, path: &str, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(original) = self.files.original(path) else { return Ok(None) };
        let Item::File { content, .. } = original.item else {
            let cause =
                format!("{path} is a link without the plugin; edit the file that it leads to");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        };
        original.open_pack(&self.site.state, self.plugin)?.head(content, limit).map(Some)
    }
}

struct Versions<'a> {
    found: &'a [u8],
    ours: &'a [u8],
    original: &'a [u8],
    was_unpacked: bool,
    has_our_length: bool,
}

impl Versions<'_> {
    /// Whether it can be shown that what was found is no changed copy of the plugin's file.
    fn is_newer_original(&self) -> bool {
        let Self { found, ours, original, was_unpacked, has_our_length } = *self;
        if !ours.is_empty() && (found.starts_with(ours) || ours.starts_with(found)) {
            return false;
        }
        // Programs are replaced and not edited. One that was patched in place would have kept its
        // length.
        if found.starts_with(b"\x7fELF") {
            return was_unpacked || !has_our_length && !original.is_empty();
        }
        let [found, ours, original] = [found, ours, original].map(|it| {
            BTreeSet::from_iter(it.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()))
        });
        let has_a_line_of_ours = ours.difference(&original).any(|it| found.contains(it));
        let builds_on_original = found.is_superset(&original) && !ours.is_superset(&original);
        !has_a_line_of_ours && (was_unpacked || builds_on_original)
    }
}

impl Original {
    pub(super) fn pack_name(&self) -> String {
        format!("{:08x}{}", self.pack, paths::ORIGINALS)
    }

    pub(super) fn open_pack(&self, state: &State, plugin: &PluginName) -> io::Result<Pack> {
        state.root.open_file(&paths::file(plugin, &self.pack_name())).map(Pack)
    }

    /// Moves the original to `displaced/`. A damaged one is dropped.
    fn displace(&self, state: &State, plugin: &PluginName, path: &str) -> io::Result<()> {
        let write = |mut to: &File| match &self.item {
            Item::File { content, .. } => self.open_pack(state, plugin)?.copy(*content, to),
            Item::Link { target } => writeln!(to, "a link to {target}"),
            Item::Folder => Ok(()),
        };
        state
            .keep_original(path, self.pack, write)
            .or_else(|it| if is_damage(&it) { Ok(()) } else { Err(it) })
    }
}

pub(super) fn back_up(
    files: &mut Files,
    site: &Site,
    plugin: &PluginName,
    id: u32,
) -> io::Result<()> {
    let Site { root, state, .. } = site;
    let (scratch, mut saved) = (state.scratch()?, BTreeMap::new());
    let mut pack = PackWriter::new(scratch.as_file());
    for (path, endangered) in std::mem::take(&mut files.endangered) {
        let Some(stat) = root.stat(&path)? else { continue };
        let (link, mode) = (root.read_link(&path)?, stat.st_mode & 0o7777);
        let item = match (endangered, link) {
            (Endangered::Outdated(original), _) => {
                original.displace(state, plugin, &path)?;
                continue;
            }
            (Endangered::Changed, link) => {
                let id = format!("{}-{}", stat.st_mtime, stat.st_mtime_nsec);
                match state.keep_changed(&path, &id, |to| copy(root, &path, link, to)) {
                    // On a full disk, the rollback matters more than a copy that may not even be
                    // the host's.
                    Err(error) if error.kind() == ErrorKind::StorageFull => {
                        tracing::error!(path, %error, "cannot keep a changed copy");
                    }
                    result => result?,
                }
                continue;
            }
            (Endangered::Original(_), Some(target)) => Ok(Item::Link { target }),
            (Endangered::Original(text), None) => match text {
                Some(text) => pack.add(text.as_bytes()),
                None => pack.add(root.open_file(&path)?),
            }
            .map(|content| Item::File { content, mode }),
        };
        let item = item.map_err(|error| root.blame(&path, error.into()))?;
        let (owner, attributes) = (Owner::of(&stat), Some(root.attributes(&path)?));
        saved.insert(path, Some(Box::new(Original { pack: id, item, owner, attributes })));
    }
    let Some(name) = saved.values().flatten().next().map(|it| it.pack_name()) else {
        return Ok(());
    };
    pack.seal(&saved)?;
    files.files.append(&mut saved);
    state.adopt(scratch.path(), &paths::file(plugin, &name))
}

fn copy(root: &Root, path: &str, link: Option<String>, mut to: &File) -> io::Result<()> {
    match link {
        Some(target) => writeln!(to, "a link to {target}"),
        None => io::copy(&mut root.open_file(path)?, &mut to).map(drop),
    }
}

/// Rebuilds the files of a plugin that has lost its record, from its revision and its packs of
/// `originals`, which come oldest first.
pub(crate) fn salvage_files(
    root: &Root,
    manifest: &Manifest,
    originals: impl Iterator<Item = Pack>,
) -> io::Result<Files> {
    let mut held = Files::default();
    for (typed, _) in manifest.layout.iter().filter(|it| *it.1 != Item::Folder) {
        held.files.insert(root.resolve_parent(typed)?, None);
    }
    for saved in originals.filter_map(|pack| pack.index::<BTreeMap<String, Box<Original>>>().ok()) {
        for (path, original) in saved {
            held.files.entry(path).and_modify(|it| *it = Some(original));
        }
    }
    Ok(held)
}
