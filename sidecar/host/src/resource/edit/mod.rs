//! Keys in files that others own.

pub(super) mod keys;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::DefaultHasher,
    io::{self, ErrorKind},
    mem::take,
};

use refit_api::{Digest, Edit, Reason};
use refit_archive::path;
use refit_edit::{EditError, MAX_BYTES, key_name};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use self::keys::{Keys, Rehearsed, Transformed, changed_keys, transform};
use super::{
    Action, Claim, Draft, Footprint, Kind, Moves, Phase, Spares, Trigger, Workspace,
    kind::hash_file,
    spares::{link_spare, put_back},
};
use crate::{
    Failure,
    root::{Permissions, Root},
};

const NEW_FILE_MODE: u32 = 0o644;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Edits {
    /// By resolved path.
    edits: BTreeMap<String, Keys>,
    /// The folders in which a pattern chooses the file.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    searched_folders: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    path: String,
    before: Option<Box<Keys>>,
    after: Option<Box<Keys>>,
    /// The file as planned from, and as planned. `None` is no file.
    from: Option<Digest>,
    to: Option<Digest>,
    size: u64,
    /// The keys that change, each with its sign.
    changes: Vec<(char, String)>,
}

impl Kind for Edits {
    type Step = Step;

    fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
        for (path, keys) in &self.edits {
            keys.set.iter().for_each(|key| claim(path, Claim::Key(key.clone().into())));
        }
    }

    /// A file that cannot be edited fails a task that wants it. Any other change passes over it.
    fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
        let (mut held, mut steps) = (Self::default(), Vec::new());
        let wanted = self.wanted(draft, &mut held.searched_folders)?;
        for path in wanted.keys().chain(self.edits.keys()).collect::<BTreeSet<_>>() {
            let (edit, before) = (wanted.get(path).copied(), self.edits.get(path));
            let was_own = draft.own.files.holds(path);
            let bytes = match was_own {
                true => draft.own.hosts_version(path, MAX_BYTES + 1),
                false => draft.site.root.head(path, MAX_BYTES + 1),
            };
            // If the edit created the file first, the package manager would keep it in place of the
            // package's own.
            if draft.installs_packages && edit.is_some() && matches!(bytes, Ok(None)) {
                let advice = "if a package brings it, install that in a release of its own, and name it in dependsOn";
                return Err(Failure::new(
                    Reason::EditFailed,
                    format!("{path} does not exist; {advice}"),
                ));
            }
            let attempt = match decode(path, bytes) {
                Err(error) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
                Err(error) => return Err(error.into()),
                Ok(text) => rehearse(&mut draft.rehearsed, path, text.as_deref(), before, edit)
                    .map(|it| (text, it)),
            };
            let (text, Transformed { text: edited, held: after, set }) = match attempt
                .map_err(|it| Failure::new(Reason::EditFailed, it))
            {
                Ok(result) => result,
                Err(failure) if draft.trigger == Trigger::Task && edit.is_some() => {
                    return Err(failure);
                }
                Err(failure) => {
                    held.edits.extend(edit.and(before).map(|keys| (path.clone(), keys.clone())));
                    draft
                        .notes
                        .push(format!("~ {path}: it cannot be edited, so its keys are left"));
                    draft.obstacle.get_or_insert(failure);
                    continue;
                }
            };
            held.edits.extend(after.clone().map(|keys| (path.clone(), keys)));
            draft.edited.extend(edit.map(|_| path.clone()));
            if was_own || (edit.is_none() && draft.ships(path)) {
                draft.impact.is_risky = true;
                draft.handovers.insert(path.clone(), edited);
            } else if edited != text {
                (draft.impact.changes_files, draft.impact.is_risky) = (true, true);
                steps.push(Step {
                    path: path.clone(),
                    changes: changed_keys(set, before, after.as_ref()),
                    size: edited.as_ref().map_or(0, |text| text.len() as u64),
                    from: digest(&text),
                    to: digest(&edited),
                    before: before.cloned().map(Box::new),
                    after: after.map(Box::new),
                });
            }
        }
        Ok((held, steps))
    }

    fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
        self.edits
            .keys()
            .chain(&self.searched_folders)
            .for_each(|path| hash_file(root, path, hasher));
    }

    fn follow(&mut self, moves: &mut Moves) {
        self.edits =
            take(&mut self.edits).into_iter().map(|it| (moves.target(&it.0), it.1)).collect();
    }
}

