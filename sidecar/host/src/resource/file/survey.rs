//! Looks at the host, to learn what the plan needs to know. It changes nothing.

use std::{collections::BTreeMap, io, mem::take};

use refit_api::Reason;
use refit_archive::path;
use rustix::fs::{FileType, Stat};

use super::{
    held::Original,
    original::Author,
    plan::{Found, Situation},
    wanted::{self, Data, Path, Wanted},
};
use crate::{
    Failure, parallel,
    resource::{Claim, Draft, Trigger},
    root::{Owner, Root, file_type, is_same_file},
    site::Site,
    state::{Item, Pack},
};

pub(super) fn survey<'a>(draft: &mut Draft<'a>) -> Result<Situation<'a>, Failure> {
    let (site, own) = (draft.site, draft.own.files);
    let mut situation = Situation::new(own, draft.others);
    (situation.edited, situation.handovers) = (take(&mut draft.edited), take(&mut draft.handovers));
    let mut files = Vec::new();
    if let Some(revision) = draft.revision {
        files = resolved(draft, wanted::shipped(site, &revision.manifest, &draft.content.files)?)?;
        // What the plugin holds was allowed when it took it, and must stay repairable.
        let is_held = |it: &str| {
            own.holds(it) || own.folders.contains(it) || situation.handovers.contains_key(it)
        };
        let mut new = files.iter().filter(|it| !is_held(&it.0));
        new.try_for_each(|it| draft.guardrails.check_path(&it.0))?;
    }
    let derived = take(&mut draft.derived).into_iter();
    let derived = derived.map(|(path, it)| (path.into(), it.map(Data::Text).into()));
    let derived = resolved(draft, derived.collect())?;
    situation.derived = derived.iter().map(|it| it.0.to_string()).collect();
    files.extend(derived);
    situation.want(files)?;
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
        situation.wanted.insert(path.clone().into(), Wanted { owner, ..item.into() });
    }
    situation.found = situation.look(site, draft.revision.map(|revision| &revision.pack))?;
    for path in own.replacements.keys() {
        if situation.at(path) == Found::File
            && let author @ (Author::Host | Author::Unknown) = draft.own.author(path)?
        {
            situation.authors.insert(path.clone(), author);
        }
    }
    for (path, original) in own.files.iter().filter(|it| !situation.wanted.contains_key(&**it.0)) {
        let is_lost = original.as_ref().is_some_and(|it| draft.own.has_lost(it));
        situation.lost_originals.extend(is_lost.then(|| path.clone()));
    }
    // A service may change the owner of its own folder, and a repair must not change it back.
    for path in own.folders.iter().filter(|_| draft.trigger != Trigger::Repair) {
        let stat = site.root.stat(path)?.filter(|_| !draft.others.has(path, &Claim::Shared));
        situation.folder_owners.extend(stat.map(|stat| (path.clone(), Owner::of(&stat))));
    }
    Ok(situation)
}

/// With the links in their folders followed.
fn resolved<'a>(
    draft: &Draft,
    mut files: Vec<(Path<'a>, Wanted)>,
) -> io::Result<Vec<(Path<'a>, Wanted)>> {
    let mut folders = BTreeMap::<String, _>::new();
    for (path, item) in &mut files {
        let folder = if item.is_folder() { &**path } else { path::parent(path) };
        if !folders.contains_key(folder) {
            folders.insert(folder.into(), draft.resolve(folder)?);
        }
        if folders[folder] != folder {
            *path = format!("{}{}", folders[folder], &path[folder.len()..]).into();
        }
    }
    Ok(files)
}

impl<'a> Situation<'a> {
    fn want(&mut self, mut files: Vec<(Path<'a>, Wanted)>) -> Result<(), Failure> {
        files.sort_by(|a, b| a.0.cmp(&b.0));
        let twins = files.chunk_by(|a, b| a.0 == b.0);
        let mut clashes = twins.filter(|twins| {
            twins.iter().any(|it| it.1 != twins[0].1) || self.edited.contains(&*twins[0].0)
        });
        if let Some([(path, _), ..]) = clashes.next() {
            let message = format!("the release has two files for {path} on this host; drop one");
            return Err(Failure::new(Reason::Conflict, message));
        }
        self.wanted = files.into_iter().collect();
        Ok(())
    }

    fn look(&self, site: &Site, pack: Option<&Pack>) -> Result<BTreeMap<Path<'a>, Found>, Failure> {
        let dropped = self.own.files.keys().filter(|it| !self.wanted.contains_key(&***it));
        let edited = self.edited.iter().map(|it| it.clone().into());
        let mut named = Vec::from_iter(self.wanted.keys().cloned());
        named.extend(dropped.map(Path::from).chain(edited));
        let state_folder = site.state.root.stat("")?;
        let look_at = |root: &Root, path: &Path<'a>| {
            let Some(stat) = root.stat(path)? else { return Ok(None) };
            // Compared by inode, since the sidecar does not know the host's path for a mounted
            // folder.
            if state_folder.is_some_and(|it| is_same_file(&stat, &it)) {
                let path = path::shown(path);
                let message = format!("{path} is Refit's state folder; install somewhere else");
                return Err(Failure::unsupported(message));
            }
            Ok(Some((path.clone(), self.identify(root, path, &stat, pack)?)))
        };
        let mut folders = BTreeMap::from_iter(look_at(&site.root, &"".into())?);
        for folder in path::folders_above(named.iter()) {
            if folders.contains_key(path::parent(folder)) {
                folders.extend(look_at(&site.root, &folder.to_owned().into())?);
            }
        }
        named.retain(|path| folders.contains_key(path::parent(path)));
        let runs = parallel::in_runs(&named, |run| {
            let mut found = Vec::new();
            for neighbours in run.chunk_by(|a, b| path::parent(a) == path::parent(b)) {
                let root = site.root.near(path::parent(&neighbours[0]));
                for path in neighbours {
                    found.extend(look_at(&root, path)?);
                }
            }
            Ok::<_, Failure>(found)
        });
        drop(named);
        let files = runs.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(files.into_iter().flatten().chain(folders).collect())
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
