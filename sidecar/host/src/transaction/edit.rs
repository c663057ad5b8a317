//! Keys in files that others own: their part of a plan, and the step that sets them.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind, Read},
};

use refit_api::{Assignment, Digest, Edit, EditFormat, PluginName, Reason};
use refit_edit::{EditError, MAX_BYTES, Undo, key_name};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::{
    plan::taken,
    step::{Spares, hold, put_back},
};
use crate::{
    Failure,
    root::{Owner, Root, file_type},
    state::Record,
};

const NEW_FILE_MODE: u32 = 0o644;

/// The keys that a plugin holds in one file, and the way to give them back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keys {
    format: EditFormat,
    set: Vec<Assignment>,
    undo: Undo,
}

/// By resolved path.
pub(crate) type HeldKeys = BTreeMap<String, Keys>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EditStep {
    pub(super) path: String,
    before: Option<Keys>,
    after: Option<Keys>,
    /// The file as planned from, and as planned. `None` is no file.
    from: Option<Digest>,
    to: Option<Digest>,
    pub(super) size: u64,
    /// The keys that change, each with its sign.
    pub(super) changes: Vec<(char, String)>,
}

#[derive(Default)]
pub(super) struct EditPlan {
    pub(super) steps: Vec<EditStep>,
    pub(super) holds: HeldKeys,
    /// The files that are passed over because they cannot be parsed, each with the cause.
    pub(super) broken: Vec<(String, Failure)>,
}

/// `wanted` has resolved paths, each once. Unless it `is_strict` and wanted, a broken file is left.
pub(super) fn plan(
    root: &Root,
    wanted: &BTreeMap<String, Edit>,
    held: &HeldKeys,
    others: &BTreeMap<PluginName, Record>,
    is_strict: bool,
) -> Result<EditPlan, Failure> {
    let EditPlan { mut steps, mut holds, mut broken } = EditPlan::default();
    for path in wanted.keys().chain(held.keys()).collect::<BTreeSet<_>>() {
        let (edit, before) = (wanted.get(path), held.get(path));
        edit.map_or(Ok(()), |edit| check_unowned(edit, others))?;
        let set = edit.map(|edit| (edit.format, &edit.set[..]));
        let attempt = match read(root, path) {
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
            Err(error) => return Err(error.into()),
            Ok(text) => (transform(text.as_deref(), before, set).map(|it| (text, it)))
                .map_err(|error| format!("{path}: {error}")),
        };
        let (text, (edited, after)) =
            match attempt.map_err(|it| Failure::new(Reason::EditFailed, it)) {
                Ok(edited) => edited,
                Err(failure) if is_strict && edit.is_some() => return Err(failure),
                Err(failure) => {
                    holds.extend(edit.and(before).map(|keys| (path.clone(), keys.clone())));
                    broken.push((path.clone(), failure));
                    continue;
                }
            };
        holds.extend(after.clone().map(|keys| (path.clone(), keys)));
        if edited != text {
            steps.push(EditStep {
                path: path.clone(),
                changes: changed_keys(text.as_deref(), before, after.as_ref()),
                size: edited.as_ref().map_or(0, |text| text.len() as u64),
                from: digest(&text),
                to: digest(&edited),
                before: before.cloned(),
                after,
            });
        }
    }
    Ok(EditPlan { steps, holds, broken })
}

fn check_unowned(edit: &Edit, others: &BTreeMap<PluginName, Record>) -> Result<(), Failure> {
    for (owner, record) in others {
        let theirs = record.edits.get(&edit.path).map_or(&[][..], |keys| &keys.set);
        if let Some(key) = edit.set.iter().find(|key| theirs.iter().any(|it| key.overlaps(it))) {
            return Err(taken(&format!("{} in {}", key_name(key), edit.path), owner));
        }
    }
    Ok(())
}