impl Edits {
    /// By resolved path: an edit goes through a link, to the file itself.
    fn wanted<'a>(
        &self,
        draft: &mut Draft<'a>,
        searched: &mut BTreeSet<String>,
    ) -> Result<BTreeMap<String, &'a Edit>, Failure> {
        let mut wanted = BTreeMap::new();
        for edit in &draft.content.edits {
            let mut path = draft.resolve(&edit.path)?;
            if let (folder, pattern) = path::split(&path)
                && pattern.contains('*')
            {
                searched.insert(folder.into());
                let Some(name) = first_match(&draft.site.root, folder, pattern) else {
                    let failure =
                        Failure::new(Reason::EditFailed, format!("no file matches {}", edit.path));
                    if draft.trigger == Trigger::Task {
                        return Err(failure);
                    }
                    draft.obstacle.get_or_insert(failure);
                    continue;
                };
                path = draft.resolve(&format!("{folder}/{name}"))?;
            }
            // What the plugin holds was allowed when it took it, and must stay repairable.
            if !self.edits.contains_key(&path) && !draft.own.files.holds(&path) {
                draft.guardrails.check_path(&path)?;
            }
            for key in &edit.set {
                let shown = format!("{} in {path}", key_name(key));
                draft.others.check(&path, &Claim::Key(key.clone().into()), &shown)?;
            }
            if draft.ships(&path) || wanted.insert(path.clone(), edit).is_some() {
                let message =
                    format!("the release changes {path} twice on this host; merge the two");
                return Err(Failure::new(Reason::Conflict, message));
            }
        }
        Ok(wanted)
    }
}

/// By name, as container runtimes choose among the files of a folder. Hidden ones do not count.
fn first_match(root: &Root, folder: &str, pattern: &str) -> Option<String> {
    let is_file =
        |name: &String| root.leads_to(&format!("{folder}/{name}")) == Some(FileType::RegularFile);
    let names = root.list(folder).ok()?.into_iter().filter(|it| !it.starts_with('.'));
    names.filter(|name| path::matches(pattern, name)).filter(is_file).min()
}

/// Works out an edit. A file that its owner has deleted is not created again, since the plugin's
/// keys alone would be taken for the whole configuration.
fn rehearse(
    rehearsed: &mut Rehearsed,
    path: &str,
    text: Option<&str>,
    held: Option<&Keys>,
    edit: Option<&Edit>,
) -> Result<Transformed, String> {
    match edit.filter(|_| text.is_none()) {
        Some(_) if held.is_some_and(|keys| !keys.undo.made_the_file()) => {
            Err(format!("{path}: its owner has deleted it; bring it back, or drop the edit"))
        }
        Some(edit) if edit.must_exist => {
            Err(format!("{path} does not exist; correct the path, or drop mustExist"))
        }
        _ => rehearsed
            .transform(text, held, edit.map(|edit| (edit.format, &edit.set[..])))
            .map_err(|error| format!("{path}: {error}")),
    }
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let (root, spares) = (&at.site.root, &at.spares);
        match phase {
            Phase::Apply => self.apply(root, spares)?,
            Phase::Undo => self.undo(root, spares)?,
            Phase::Finish => root.remove_file(&spares.old)?,
            Phase::Stage | Phase::AfterHooks => return Ok(false),
        }
        Ok(true)
    }

    fn describe(&self) -> Vec<String> {
        self.changes.iter().map(|(sign, key)| format!("{sign} {}: {key}", self.path)).collect()
    }

    fn footprint(&self) -> Option<Footprint<'_>> {
        let (bytes, is_new) = (Some(self.size), self.from.is_none());
        Some(Footprint { path: &self.path, bytes, is_new, ..Footprint::default() })
    }
}

