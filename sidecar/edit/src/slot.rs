//! The key or list entry that an assignment owns: finding it, setting it and giving it back.

use std::{collections::BTreeMap, fmt};

use refit_api::{Assignment, flag_name, has_fields};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    EditError,
    document::Document,
    flags,
    meaning::{self, Segment},
    outline::{Node, Shape},
    rewrite::{self, name},
    syntax::toml,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot {
    key: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    entry: BTreeMap<String, String>,
    /// The entry of a list of plain values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    item: Option<Value>,
    /// The names of some flags in a row of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    flags: Vec<String>,
}

impl Slot {
    pub(crate) fn of(assignment: &Assignment) -> Self {
        let Assignment { key, entry, add, flags, .. } = assignment;
        let flags = flags.iter().map(|flag| flag_name(flag)).collect();
        Self {
            key: key.clone(),
            entry: entry.clone().unwrap_or_default(),
            item: add.clone(),
            flags,
        }
    }

    fn is_in_list(&self) -> bool {
        !self.entry.is_empty() || self.item.is_some()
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
        if !self.flags.is_empty() {
            let (old, now) = (row(original, &path), row(document, &path));
            let undone = flags::merged(now, &self.flags, flags::named(old, &self.flags));
            // Otherwise the whole of the old value returns, with its spelling.
            if undone != old {
                return rewrite::set(document, &path, Some(&undone.into()));
            }
        }
        // If the added line is the only one left of its name, the name goes too, since these
        // formats have no empty list.
        if document.syntax.has_only_lists()
            && original.get(&old_path).is_none()
            && let [list @ .., Segment::Index(_)] = &path[..]
            && original.get(list).is_some()
            && document.get(list).is_some_and(|it| meaning::members(it).len() == 1)
        {
            return rewrite::set(document, list, None);
        }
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
    fn path(&self, document: &Document) -> Result<Vec<Segment>, EditError> {
        let mut path: Vec<Segment> = self.key.iter().cloned().map(Segment::Key).collect();
        for depth in 0..path.len() {
            check_kind(document, &path[..depth], "a table")?;
        }
        if !self.is_in_list() {
            return Ok(path);
        }
        check_kind(document, &path, "a list")?;
        let list = document.get(&path).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let item =
            self.item.as_ref().map(|it| document.syntax.admit(&self.key, it).unwrap_or(it.clone()));
        let selects = |entry: &Value| {
            item.iter().all(|it| meaning::typed_like(it, entry) == *entry)
                && has_fields(entry, &self.entry)
        };
        let mut matches = (0..list.len()).filter(|&index| selects(&list[index]));
        // Duplicates of a plain value are not ambiguous, since either one will do.
        let (first, second) = (matches.next(), matches.next().filter(|_| self.item.is_none()));
        let (found, needed) = match self.item {
            Some(_) => ("a list of tables", "a list of plain values"),
            None => ("a list of plain values", "a list of tables"),
        };
        if !list.is_empty() && list.iter().all(|it| meaning::is_table(it) == self.item.is_some()) {
            let (line, key) = (document.line(&path), name(&path));
            return Err(EditError::WrongKind { line, key, found, needed });
        }
        path.push(Segment::Index(second.or(first).unwrap_or(list.len())));
        match second {
            None => Ok(path),
            Some(_) => Err(EditError::Ambiguous {
                line: document.line(&path),
                cause: "a second entry has the fields of match",
                remedy: "remove one of them, or match on more fields",
            }),
        }
    }
}

pub(crate) fn holds(document: &Document, assignment: &Assignment) -> bool {
    resolve(document, assignment).is_ok_and(|(path, value)| document.get(&path) == Some(&value))
}

fn row<'a>(document: &'a Document, path: &[Segment]) -> &'a str {
    document.get(path).and_then(Value::as_str).unwrap_or_default()
}

/// Refuses a key that the file has with other capitals. Some programs take the two for one name and
/// some do not, so the edit's effect would be unknown.
fn check_case(document: &Document, key: &[String]) -> Result<(), EditError> {
    let mut path = Vec::new();
    for name in key {
        let names =
            document.get(&path).and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
        if let Some(other) =
            names.into_iter().find(|it| *it != name && it.eq_ignore_ascii_case(name))
        {
            path.push(Segment::Key(other.clone()));
            let (cause, remedy) =
                ("the file has the key with other capitals", "spell it as the file does");
            return Err(EditError::Ambiguous { line: document.line(&path), cause, remedy });
        }
        path.push(Segment::Key(name.clone()));
    }
    Ok(())
}

