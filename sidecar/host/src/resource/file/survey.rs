//! Looks at the host, to learn what the plan needs to know. It changes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    mem::take,
};

use refit_api::Reason;
use refit_archive::path;
use rustix::fs::{FileType, Stat};

use super::{
    held::Original,
    original::Author,
    plan::{Found, Situation},
    wanted::{self, Data, Wanted},
};
use crate::{
    Failure,
    resource::{Claim, Draft, Trigger},
    root::{Owner, Root, file_type, is_same_file},
    site::Site,
    state::{Item, Pack},
};

pub(super) fn survey<'a>(draft: &mut Draft<'a>) -> Result<Situation<'a>, Failure> {
    let (site, own) = (draft.site, draft.own.files);
    let mut situation = Situation::new(own, draft.others);
    (situation.edited, situation.handovers) = (take(&mut draft.edited), take(&mut draft.handovers));
    if let Some(revision) = draft.revision {
        let shipped = situation
            .want(draft, wanted::shipped(site, &revision.manifest, &draft.content.files)?)?;
        // What the plugin holds was allowed when it took it, and must stay repairable.
        let is_held = |it: &String| {
            own.holds(it) || own.folders.contains(it) || situation.handovers.contains_key(it)
        };
        shipped
            .iter()
            .filter(|it| !is_held(it))
            .try_for_each(|it| draft.guardrails.check_path(it))?;
    }
    let derived =
        take(&mut draft.derived).into_iter().map(|(path, it)| (path, it.map(Data::Text).into()));
    situation.derived = situation.want(draft, derived.collect())?;
    // A file that is only edited from now on is written once more, as the host's own with the keys.
    for (path, text) in situation.handovers.iter().filter(|it| own.holds(it.0)) {
        let (mode, owner) =
            match (draft.own.author(path)?, site.root.stat(path)?, own.original(path)) {
                (Author::Host, Some(stat), _) => (stat.st_mode & 0o7777, Some(Owner::of(&stat))),
                (.., Some(Original { item: Item::File { mode, .. }, owner, .. })) => {
                    (*mode, Some(*owner))
                }
                _ => (0o644, None),
            };
        let item = Item::File { content: Data::Text(text.clone().unwrap_or_default()), mode };
        situation.wanted.insert(path.clone(), Wanted { owner, ..item.into() });
    }
    situation.found = situation.look(site, draft.revision.map(|revision| &revision.pack))?;
    for path in own.replacements.keys() {
        if situation.at(path) == Found::File
            && let author @ (Author::Host | Author::Unknown) = draft.own.author(path)?
        {
            situation.authors.insert(path.clone(), author);
        }
    }
    for (path, original) in own.files.iter().filter(|it| !situation.wanted.contains_key(it.0)) {
        let is_lost = original.as_ref().is_some_and(|it| draft.own.has_lost(it));
        situation.lost_originals.extend(is_lost.then(|| path.clone()));
    }
    // A service may give its own folder away, which a repair must not fight over.
    for path in own.folders.iter().filter(|_| draft.trigger != Trigger::Repair) {
        let stat = site.root.stat(path)?.filter(|_| !draft.others.has(path, &Claim::Shared));
        situation.folder_owners.extend(stat.map(|stat| (path.clone(), Owner::of(&stat))));
    }
    Ok(situation)
}

impl Situation<'_> {
    /// Gives the files' resolved paths.
    fn want(
        &mut self,
        draft: &Draft,
        files: Vec<(String, Wanted)>,
    ) -> Result<BTreeSet<String>, Failure> {
        let (mut resolved, mut paths) = (BTreeMap::new(), BTreeSet::new());
        for (typed, item) in &files {
            let folder = if item.is_folder() { typed } else { path::parent(typed) };
            if !resolved.contains_key(folder) {
                resolved.insert(folder, draft.resolve(folder)?);
            }
            let path = format!("{}{}", resolved[folder], &typed[folder.len()..]);
            let twin = self.wanted.insert(path.clone(), item.clone());
            if twin.is_some_and(|twin| twin != *item) || self.edited.contains(&path) {
                let message =
                    format!("the release has two files for {path} on this host; drop one");
                return Err(Failure::new(Reason::Conflict, message));
            }
            paths.insert(path);
        }
        Ok(paths)
    }

    fn look(&self, site: &Site, pack: Option<&Pack>) -> Result<BTreeMap<String, Found>, Failure> {
        let named = self.wanted.keys().chain(self.own.files.keys()).chain(&self.edited);
        let mut paths = path::folders_above(named.clone());
        paths.extend(named.map(String::as_str).chain([""]));
        let state_folder = site.state.root.stat("")?;
        let mut found = BTreeMap::<String, _>::new();
        for path in paths {
            let may_exist = found.get(path::parent(path)) != Some(&Found::Nothing);
            let stat = if may_exist { site.root.stat(path)? } else { None };
            // Told by identity, since the host's name for a mounted folder is not known here.
            if stat.zip(state_folder).is_some_and(|(a, b)| is_same_file(&a, &b)) {
                let path = path::shown(path);
                let message = format!("{path} is Refit's state folder; install somewhere else");
                return Err(Failure::unsupported(message));
            }
            let what = stat.map(|stat| self.identify(&site.root, path, &stat, pack)).transpose()?;
            found.insert(path.into(), what.unwrap_or(Found::Nothing));
        }
        Ok(found)
    }

    fn identify(
        &self,
        root: &Root,
        path: &str,
        stat: &Stat,
        pack: Option<&Pack>,
    ) -> io::Result<Found> {
        let wanted = self.wanted.get(path).filter(|item| !item.is_folder());
        let has_owner = wanted.is_some_and(|wanted| match wanted.owner {
            Some(owner) => owner == Owner::of(stat),
            None => stat.st_uid == Owner::sidecar().user,
        });
        let has_content = |content: &Data, pack: &Pack| match content {
            Data::Packed(blob) => root.open_file(path).is_ok_and(|it| pack.is_start_of(*blob, it)),
            Data::Text(text) => root.read(path).is_ok_and(|it| it == text.as_bytes()),
        };
        Ok(match (file_type(stat), wanted.map(|wanted| &wanted.item).zip(pack)) {
            (FileType::Directory, Some(_)) if self.is_all_own(root, path)? => Found::OwnFolder,
            (FileType::Directory, _) => Found::Folder,
            (FileType::RegularFile, Some((Item::File { content, mode }, pack)))
                if (stat.st_size as u64, stat.st_mode & 0o7777) == (content.len(), *mode)
                    && has_owner
                    && has_content(content, pack) =>
            {
                Found::Wanted
            }
            (FileType::Symlink, Some((Item::Link { target }, _)))
                if has_owner && root.read_link(path)?.as_ref() == Some(target) =>
            {
                Found::Wanted
            }
            // To replace a link such as /bin would take a whole folder away from the host.
            (FileType::Symlink, Some(_))
                if !self.own.holds(path) && root.leads_to(path) == Some(FileType::Directory) =>
            {
                Found::Folder
            }
            (FileType::RegularFile | FileType::Symlink, _) => Found::File,
            _ => Found::Special,
        })
    }

    fn is_all_own(&self, root: &Root, path: &str) -> io::Result<bool> {
        if root.kind(path)? != Some(FileType::Directory) {
            return Ok(self.own.files.get(path) == Some(&None));
        }
        if !self.own.folders.contains(path) {
            return Ok(false);
        }
        let mut names = root.list(path)?.into_iter();
        names.try_fold(true, |all, name| {
            Ok(all && self.is_all_own(root, &format!("{path}/{name}"))?)
        })
    }
}
