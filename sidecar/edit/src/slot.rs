//! The key or list entry that an assignment owns: finding it, setting it and giving it back.

use std::{collections::BTreeMap, fmt};

use refit_api::Assignment;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    EditError,
    document::Document,
    meaning::{self, Step},
    rewrite,
    syntax::toml,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot {
    key: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    entry: BTreeMap<String, String>,
}

impl Slot {
    pub(crate) fn of(assignment: &Assignment) -> Self {
        Self { key: assignment.key.clone(), entry: assignment.entry.clone() }
    }

    pub(crate) fn holds(&self, document: &Document, value: &Value) -> bool {
        let wanted = document.syntax.admit(&self.key, value);
        let found = self.path(document).ok().and_then(|path| document.get(&path));
        wanted.is_ok_and(|wanted| found == Some(&wanted))
    }

    /// Where the value goes, and what it will mean there.
    fn aim(&self, document: &Document, value: &Value) -> Result<(Vec<Step>, Value), EditError> {
        let refusal = |cause| EditError::Value { key: self.to_string(), cause };
        let value = document.syntax.admit(&self.key, value).map_err(refusal)?;
        if !self.selects(&value) {
            return Err(refusal("the value lacks the fields of match"));
        }
        Ok((self.path(document)?, value))
    }

    /// Gives the slot what it has in `original`, and takes away the parents made for it that
    /// hold nothing else.
    fn restore(&self, document: &mut Document, original: &Document) -> Result<(), EditError> {
        let mut path = match self.path(document) {
            Ok(path) if document.get(&path).is_some() => path,
            // Someone has removed the key, or what it was in.
            Ok(_) | Err(EditError::WrongKind { .. }) => return Ok(()),
            Err(error) => return Err(error),
        };
        let mut old_path = self.path(original).unwrap_or_else(|_| path.clone());
        while original.get(&old_path).is_none()
            && let [above @ .., _] = path.as_slice()
            && original.get(above).is_none_or(Value::is_null)
            && document.get(above).is_some_and(|parent| meaning::members(parent).len() == 1)
        {
            path.pop();
            old_path.clone_from(&path);
        }
        if document.get(&path) != original.get(&old_path) {
            rewrite::set(document, &path, original.get(&old_path))?;
            rewrite::respell(document, &path, original, &old_path);
            rewrite::drop_made_header(document, &path[..path.len().saturating_sub(1)], original);
        }
        Ok(())
    }

    /// Where the slot is, or would be added.
    fn path(&self, document: &Document) -> Result<Vec<Step>, EditError> {
        let mut path: Vec<Step> = self.key.iter().cloned().map(Step::Key).collect();
        for depth in 0..path.len() {
            check_kind(document, &path[..depth], "a table")?;
        }
        if self.entry.is_empty() {
            return Ok(path);
        }
        check_kind(document, &path, "a list")?;
        let list = document.get(&path).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let mut matches = (0..list.len()).filter(|&index| self.selects(&list[index]));
        let (first, second) = (matches.next(), matches.next());
        path.push(Step::Index(second.or(first).unwrap_or(list.len())));
        match second {
            None => Ok(path),
            Some(_) => Err(EditError::Ambiguous {
                line: document.line(&path),
                cause: "a second entry has the fields of match",
                remedy: "remove one of them, or match on more fields",
            }),
        }
    }

    fn selects(&self, entry: &Value) -> bool {
        self.entry.iter().all(|(field, wanted)| entry[field] == *wanted.as_str())
    }
}

/// Each change reads the whole file again, so as many as can be are made together. Halving the rest
/// ends at single assignments, which may take several steps and get their own errors.
pub(crate) fn assign(document: &mut Document, set: &[Assignment]) -> Result<(), EditError> {
    let aims = set.iter().map(|it| Slot::of(it).aim(document, &it.value));
    match (aims.collect::<Result<Vec<_>, _>>(), set.len()) {
        (aims, ..=1) => {
            aims?.iter().try_for_each(|(path, value)| rewrite::set(document, path, Some(value)))
        }
        (Ok(aims), _) if rewrite::set_together(document, &aims) => Ok(()),
        (_, all) => set.chunks(all.div_ceil(2)).try_for_each(|half| assign(document, half)),
    }
}

/// Plain keys go back together, for the same reason. Then each slot sees to what is left of it.
pub(crate) fn restore(
    document: &mut Document,
    slots: &[&Slot],
    original: &Document,
) -> Result<(), EditError> {
    let keys = slots.iter().filter(|slot| slot.entry.is_empty());
    let paths: Vec<_> = keys.filter_map(|slot| slot.path(document).ok()).collect();
    rewrite::restore_together(document, &paths, original);
    slots.iter().try_for_each(|slot| slot.restore(document, original))
}

/// A missing or null value passes, since it can become what is needed.
fn check_kind(document: &Document, path: &[Step], needed: &'static str) -> Result<(), EditError> {
    match document.get(path).filter(|value| !value.is_null()).map(meaning::kind) {
        Some(found) if found != needed => {
            Err(EditError::WrongKind { line: document.line(path), key: name(path), found, needed })
        }
        _ => Ok(()),
    }
}

/// A path as messages name it.
pub(crate) fn name(path: &[Step]) -> String {
    match path {
        [] => "the top level".into(),
        _ => toml::dotted(path.iter().filter_map(Step::key)),
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::dotted(self.key.iter().map(String::as_str)))?;
        self.entry.iter().try_for_each(|(field, wanted)| {
            write!(f, "[{}={}]", field.escape_debug(), wanted.escape_debug())
        })
    }
}
