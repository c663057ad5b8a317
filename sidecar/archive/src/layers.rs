//! The files of a container image. Its layers are read from the top down, so that those beneath the
//! wanted files need never be downloaded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    ops::Range,
};

use super::{
    limits::{self, Tally},
    listing::{Data, Entry, Kind, Listing, Member, is_usable_target, normalize},
    read::{corrupt, read},
};
use crate::{Error, Item, path, size};

/// A small layer may hold a large file of zeros, such as `lastlog`, and nobody can leave it out.
const ALWAYS_ALLOWED: u64 = 2 << 30;
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

#[derive(Debug)]
pub struct Layers {
    /// What a container would see of the layers so far. Entries are numbered across all layers.
    pub listing: Listing,
    /// The numbers of each layer's entries.
    pub entries: Vec<Range<usize>>,
    pub capabilities: BTreeMap<usize, Vec<u8>>,
    /// Lower layers show nothing at these paths or beneath them.
    sealed: BTreeSet<String>,
    tally: Tally,
}

/// One layer. An item is `None` if it cannot be installed, such as a device. It still hides what
/// lower layers have at its path.
#[derive(Default)]
struct Layer {
    items: BTreeMap<String, Option<Item<Data>>>,
    seals: Vec<String>,
}

impl Default for Layers {
    fn default() -> Self {
        let (entries, capabilities, sealed, tally) = Default::default();
        Self { listing: Listing::new(0), entries, capabilities, sealed, tally }
    }
}

impl Layers {
    /// Adds the layer beneath those added so far.
    pub fn add(&mut self, file: &File) -> Result<(), Error> {
        let (start, packed) =
            (self.entries.last().map_or(0, |it| it.end), file.metadata().map_err(corrupt)?.len());
        let (mut layer, mut index, mut unpacked) = (Layer::default(), start, 0u64);
        read(file, &mut |entry, _| {
            unpacked = unpacked.saturating_add(self.admit(entry, index, &mut layer)?);
            index += 1;
            match limits::unpacked(packed).max(ALWAYS_ALLOWED) {
                limit if unpacked > limit => {
                    Err(Error::new(format!("it expands to more than {}", size(limit))))
                }
                _ => Ok(()),
            }
        })?;
        self.entries.push(start..index);
        self.merge(layer);
        Ok(())
    }

    /// Where a path leads through the links that are known.
    pub fn follow(&self, member: &str) -> String {
        self.listing.follow(member)
    }

    /// The first bytes of a file. `layers` are those that were added.
    pub fn start_of(&self, member: &str, layers: &[File], len: u64) -> Result<Vec<u8>, Error> {
        let (found, mut start) = (self.listing.members.get(&self.follow(member)), Vec::new());
        let Some(Item::File { content, .. }) = found.map(|it| &it.item) else { return Ok(start) };
        for (layer, entries) in
            layers.iter().zip(&self.entries).filter(|it| it.1.contains(&content.index))
        {
            let mut numbers = entries.clone();
            read(layer, &mut |_, bytes| match numbers.next() == Some(content.index) {
                true => bytes.take(len).read_to_end(&mut start).map(drop).map_err(corrupt),
                false => Ok(()),
            })?;
        }
        Ok(start)
    }

    /// Whether no lower layer can change what is at a path.
    pub fn is_settled(&self, member: &str) -> bool {
        self.is_sealed(&self.follow(member))
    }

    fn is_sealed(&self, path: &str) -> bool {
        [path, ""].into_iter().chain(path::ancestors(path)).any(|it| self.sealed.contains(it))
    }

    /// Gives the entry's size. A hard link is installed as a copy, so it counts as one.
    fn admit(&mut self, entry: &Entry, index: usize, layer: &mut Layer) -> Result<u64, Error> {
        // Some builders write absolute names.
        let normal = |name: &str| normalize(name.trim_start_matches('/'));
        let path = normal(&entry.name)
            .map_err(|cause| Error::new(format!("the entry {:?} {cause}", entry.name)))?;
        let item = match &entry.kind {
            Kind::File { mode } => {
                Some(Item::File { content: Data { index, size: entry.size }, mode: mode & 0o777 })
            }
            Kind::Folder => Some(Item::Folder),
            Kind::Symlink { target } if is_usable_target(target) => {
                Some(Item::Link { target: relative(&path, target) })
            }
            Kind::HardLink { target } => {
                normal(target).ok().and_then(|it| layer.items.get(&it).cloned()).flatten()
            }
            _ => None,
        };
        let (size, target) = match &item {
            Some(Item::File { content, .. }) => (content.size, ""),
            Some(Item::Link { target }) => (0, &**target),
            _ => (0, ""),
        };
        self.tally.count(&path, target, |it| layer.items.contains_key(it))?;
        self.capabilities
            .extend(entry.capabilities.clone().filter(|it| it.len() <= 64).map(|it| (index, it)));
        let (folder, name) = path::split(&path);
        match name.strip_prefix(WHITEOUT) {
            _ if name == OPAQUE => layer.seals.push(folder.into()),
            Some(hidden) => layer.seals.push(format!("{folder}/{hidden}")),
            None if !path.is_empty() => drop(layer.items.insert(path, item)),
            None => {}
        }
        Ok(size.max(entry.size))
    }

