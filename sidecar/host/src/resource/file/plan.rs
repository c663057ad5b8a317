//! Pure: the steps that take a host from what is there to what a revision wants.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::Reason;
use refit_archive::path;

use super::{
    held::{Endangered, Files, Original},
    original::Author,
    step::{Source, Step},
    wanted::{Data, Path, Wanted},
};
use crate::{
    Failure,
    resource::{Claim, Claims},
    root::Owner,
    state::{Blob, Item},
};

/// Past this many files, the record says what the plugin has put only where there is an original.
const MAX_REPLACEMENTS: usize = 1000;

/// What is at a path now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    /// The very file or link that is wanted there.
    Wanted,
    /// Another file or link.
    File,
    Folder,
    /// A folder that holds nothing but what the plugin brought, where a file is wanted.
    OwnFolder,
    /// A device, pipe or socket.
    Special,
}

/// Every path in it is resolved.
pub(super) struct Situation<'a> {
    pub(super) own: &'a Files,
    pub(super) others: &'a Claims,
    pub(super) wanted: BTreeMap<Path<'a>, Wanted>,
    /// Those of the wanted files that Refit derives.
    pub(super) derived: BTreeSet<String>,
    /// The paths whose originals should return, and are damaged.
    pub(super) lost_originals: BTreeSet<String>,
    /// See `Draft` for these two.
    pub(super) edited: BTreeSet<String>,
    pub(super) handovers: BTreeMap<String, Option<String>>,
    /// What exists of the wanted paths, the plugin's present ones, and the folders above both.
    pub(super) found: BTreeMap<Path<'a>, Found>,
    /// Who wrote each of the plugin's files that someone else has changed or replaced.
    pub(super) authors: BTreeMap<String, Author>,
    /// The present owners of the folders that it may give to another.
    pub(super) folder_owners: BTreeMap<String, Owner>,
}

impl<'a> Situation<'a> {
    pub(super) fn new(own: &'a Files, others: &'a Claims) -> Self {
        let (wanted, derived, lost_originals, edited, handovers, found, authors, folder_owners) =
            Default::default();
        Self {
            own,
            others,
            wanted,
            derived,
            lost_originals,
            edited,
            handovers,
            found,
            authors,
            folder_owners,
        }
    }

    pub(super) fn plan(&self) -> Result<(Files, Vec<Step>), Failure> {
        let (mut held, mut steps) =
            (Files { derived: self.derived.clone(), ..Files::default() }, Vec::new());
        // In this order, a folder comes before those in it.
        let mut folders = path::folders_above(self.wanted.keys());
        folders.extend(path::folders_above(self.edited.iter()));
        folders.extend(self.wanted.iter().filter(|it| it.1.is_folder()).map(|it| &**it.0));
        for folder in &folders {
            steps.extend(self.provide_folder(folder, &mut held)?);
        }
        for (path, item) in self.wanted.iter().filter(|(_, item)| !item.is_folder()) {
            steps.extend(self.provide_file(path, item)?);
            if !self.edited.contains(&**path) {
                self.take_over(path, item, &mut held);
            }
        }
        let is_cleared = |path| path::ancestors(path).any(|up| self.at(up) == Found::OwnFolder);
        for (path, original) in &self.own.files {
            if !self.wanted.contains_key(&**path) && !folders.contains(&**path) && !is_cleared(path)
            {
                steps.extend(self.give_back(path, original.as_deref()));
            }
        }
        for (path, author) in &self.authors {
            let endangered = match author {
                Author::Host => self.own.files[path].clone().map(Endangered::Outdated),
                // A changed copy of a Secret's file is not kept, since it would outlive the plugin.
                _ if self.own.secrets.contains(path) => None,
                _ => Some(Endangered::Changed),
            };
            held.endangered.extend(endangered.map(|it| (path.clone(), it)));
        }
        let is_unused = |path: &&String| {
            !held.folders.contains(*path) && !self.others.has(path, &Claim::Shared)
        };
        let deepest_first = self.own.folders.iter().rev().filter(is_unused);
        steps.extend(deepest_first.map(|path| Step::Prune { path: path.clone() }));
        Ok((held, steps))
    }

