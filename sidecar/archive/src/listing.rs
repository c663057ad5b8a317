//! Pure: vets an archive's entries as they come, wanted or not, and keeps their tree.

use std::collections::BTreeMap;

use super::limits::{self, Tally};
use crate::{Error, Item, path, size};

/// An entry as the archive states it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) size: u64,
    /// Its attribute `security.capability`.
    pub(crate) capabilities: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    File {
        mode: u32,
    },
    Folder,
    Symlink {
        target: String,
    },
    HardLink {
        target: String,
    },
    /// Any other kind, with its description for the message.
    Unsupported(&'static str),
}

/// The entry that holds a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    pub index: usize,
    pub(crate) size: u64,
}

#[derive(Debug)]
pub struct Member {
    pub(crate) item: Item<Data>,
    /// Whether the archive spells the name with a leading `./`.
    pub(crate) dotted: bool,
}

#[derive(Debug)]
pub struct Listing {
    /// Of two entries with one name the later counts, as in tar.
    pub members: BTreeMap<String, Member>,
    packed: u64,
    unpacked: u64,
    /// The number of the next entry.
    index: usize,
    tally: Tally,
}

impl Listing {
    pub fn new(packed: u64) -> Self {
        Self { members: BTreeMap::new(), packed, unpacked: 0, index: 0, tally: Tally::default() }
    }

    /// Takes every entry in turn. Gives the member's path, unless the entry is only metadata.
    pub fn admit(&mut self, entry: &Entry) -> Result<Option<String>, Error> {
        let refuse = |cause: &str| Error::new(format!("the entry {:?} {cause}", entry.name));
        let path = normalize(&entry.name).map_err(refuse)?;
        let index = self.index;
        self.index += 1;
        let item = match &entry.kind {
            Kind::File { mode } => {
                Item::File { content: Data { index, size: entry.size }, mode: mode & 0o777 }
            }
            Kind::Folder => Item::Folder,
            Kind::Symlink { target } if !is_usable_target(target) => {
                return Err(refuse("is a link with no usable target"));
            }
            Kind::Symlink { target } => {
                check_link(&path, target, |_| None)?;
                Item::Link { target: target.clone() }
            }
            Kind::HardLink { target } => {
                let member = normalize(target).ok().and_then(|target| self.members.get(&target));
                let file = member.map(|member| &member.item).filter(|item| **item != Item::Folder);
                let cause =
                    format!("is a hard link to {target:?}, which is no file in the archive");
                file.cloned().ok_or_else(|| refuse(&cause))?
            }
            Kind::Unsupported(what) => {
                return Err(refuse(&format!("is {what}, which Refit does not unpack")));
            }
        };
        // A hard link is installed as a copy, so it counts as one.
        let (bytes, target) = match &item {
            Item::File { content, .. } => (content.size, ""),
            Item::Link { target } => (0, &**target),
            Item::Folder => (0, ""),
        };
        self.unpacked = self.unpacked.saturating_add(entry.size.max(bytes));
        if self.unpacked > limits::unpacked(self.packed) {
            return Err(too_expansive(self.packed));
        }
        self.tally.count(&path, target, |folder| self.members.contains_key(folder))?;
        if path.is_empty() || is_macos_metadata(&path) {
            return Ok(None);
        }
        self.members.insert(path.clone(), Member { item, dotted: entry.name.starts_with("./") });
        Ok(Some(path))
    }

    /// The checks that need the whole tree: links through links, and entries behind them.
    pub fn close(&self) -> Result<(), Error> {
        for (path, member) in self.members.iter().filter(|it| it.1.item != Item::Folder) {
            if let Some((beneath, _)) = path::subtree(&self.members, path).nth(1) {
                let (name, leaf) = (&beneath[1..], &path[1..]);
                let message = format!("the entry {name:?} is beneath {leaf:?}, which is no folder");
                return Err(Error::new(message));
            }
            if let Item::Link { target } = &member.item {
                check_link(path, target, |path| self.link(path))?;
            }
        }
        Ok(())
    }

    /// Where `path` leads in a closed listing.
    pub(crate) fn follow(&self, path: &str) -> String {
        path::resolve(path, |path| Ok(self.link(path))).map_or(path.into(), |end| end.path)
    }

    fn link(&self, path: &str) -> Option<String> {
        let Item::Link { target } = &self.members.get(path)?.item else { return None };
        Some(target.clone())
    }
}

pub(crate) fn too_expansive(packed: u64) -> Error {
    let (limit, packed) = (size(limits::unpacked(packed)), size(packed));
    Error::new(format!("it expands to more than {limit}, the limit for an archive of {packed}"))
}

