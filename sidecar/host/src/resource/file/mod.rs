//! Files, links and folders that a plugin has as its own.

pub(super) mod held;
pub(super) mod original;
mod plan;
mod step;
mod survey;
mod wanted;

use std::{collections::BTreeSet, hash::DefaultHasher, io, mem::take};

use held::Files;
use refit_api::PluginName;
use step::Step;

use super::{Claim, Draft, Kind, Moves, kind::hash_file};
use crate::{Failure, root::Root, site::Site};

impl Kind for Files {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        self.files.keys().for_each(|path| claim(path, Claim::Whole));
        self.folders.iter().for_each(|path| claim(path, Claim::Shared));
    }

    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let situation = survey::survey(draft)?;
        let (held, steps) = situation.plan()?;
        let note = |path| {
            format!("~ {path}: its original is damaged in the state folder, and cannot return")
        };
        draft.notes.extend(situation.lost_originals.iter().map(note));
        for step in &steps {
            if let Step::Put { path, .. } | Step::Remove { path } = step {
                let is_derived = held.derived.contains(path) || self.derived.contains(path);
                draft.impact.changes_derived |= is_derived;
                draft.impact.changes_files |= !is_derived;
            }
        }
        let displaced =
            held.endangered.iter().filter(|it| !matches!(it.1, held::Endangered::Original(_)));
        let note = |it: &(String, _)| {
            format!("~ {}: another version is kept in the state folder's displaced/", it.0)
        };
        draft.notes.extend(displaced.map(note));
        Ok((held, steps))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.files.keys().for_each(|path| hash_file(root, path, hasher));
    }

    fn follow(&mut self, moves: &mut Moves) {
        moves.places(&mut self.files);
        moves.places(&mut self.replacements);
        for set in [&mut self.folders, &mut self.given_away, &mut self.derived, &mut self.secrets] {
            *set = take(set).into_iter().map(|path| moves.place(path)).collect();
        }
        // A folder that the host has moved by itself is the host's now.
        self.folders.retain(|path| !moves.is_moved(path));
    }

    fn back_up(&mut self, site: &Site, plugin: &PluginName, id: u32) -> io::Result<()> {
        original::back_up(self, site, plugin, id)
    }

    fn state_files(&self) -> Vec<String> {
        BTreeSet::from_iter(self.files.values().flatten().map(|it| it.pack_name()))
            .into_iter()
            .collect()
    }
}

#[cfg(test)]
impl super::kind::HasExample for Files {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let file = |path, text| json!({"path": path, "body": {"text": text}});
        let link = |path, target| json!({"path": path, "body": {"link": target}});
        let first = ["/etc/dropped", "/etc/link", "/opt/file-first", "/opt/folder-first/a"];
        let second = ["/etc/link", "/opt/file-first/a", "/opt/folder-first", "/opt/new/a"];
        let files = [
            [&first.map(|it| file(it, "1"))[..], &[link("/opt/gone/a", "1")]].concat(),
            [&second.map(|it| file(it, "2"))[..], &[link("/etc/later", "2")]].concat(),
        ];
        super::kind::Example {
            host: vec![
                ("/etc/dropped", "host's"),
                ("/etc/later", "host's"),
                ("/etc/link", "-> later"),
            ],
            revisions: files.map(|it| json!({"files": it})),
        }
    }
}