    pub(super) fn at(&self, path: &str) -> Found {
        self.found.get(path).copied().unwrap_or(Found::Nothing)
    }

    fn is_the_hosts(&self, path: &str) -> bool {
        !self.own.holds(path) || self.authors.get(path) == Some(&Author::Host)
    }

    fn provide_folder(&self, path: &str, held: &mut Files) -> Result<Vec<Step>, Failure> {
        if self.wanted.get(path).is_some_and(|item| !item.is_folder()) {
            let message =
                format!("{path} would be both a file and a folder; change one of the paths");
            return Err(Failure::new(Reason::Conflict, message));
        }
        self.others.check(path, &Claim::Shared, path)?;
        let (owner, was_given) =
            (self.wanted.get(path).and_then(|it| it.owner), self.own.given_away.contains(path));
        let make = Step::MakeFolder { path: path.into(), owner };
        let steps = match (self.at(path), self.own.files.get(path)) {
            (Found::Folder, _)
                if self.own.folders.contains(path) || self.others.has(path, &Claim::Shared) =>
            {
                let to = owner.or(was_given.then(Owner::sidecar));
                let owners =
                    self.folder_owners.get(path).copied().zip(to).filter(|(from, to)| from != to);
                Vec::from_iter(owners.map(|(from, to)| Step::GiveFolder {
                    path: path.into(),
                    from,
                    to,
                }))
            }
            (Found::Folder, _) => return Ok(Vec::new()),
            (Found::Nothing, None | Some(None)) => vec![make],
            (Found::File, Some(None)) if !self.is_the_hosts(path) => {
                vec![Step::Clear { path: path.into() }, make]
            }
            _ => return Err(wrong_type(path, "a file", "a folder")),
        };
        held.folders.insert(path.into());
        held.given_away.extend(owner.map(|_| path.into()));
        Ok(steps)
    }

    fn provide_file(&self, path: &str, item: &Wanted) -> Result<Vec<Step>, Failure> {
        self.others.check(path, &Claim::Whole, path)?;
        let put = |replaces| Step::Put {
            path: path.into(),
            source: Source::Revision(item.clone()),
            replaces,
        };
        match self.at(path) {
            Found::Wanted => Ok(Vec::new()),
            Found::Nothing => Ok(vec![put(false)]),
            Found::File => Ok(vec![put(true)]),
            Found::OwnFolder => Ok(vec![Step::Clear { path: path.into() }, put(false)]),
            Found::Folder => Err(wrong_type(path, "a folder", "a file")),
            Found::Special => Err(wrong_type(path, "a device, pipe or socket", "a file")),
        }
    }

    fn take_over(&self, path: &str, wanted: &Wanted, held: &mut Files) {
        let (original, text) =
            (self.own.files.get(path).cloned().flatten(), self.handovers.get(path));
        let is_there = matches!(self.at(path), Found::Wanted | Found::File) && text != Some(&None);
        // Only Refit writes such a file, so one that is there was left by an earlier install.
        let is_leftover = self.derived.contains(path) && self.at(path) == Found::Wanted;
        let takes = is_there && self.is_the_hosts(path) && !is_leftover;
        if takes {
            held.endangered.push((path.into(), Endangered::Original(text.cloned().flatten())));
        }
        held.secrets.extend(wanted.is_secret.then(|| path.into()));
        let item = match wanted.item.clone() {
            _ if !takes && original.is_none() && self.wanted.len() > MAX_REPLACEMENTS => None,
            Item::File { content: Data::Packed(content), mode } => {
                Some(Item::File { content, mode })
            }
            Item::File { content: Data::Text(text), mode }
                if !self.derived.contains(path) && !self.edited.contains(path) =>
            {
                Some(Item::File { content: Blob::describing(text.as_bytes()), mode })
            }
            Item::Link { target } => Some(Item::Link { target }),
            _ => None,
        };
        held.replacements.extend(item.map(|item| (path.into(), item)));
        held.files.insert(path.into(), original);
    }