/// Gives back the keys that are `held`, and sets those that are `wanted`.
fn transform(
    text: Option<&str>,
    held: Option<&Keys>,
    wanted: Option<(EditFormat, &[Assignment])>,
) -> Result<(Option<String>, Option<Keys>), EditError> {
    match (held.map(|keys| &keys.undo), wanted) {
        (earlier, Some((format, set))) => {
            let edited = refit_edit::apply(format, text, set, earlier)?;
            Ok((Some(edited.text), Some(Keys { format, set: set.into(), undo: edited.undo })))
        }
        (Some(undo), None) => Ok((refit_edit::undo(text, undo)?, None)),
        (None, None) => Ok((text.map(Into::into), None)),
    }
}

fn changed_keys(
    text: Option<&str>,
    before: Option<&Keys>,
    after: Option<&Keys>,
) -> Vec<(char, String)> {
    let names = |keys: Option<&Keys>| -> BTreeSet<_> {
        keys.iter().flat_map(|keys| &keys.set).map(key_name).collect()
    };
    let (old, new) = (names(before), names(after));
    let unmet = after.and_then(|keys| refit_edit::unmet(keys.format, text, &keys.set).ok());
    let set = unmet.into_iter().flatten().map(key_name);
    let set = set.map(|name| (if old.contains(&name) { '~' } else { '+' }, name));
    set.chain(old.difference(&new).map(|name| ('-', name.clone()))).collect()
}

impl Keys {
    fn wanted(&self) -> (EditFormat, &[Assignment]) {
        (self.format, &self.set)
    }
}

impl EditStep {
    /// Edits the file as it is now, so that nobody's change since the plan is lost.
    pub(super) fn apply(&self, root: &Root, spares: &Spares) -> io::Result<()> {
        let wanted = self.after.as_ref().map(Keys::wanted);
        match transform(read(root, &self.path)?.as_deref(), self.before.as_ref(), wanted) {
            Ok((text, after)) if after == self.after => {
                if root.stat(&self.path)?.is_some() {
                    hold(root, &self.path, &spares.old)?;
                }
                self.replace(root, spares, text.as_deref())
            }
            _ => Err(root.blame(&self.path, io::Error::other("it changed while it was edited"))),
        }
    }

    /// A file that nobody else has touched returns whole, which needs no space. So does one that
    /// can no longer be parsed. In any other, only the keys do.
    pub(super) fn undo(&self, root: &Root, spares: &Spares) -> io::Result<()> {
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
            let held = self.after.as_ref().or(self.before.as_ref());
            match transform(text.as_deref(), held, self.before.as_ref().map(Keys::wanted)) {
                Ok((undone, _)) if undone == text => {}
                Ok((undone, _)) => self.replace(root, spares, undone.as_deref())?,
                Err(_) => return put_back(root, &spares.old, &self.path),
            }
        }
        root.remove_file(&spares.old)
    }

    /// The file keeps its mode and owner.
    fn replace(&self, root: &Root, spares: &Spares, text: Option<&str>) -> io::Result<()> {
        let Some(text) = text else { return root.remove_file(&self.path) };
        let stat = root.stat(&self.path)?;
        let mode = stat.map_or(NEW_FILE_MODE, |stat| stat.st_mode & 0o7777);
        root.write(&spares.new, text.as_bytes(), mode, stat.as_ref().map(Owner::of))?;
        root.rename(&spares.new, &self.path)
    }
}

fn digest(text: &Option<String>) -> Option<Digest> {
    text.as_ref().map(|text| Digest::sha256(text.as_bytes()))
}

/// `None` if there is no file, and `InvalidData` if what is there cannot be edited.
fn read(root: &Root, path: &str) -> io::Result<Option<String>> {
    let Some(stat) = root.stat(path)? else { return Ok(None) };
    let unfit = |cause: &str| root.blame(path, io::Error::new(ErrorKind::InvalidData, cause));
    if file_type(&stat) != FileType::RegularFile {
        return Err(unfit("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    root.open_file(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(unfit(&EditError::TooLarge.to_string()));
    }
    String::from_utf8(bytes).map(Some).map_err(|_| unfit("it is not UTF-8 text"))
}