/// Where the value goes, and what it will mean there.
fn resolve(
    document: &Document,
    assignment: &Assignment,
) -> Result<(Vec<Segment>, Value), EditError> {
    let slot = Slot::of(assignment);
    let refusal = |cause| EditError::Value { key: slot.to_string(), cause };
    let typed = match &assignment.literal {
        None if !slot.flags.is_empty() => {
            let path = slot.path(document)?;
            let spelling = document.outline.get(&path).map(|it| &document.body[it.span.clone()]);
            if spelling.is_some_and(|it| it.contains(['$', '`'])) {
                let (cause, remedy) =
                    ("a shell would expand the value", "set all of it, with literal");
                return Err(EditError::Ambiguous { line: document.line(&path), cause, remedy });
            }
            let wanted = assignment.flags.iter().map(String::as_str).collect();
            flags::merged(row(document, &path), &slot.flags, wanted).into()
        }
        Some(literal) => {
            let cause = "the literal is not one value in the file's syntax";
            document.meaning_of(literal).ok_or_else(|| refusal(cause))?
        }
        None => assignment.value.clone().or(assignment.add.clone()).unwrap_or_default(),
    };
    let mut value = document.syntax.admit(&slot.key, &typed).map_err(refusal)?;
    if document.syntax.has_only_lists() {
        check_case(document, &slot.key)?;
        check_kind(
            document,
            &Vec::from_iter(slot.key.iter().cloned().map(Segment::Key)),
            "a list",
        )?;
        if !slot.is_in_list() && !value.is_array() {
            value = vec![value].into();
        }
    }
    if !has_fields(&value, &slot.entry) {
        return Err(refusal("the value lacks the fields of match"));
    }
    let path = slot.path(document)?;
    let first_entry = || document.get(&path[..slot.key.len()])?.get(0);
    if let Some(model) = document.get(&path).or_else(first_entry)
        && assignment.literal.is_none()
    {
        value = meaning::typed_like(&value, model);
    }
    Ok((path, value))
}

/// Gives each literal its own spelling, once its key has its meaning.
pub(crate) fn spell_literals(document: &mut Document, set: &[Assignment]) -> Result<(), EditError> {
    for assignment in set {
        let Some(literal) = &assignment.literal else { continue };
        let path = Slot::of(assignment).path(document)?;
        document.check_unambiguous(&path)?;
        // A table or list that the file spreads over lines keeps that layout.
        let is_inline = |it: &Node| matches!(it.shape, Shape::Atom | Shape::Flow);
        if document.outline.get(&path).is_some_and(is_inline)
            && !rewrite::spell(document, &path, literal.trim())
        {
            return Err(EditError::Entangled { line: document.line(&path), key: name(&path) });
        }
    }
    Ok(())
}

/// Each change reads the whole file again, so as many as can be are made together. Halving the rest
/// ends at single assignments, which may take several steps and get their own errors.
pub(crate) fn assign(document: &mut Document, set: &[Assignment]) -> Result<(), EditError> {
    let resolved = set.iter().map(|it| resolve(document, it));
    match (resolved.collect::<Result<Vec<_>, _>>(), set.len()) {
        (resolved, ..=1) => {
            resolved?.iter().try_for_each(|(path, value)| rewrite::set(document, path, Some(value)))
        }
        (Ok(resolved), _) if rewrite::set_together(document, &resolved) => Ok(()),
        (_, all) => set.chunks(all.div_ceil(2)).try_for_each(|half| assign(document, half)),
    }
}

/// Restores plain keys together, since each change reads the whole file again. Then each slot
/// restores whatever is left of it.
pub(crate) fn restore(
    document: &mut Document,
    slots: &[&Slot],
    original: &Document,
) -> Result<(), EditError> {
    let keys = slots.iter().filter(|slot| !slot.is_in_list() && slot.flags.is_empty());
    let paths: Vec<_> = keys.filter_map(|slot| slot.path(document).ok()).collect();
    rewrite::restore_together(document, &paths, original);
    slots.iter().try_for_each(|slot| slot.restore(document, original))
}

/// A missing or null value passes, since it can become what is needed.
fn check_kind(
    document: &Document,
    path: &[Segment],
    needed: &'static str,
) -> Result<(), EditError> {
    match document.get(path).filter(|value| !value.is_null()).map(meaning::kind) {
        Some(found) if found != needed => {
            Err(EditError::WrongKind { line: document.line(path), key: name(path), found, needed })
        }
        _ => Ok(()),
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::dotted(self.key.iter().map(String::as_str)))?;
        if let Some(item) = &self.item {
            write!(f, "[{}]", item.to_string().trim_matches('"'))?;
        }
        self.flags.iter().try_for_each(|name| write!(f, "[{}]", name.escape_debug()))?;
        self.entry.iter().try_for_each(|(field, wanted)| {
            write!(f, "[{}={}]", field.escape_debug(), wanted.escape_debug())
        })
    }
}