    /// A whiteout hides only what is in lower layers.
    fn merge(&mut self, Layer { items, mut seals }: Layer) {
        let mut leaves = BTreeSet::new();
        for (path, item) in &items {
            if self.is_sealed(path) || path::ancestors(path).any(|it| leaves.contains(it)) {
                continue;
            }
            if *item != Some(Item::Folder) {
                leaves.insert(&**path);
                seals.push(path.clone());
            }
            // A folder in an upper layer covers a file in this one, even if the folder has no entry
            // of its own.
            let is_covered = path::subtree(&self.listing.members, path).next().is_some();
            if let Some(item) = item.clone().filter(|_| !is_covered) {
                self.listing.members.insert(path.clone(), Member { item, dotted: false });
            }
        }
        self.sealed.extend(seals);
    }
}

/// Rewrites an absolute target, which starts at the image's root, as a relative one. The link then
/// works wherever its folder is installed.
fn relative(link: &str, target: &str) -> String {
    if !target.starts_with('/') {
        return target.into();
    }
    let [from, to] = [path::parent(link), target]
        .map(|it| Vec::from_iter(it.split('/').filter(|it| !it.is_empty())));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let steps = [vec![".."; from.len() - shared], to[shared..].to_vec()].concat();
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the top down. Entries are `file`, `folder/`, `link>target` or `link=target`.
    fn image(layers: &[&str]) -> Layers {
        let (mut image, mut index) = (Layers::default(), 0);
        for entries in layers {
            let mut layer = Layer::default();
            for entry in entries.split(' ') {
                let (name, kind) = match (entry.split_once('>'), entry.split_once('=')) {
                    (Some((name, target)), _) => (name, Kind::Symlink { target: target.into() }),
                    (_, Some((name, target))) => (name, Kind::HardLink { target: target.into() }),
                    _ if entry.ends_with('/') => (entry, Kind::Folder),
                    _ => (entry, Kind::File { mode: 0o755 }),
                };
                image
                    .admit(
                        &Entry { name: name.into(), kind, size: 0, capabilities: None },
                        index,
                        &mut layer,
                    )
                    .unwrap();
                index += 1;
            }
            image.merge(layer);
        }
        image
    }

    #[test]
    fn an_upper_layer_covers_hides_and_replaces() {
        for (layers, expected) in [
            (&["a", "a b"][..], "/a:0 /b:2"),
            (&[".wh.d", "d/ d/a b"], "/b:3"),
            (&["d/.wh..wh..opq d/new", "d/ d/old"], "/d/new:1"),
            (&[".wh.a a", "a"], "/a:1"),
            (&["d", "d/ d/a"], "/d:0"),
            (&["d/a", "d", "d/ d/b"], "/d/a:0"),
            (&["/abs/a abs/b=/abs/a"], "/abs/a:0 /abs/b:0"),
            (&["l>x l/a"], "/l>x"),
            (&["u/lib/a>/u/lib/a.1 u/b>/etc/b"], "/u/b>../etc/b /u/lib/a>a.1"),
        ] {
            let shown =
                image(layers).listing.members.into_iter().filter_map(|(path, it)| match it.item {
                    Item::File { content, .. } => Some(format!("{path}:{}", content.index)),
                    Item::Link { target } => Some(format!("{path}>{target}")),
                    Item::Folder => None,
                });
            assert_eq!(Vec::from_iter(shown).join(" "), expected, "{layers:?}");
        }
    }

    #[test]
    fn a_file_is_settled_by_its_layer_and_a_folder_only_when_it_is_sealed() {
        let top = image(&["usr/ usr/bin/ usr/bin/a usr/bin/l>/lib/x o/.wh..wh..opq .wh.gone"]);
        for (member, is_settled) in [
            ("/usr/bin/a", true),
            ("/o", true),
            ("/gone/a", true),
            ("/usr/bin", false),
            ("/bin/a", false),
            ("/usr/bin/l", false),
        ] {
            assert_eq!(top.is_settled(member), is_settled, "{member}");
        }
        assert!(image(&["usr/bin/a", "bin>usr/bin"]).is_settled("/bin/a"));
    }
}