pub(crate) fn normalize(name: &str) -> Result<String, &'static str> {
    let parts = || name.split('/').filter(|part| !matches!(*part, "" | "."));
    if name.starts_with('/') {
        Err("has an absolute name; names must be relative")
    } else if parts().any(|part| part == "..") {
        Err("has .. in its name, and could leave its folder")
    } else if name.len() > limits::PATH || parts().any(|part| part.len() > limits::FILE_NAME) {
        Err("has a longer name than Linux allows")
    } else if name.contains('\0') {
        Err("has a NUL in its name")
    } else {
        Ok(parts().flat_map(|part| ["/", part]).collect())
    }
}

/// Whether Linux accepts this link target. Checking now fails the task before its claim, and not in
/// the middle of the install.
pub(crate) fn is_usable_target(target: &str) -> bool {
    (1..limits::PATH).contains(&target.len()) && !target.contains('\0')
}

fn check_link(
    path: &str,
    target: &str,
    links: impl Fn(&str) -> Option<String>,
) -> Result<(), Error> {
    let end = path::resolve(&format!("{}/{target}", path::parent(path)), |path| Ok(links(path)));
    let cause = match end {
        Ok(end) if !end.escaped && !target.starts_with('/') => return Ok(()),
        Ok(_) => "points outside the archive",
        Err(_) => "is part of a loop",
    };
    let name = path.trim_start_matches('/');
    Err(Error::new(format!("the link {name:?} to {target:?} {cause}")))
}

/// What macOS's tar and zip add to carry extended attributes.
fn is_macos_metadata(path: &str) -> bool {
    path::split(path).1.starts_with("._") || path::beneath(path, "/__MACOSX").is_some()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Entries written as `file`, `folder/`, `link -> target` or `link = target`.
    pub(crate) fn listing(entries: &[&str]) -> Result<Listing, Error> {
        let mut listing = Listing::new(0);
        for entry in entries {
            let (name, kind) = match entry.split(' ').collect::<Vec<_>>()[..] {
                [name, "->", target] => (name, Kind::Symlink { target: target.into() }),
                [name, "=", target] => (name, Kind::HardLink { target: target.into() }),
                _ if entry.ends_with('/') => (*entry, Kind::Folder),
                _ => (*entry, Kind::File { mode: 0o4755 }),
            };
            listing.admit(&Entry { name: name.into(), kind, size: 1 << 20, capabilities: None })?;
        }
        listing.close().map(|()| listing)
    }

    #[test]
    fn whatever_could_leave_the_archive_is_refused() {
        for (entries, cause) in [
            (&["a/../../b"][..], "has .. in its name"),
            (&["../._a"], "has .. in its name"),
            (&["/etc/a"], "has an absolute name"),
            (&["a -> /etc"], "points outside"),
            (&["a/b -> ../.."], "points outside"),
            (&["b -> here/..", "here -> ."], "points outside"),
            (&["d/a -> ..", "b = d/a"], "points outside"),
            (&["a -> b", "b -> a"], "loop"),
            (&["a -> b\0"], "no usable target"),
            (&["d/", "a -> d", "a/b"], "is beneath \"a\""),
            (&["a = /etc/passwd"], "no file in the archive"),
        ] {
            let failure = listing(entries).unwrap_err();
            assert!(failure.message.contains(cause), "{entries:?}: {failure}");
        }
    }

    #[test]
    fn dots_macos_metadata_and_setuid_bits_are_dropped() {
        let members = listing(&["./", "./._a", "__MACOSX/a", "./a"]).unwrap().members;
        assert_eq!(members.keys().collect::<Vec<_>>(), ["/a"]);
        assert!(matches!(members["/a"].item, Item::File { mode: 0o755, .. }));
    }

    #[test]
    fn hard_links_count_towards_the_expansion() {
        let mut listing = Listing::new(0);
        let file = Entry {
            name: "a".into(),
            kind: Kind::File { mode: 0 },
            size: 100 << 20,
            capabilities: None,
        };
        let link = Entry {
            name: "b".into(),
            kind: Kind::HardLink { target: "a".into() },
            size: 0,
            capabilities: None,
        };
        listing.admit(&file).unwrap();
        assert_eq!(listing.admit(&link), Err(too_expansive(0)));
    }

    #[test]
    fn a_hard_link_to_a_link_counts_its_target_towards_the_names() {
        let mut listing = Listing::new(0);
        listing.tally.name_bytes = limits::NAMES - 150;
        let entry =
            |name: &str, kind| Entry { name: name.into(), kind, size: 0, capabilities: None };
        listing.admit(&entry("a", Kind::Symlink { target: "x".repeat(100) })).unwrap();
        let failure = listing.admit(&entry("b", Kind::HardLink { target: "a".into() }));
        assert!(failure.unwrap_err().message.contains("32.0 MiB of names"));
    }

    #[test]
    fn the_number_of_entries_is_limited() {
        let mut listing = Listing::new(0);
        listing.tally.entries = limits::ENTRIES - 1;
        let folder = Entry { name: "a".into(), kind: Kind::Folder, size: 0, capabilities: None };
        listing.admit(&folder).unwrap();
        assert!(listing.admit(&folder).unwrap_err().message.contains("200000 entries"));
    }
}