impl Step {
    /// Edits the file as it is now, so that nobody's change since the plan is lost.
    fn apply(&self, root: &Root, spares: &Spares) -> io::Result<()> {
        let (text, after) = (read(root, &self.path)?, self.after.as_deref());
        let edited = match after {
            Some(keys) if digest(&text) == self.from => Some(keys.undo.edited_text().into()),
            _ => {
                match transform(text.as_deref(), self.before.as_deref(), after.map(Keys::wanted)) {
                    Ok(Transformed { text, held, .. }) if held.as_ref() == after => text,
                    _ => {
                        let cause = io::Error::other("it changed while it was edited");
                        return Err(root.blame(&self.path, cause));
                    }
                }
            }
        };
        if root.stat(&self.path)?.is_some() {
            link_spare(root, &self.path, &spares.old)?;
        }
        self.replace(root, spares, edited.as_deref())
    }

    /// Restores the whole old file, which needs no space, if nobody else has changed it or it no
    /// longer parses. Otherwise restores only the keys.
    fn undo(&self, root: &Root, spares: &Spares) -> io::Result<()> {
        root.remove_file(&spares.new)?;
        let text = match read(root, &self.path) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return put_back(root, &spares.old, &self.path);
            }
            text => text?,
        };
        if digest(&text) == self.to && root.stat(&spares.old)?.is_some() {
            return put_back(root, &spares.old, &self.path);
        }
        if digest(&text) != self.from {
            let held = self.after.as_deref().or(self.before.as_deref());
            match transform(text.as_deref(), held, self.before.as_deref().map(Keys::wanted)) {
                Ok(undone) if undone.text == text => {}
                Ok(undone) => self.replace(root, spares, undone.text.as_deref())?,
                Err(_) => return put_back(root, &spares.old, &self.path),
            }
        }
        root.remove_file(&spares.old)
    }

    fn replace(&self, root: &Root, spares: &Spares, text: Option<&str>) -> io::Result<()> {
        let Some(text) = text else { return root.remove_file(&self.path) };
        let permissions =
            root.permissions(&self.path)?.unwrap_or(Permissions::of_mode(NEW_FILE_MODE));
        root.write(&spares.new, text.as_bytes(), &permissions)?;
        root.rename(&spares.new, &self.path)
    }
}

fn digest(text: &Option<String>) -> Option<Digest> {
    text.as_ref().map(|text| Digest::sha256(text.as_bytes()))
}

fn read(root: &Root, path: &str) -> io::Result<Option<String>> {
    decode(path, root.head(path, MAX_BYTES + 1))
}

/// `None` if there is no file, and `InvalidData` if what is there cannot be edited.
fn decode(path: &str, bytes: io::Result<Option<Vec<u8>>>) -> io::Result<Option<String>> {
    let unfit = |cause: &str| io::Error::new(ErrorKind::InvalidData, format!("{path}: {cause}"));
    match bytes? {
        Some(bytes) if bytes.len() > MAX_BYTES => Err(unfit(&EditError::TooLarge.to_string())),
        bytes => {
            bytes.map(String::from_utf8).transpose().map_err(|_| unfit("it is not UTF-8 text"))
        }
    }
}

#[cfg(test)]
impl super::kind::HasExample for Edits {
    fn example() -> super::kind::Example {
        use serde_json::json;
        let edit = |path, key| json!({"path": path, "format": "toml", "set": [{"key": [key], "value": 1}]});
        let whole = |path| json!([{"path": path, "body": {"text": "whole = 1\n"}}]);
        super::kind::Example {
            host: vec![
                ("/etc/a", "# theirs\na = 0 # zero\n"),
                ("/etc/b", "b = 0\n"),
                ("/etc/c", "c = 0\n"),
            ],
            revisions: [
                json!({"edits": [edit("/etc/a", "a"), edit("/opt/new/a", "a"), edit("/etc/b", "b")], "files": whole("/etc/c")}),
                json!({"edits": [edit("/etc/a", "b"), edit("/etc/c", "c")], "files": whole("/etc/b")}),
            ],
        }
    }
}