    /// Restores the original, or removes the file. Does nothing if someone has since put a folder
    /// or a newer original there, or has deleted the parent folder.
    fn give_back(&self, path: &str, original: Option<&Original>) -> Option<Step> {
        let replaces = match self.at(path) {
            Found::File if !self.is_the_hosts(path) => true,
            Found::Nothing if self.at(path::parent(path)) == Found::Folder => false,
            _ => return None,
        };
        // If the original is lost, the plugin's file stays, since the host may need one. A Secret's
        // file never stays.
        let is_lost = self.lost_originals.contains(path);
        if is_lost && self.own.replacements.contains_key(path) && !self.own.secrets.contains(path) {
            return None;
        }
        let path = path.into();
        match original.filter(|_| !is_lost).map(|it| Source::Original(it.clone().into())) {
            Some(source) => Some(Step::Put { path, source, replaces }),
            None => replaces.then_some(Step::Remove { path }),
        }
    }
}

fn wrong_type(path: &str, found: &str, wanted: &str) -> Failure {
    Failure::unsupported(format!(
        "{path} is {found} on this host, where the release needs {wanted}; choose another path"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link() -> Wanted {
        Item::Link { target: "x".into() }.into()
    }

    fn plan(
        others: &Claims,
        path: &str,
        found: &[(&str, Found)],
    ) -> Result<(Files, Vec<Step>), Failure> {
        let (own, wanted) = (Files::default(), [(path.into(), link())].into());
        let found = found.iter().map(|(path, found)| ((*path).into(), *found)).collect();
        Situation { wanted, found, ..Situation::new(&own, others) }.plan()
    }

    fn claimed(path: &str, claim: Claim) -> Claims {
        let mut claims = Claims::default();
        claims.add(&"first".into(), path, claim);
        claims
    }

    #[test]
    fn only_missing_folders_are_made_and_owned() {
        let (held, steps) =
            plan(&Claims::default(), "/opt/a/f", &[("/opt", Found::Folder)]).unwrap();
        let source = Source::Revision(link());
        let put = Step::Put { path: "/opt/a/f".into(), source, replaces: false };
        assert_eq!(steps, [Step::MakeFolder { path: "/opt/a".into(), owner: None }, put]);
        assert_eq!(held.folders, ["/opt/a".into()].into());
    }

    #[test]
    fn an_identical_file_is_taken_over_without_a_write() {
        let (held, steps) = plan(&Claims::default(), "/f", &[("/f", Found::Wanted)]).unwrap();
        assert_eq!(
            (steps, held.endangered),
            (vec![], vec![("/f".into(), Endangered::Original(None))])
        );
    }

    #[test]
    fn another_plugins_file_is_a_conflict_even_while_it_is_missing() {
        for wanted in ["/f", "/f/below"] {
            let failure = plan(&claimed("/f", Claim::Whole), wanted, &[]).unwrap_err();
            assert_eq!(failure.reason, Reason::Conflict);
            assert!(failure.message.starts_with("/f belongs to the plugin first"));
        }
    }

    #[test]
    fn the_hosts_own_folders_devices_and_files_never_change_their_kind() {
        for (wanted, found) in
            [("/f", Found::Folder), ("/f", Found::Special), ("/f/g", Found::File)]
        {
            let failure = plan(&Claims::default(), wanted, &[("/f", found)]).unwrap_err();
            assert_eq!(failure.reason, Reason::Unsupported, "{found:?}");
        }
    }

    #[test]
    fn a_folder_is_pruned_by_the_last_plugin_to_need_it() {
        let own =
            Files { folders: ["/a", "/a/b", "/a/b/c"].map(Into::into).into(), ..Files::default() };
        let pruned = ["/a/b/c", "/a/b"].map(|path| Step::Prune { path: path.into() });
        assert_eq!(Situation::new(&own, &claimed("/a", Claim::Shared)).plan().unwrap().1, pruned);
    }
}
