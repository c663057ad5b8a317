//! Pure: a file's text with a plugin's keys, and without them.

use std::collections::BTreeSet;

use refit_api::{Assignment, EditFormat};
use refit_edit::{EditError, Edited, Undo, key_name};
use serde::{Deserialize, Serialize};

/// The keys that a plugin holds in one file, and the way to give them back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Keys {
    format: EditFormat,
    pub(super) set: Vec<Assignment>,
    pub(super) undo: Undo,
}

/// A file after an edit.
#[derive(Clone, Debug)]
pub(super) struct Transformed {
    pub(super) text: Option<String>,
    pub(super) held: Option<Keys>,
    /// The keys that did not have their values before.
    pub(super) set: Vec<String>,
}

/// Gives back the keys that are `held`, and sets those that are `wanted`.
pub(super) fn transform(
    text: Option<&str>,
    held: Option<&Keys>,
    wanted: Option<(EditFormat, &[Assignment])>,
) -> Result<Transformed, EditError> {
    let text = match (held.map(|keys| &keys.undo), wanted) {
        (earlier, Some((format, set))) => {
            let Edited { text, undo, changed } = refit_edit::apply(format, text, set, earlier)?;
            let held = Some(Keys { format, set: set.into(), undo });
            return Ok(Transformed { text: Some(text), held, set: changed });
        }
        (Some(undo), None) => refit_edit::undo(text, undo)?,
        (None, None) => text.map(Into::into),
    };
    Ok(Transformed { text, held: None, set: Vec::new() })
}

pub(super) fn changed_keys(
    set: Vec<String>,
    before: Option<&Keys>,
    after: Option<&Keys>,
) -> Vec<(char, String)> {
    let names = |keys: Option<&Keys>| -> BTreeSet<_> {
        keys.iter().flat_map(|keys| &keys.set).map(key_name).collect()
    };
    let (old, new) = (names(before), names(after));
    let set = set.into_iter().map(|name| (if old.contains(&name) { '~' } else { '+' }, name));
    set.chain(old.difference(&new).map(|name| ('-', name.clone()))).collect()
}

impl Keys {
    pub(super) fn wanted(&self) -> (EditFormat, &[Assignment]) {
        (self.format, &self.set)
    }
}

/// The edits that a rehearsal has worked out. Parsing a large file takes longer than the rest of a
/// change, so the transaction reuses a result if its inputs are the same.
#[derive(Debug, Default)]
pub(crate) struct Rehearsed(Vec<(Option<String>, Option<Keys>, Transformed)>);

impl Rehearsed {
    /// As [`transform`].
    pub(super) fn transform(
        &mut self,
        text: Option<&str>,
        held: Option<&Keys>,
        wanted: Option<(EditFormat, &[Assignment])>,
    ) -> Result<Transformed, EditError> {
        let same = self.0.iter().find(|(from, before, result)| {
            (from.as_deref(), before.as_ref(), result.held.as_ref().map(Keys::wanted))
                == (text, held, wanted)
        });
        if let Some((.., result)) = same {
            return Ok(result.clone());
        }
        let result = transform(text, held, wanted)?;
        self.0.push((text.map(Into::into), held.cloned(), result.clone()));
        Ok(result)
    }
}
