//! Brings a document's text to a new meaning, in the smallest steps that do.

use std::ops::Range;

use serde_json::Value;

use crate::{
    EditError,
    document::Document,
    meaning::{self, Segment},
    outline::{Node, Place, Shape},
    syntax::{flow, toml},
    text::{self, Splice},
};

/// Each step reads the whole file again, so a value that needs more is replaced in one.
const MAX_STEPS: usize = 32;

/// Sets or removes the value at `path`. The result is read again, and has to mean exactly the old
/// document with that one change.
pub(crate) fn set(
    document: &mut Document,
    path: &[Segment],
    value: Option<&Value>,
) -> Result<(), EditError> {
    if document.get(path) == value {
        return Ok(());
    }
    document.check_unambiguous(path)?;
    let mut intended = document.meaning.clone();
    meaning::put(&mut intended, path, value);
    let entangled = EditError::Entangled { line: document.line(path), key: name(path) };
    match change(document, path, value, &intended) {
        Ok(()) if document.meaning == intended => Ok(()),
        Ok(()) | Err(EditError::Syntax { .. }) => Err(entangled),
        Err(error) => Err(error),
    }
}

/// Sets several values with one reading of the file, if each takes a single step and together they
/// mean exactly what was intended. Otherwise it changes nothing, and says so.
pub(crate) fn set_together(document: &mut Document, values: &[(Vec<Segment>, Value)]) -> bool {
    let due = || values.iter().filter(|(path, value)| document.get(path) != Some(value));
    let (mut members, mut splices) = (Vec::new(), Vec::new());
    for (path, value) in due() {
        match single_step(document, path, value) {
            // Two values cannot both make the parent that they lack.
            Some((member, more)) if !members.contains(&member) => {
                members.push(member);
                splices.extend(more);
            }
            _ => return false,
        }
    }
    if splices.is_empty() {
        return true;
    }
    let mut intended = document.meaning.clone();
    due().for_each(|(path, value)| meaning::put(&mut intended, path, Some(value)));
    splice_if_it_means(document, splices, &intended)
}

/// Gives those of the paths that take a single step what they have in `original`, with one reading
/// of the file. It changes nothing unless the result means exactly that.
pub(crate) fn restore_together(
    document: &mut Document,
    paths: &[Vec<Segment>],
    original: &Document,
) {
    let (mut intended, mut splices) = (document.meaning.clone(), Vec::new());
    for path in paths.iter().filter(|path| document.get(path) != original.get(path)) {
        if let Some(more) = single_step_back(document, path, original) {
            meaning::put(&mut intended, path, original.get(path));
            splices.extend(more);
        }
    }
    if !splices.is_empty() {
        splice_if_it_means(document, splices, &intended);
    }
}

/// The splices that restore a plain value's spelling, or remove a member, if nothing else must
/// change. That excludes a collection's last member, whose comma or parent may have to go too, and
/// any member under a header that the edit made.
fn single_step_back(
    document: &Document,
    path: &[Segment],
    original: &Document,
) -> Option<Vec<Splice>> {
    document.check_unambiguous(path).ok()?;
    let (place, above) = (document.place(path)?, path.split_last()?.1);
    let (new, last) = (&place.child.node, place.parent.children.last()?);
    let had_no_header = original.outline.get(above).is_some_and(|it| it.shape == Shape::Implied);
    match original.outline.get(path) {
        Some(old) if (new.shape, old.shape) == (Shape::Atom, Shape::Atom) => {
            let text = original.body[old.span.clone()].replace("\r\n", "\n");
            Some(vec![Splice { range: new.span.clone(), text }])
        }
        None if last.segment != place.child.segment && !had_no_header => {
            Some(removal(document, place))
        }
        _ => None,
    }
}

/// The splices that replace a plain value, or add to a collection that has members, with the path
/// of the member that they write.
fn single_step<'a>(
    document: &Document,
    path: &'a [Segment],
    value: &Value,
) -> Option<(&'a [Segment], Vec<Splice>)> {
    document.check_unambiguous(path).ok()?;
    let (nearest, missing) = path.split_at(document.outline.along(path).count());
    let node = document.outline.get(nearest)?;
    match missing {
        [] if node.shape == Shape::Atom => Some((path, replacement(document, path, value))),
        [_, ..] if !node.children.is_empty() => {
            Some((&path[..=nearest.len()], insertion(document, nearest, missing, value)))
        }
        _ => None,
    }
}

fn change(
    document: &mut Document,
    path: &[Segment],
    value: Option<&Value>,
    intended: &Value,
) -> Result<(), EditError> {
    let depth = document.outline.along(path).count();
    let (nearest, missing) = path.split_at(depth);
    let is_closed = document.outline.get(nearest).is_some_and(|node| node.shape == Shape::Atom);
    match (value, meaning::get(intended, nearest)) {
        (_, Some(whole)) if is_closed && !missing.is_empty() => replace(document, nearest, whole),
        (Some(value), _) if missing.is_empty() => update(document, path, value),
        (Some(value), _) => insert(document, path, value),
        (None, _) => remove(document, path),
    }
}

/// Changes only the members that differ, so that the comments among them stay.
fn update(document: &mut Document, path: &[Segment], new: &Value) -> Result<(), EditError> {
    let Some(old) = document.get(path).filter(|old| *old != new).cloned() else { return Ok(()) };
    document.check_unambiguous(path)?;
    let has_members = document.outline.get(path).is_some_and(|node| !node.children.is_empty());
    // A TOML list of sections can hold nothing but tables.
    let lists_tables =
        |list: &Value| list.as_array().map(|list| list.iter().all(meaning::is_table));
    let is_alike = meaning::is_collection(new) && lists_tables(&old) == lists_tables(new);
    if !has_members || !is_alike || differences(&old, new) > MAX_STEPS {
        return replace(document, path, new);
    }
    let below = |segment| [path, &[segment]].concat();
    for (segment, value) in meaning::members(new) {
        let write = if segment.of(&old).is_some() { update } else { insert };
        write(document, &below(segment), value)?;
    }
    let mut gone =
        meaning::members(&old).into_iter().rev().filter(|(segment, _)| segment.of(new).is_none());
    gone.try_for_each(|(segment, _)| remove(document, &below(segment)))
}

/// How many members, at any depth, would be added, changed or removed.
fn differences(old: &Value, new: &Value) -> usize {
    if !meaning::is_collection(old) || meaning::kind(old) != meaning::kind(new) {
        return usize::from(old != new);
    }
    let gone = meaning::members(old).into_iter().filter(|(segment, _)| segment.of(new).is_none());
    let written = meaning::members(new).into_iter();
    let steps =
        written.map(|(segment, new)| segment.of(old).map_or(1, |old| differences(old, new)));
    gone.count() + steps.sum::<usize>()
}

fn replace(document: &mut Document, path: &[Segment], value: &Value) -> Result<(), EditError> {
    if let Some(place) = document.place(path)
        && place.parent.shape != Shape::Flow
        && !place.child.node.is_in_one_piece()
    {
        *document = document.spliced(document.syntax.remove(&document.body, place))?;
        return insert(document, path, value);
    }
    *document = document.spliced(replacement(document, path, value))?;
    Ok(())
}

fn replacement(document: &Document, path: &[Segment], value: &Value) -> Vec<Splice> {
    let (text, syntax) = (&document.body, document.syntax);
    match document.place(path) {
        Some(place) if place.parent.shape == Shape::Flow => {
            flow::replace(syntax, text, place.parent, &place.child.node, value)
        }
        Some(place) => syntax.replace(text, place, value),
        None => flow::replace(syntax, text, &document.outline, &document.outline, value),
    }
}

fn insert(document: &mut Document, path: &[Segment], value: &Value) -> Result<(), EditError> {
    let (above, missing) = path.split_at(document.outline.along(path).count());
    let is_blank = |node: &Node| node.shape == Shape::Flow && flow::is_blank(&document.body, node);
    if !missing.is_empty() && document.outline.get(above).is_some_and(is_blank) {
        return replace(document, above, &meaning::nested(missing, value));
    }
    *document = document.spliced(insertion(document, above, missing, value))?;
    Ok(())
}

fn insertion(
    document: &Document,
    above: &[Segment],
    missing: &[Segment],
    value: &Value,
) -> Vec<Splice> {
    let (text, syntax) = (&document.body, document.syntax);
    let (Some(parent), [segment, rest @ ..]) = (document.outline.get(above), missing) else {
        return Vec::new();
    };
    match parent.shape {
        Shape::Flow => flow::insert(syntax, text, parent, segment, &meaning::nested(rest, value)),
        _ => syntax.insert(text, &document.outline, above, segment, &meaning::nested(rest, value)),
    }
}

fn remove(document: &mut Document, path: &[Segment]) -> Result<(), EditError> {
    let (Some(place), [above @ .., segment]) = (document.place(path), path) else { return Ok(()) };
    let is_last = place.parent.children.len() == 1 && !above.is_empty();
    // These exist only through their members, so an empty one has to be written otherwise.
    if is_last && matches!(place.parent.shape, Shape::Block | Shape::Implied | Shape::Dotted) {
        let empty = match segment {
            Segment::Key(_) => Value::Object(Default::default()),
            Segment::Index(_) => Value::Array(Vec::new()),
        };
        return replace(document, above, &empty);
    }
    *document = document.spliced(removal(document, place))?;
    Ok(())
}

fn removal(document: &Document, place: Place<'_>) -> Vec<Splice> {
    match place.parent.shape {
        Shape::Flow => flow::remove(&document.body, place),
        _ => document.syntax.remove(&document.body, place),
    }
}

/// Writes the value at `path` as `original` has it, wherever that leaves the meaning as it is.
pub(crate) fn respell(
    document: &mut Document,
    path: &[Segment],
    original: &Document,
    old_path: &[Segment],
) {
    let Some((new, old)) = document.outline.get(path).zip(original.outline.get(old_path)) else {
        return;
    };
    if new.is_in_one_piece() && old.is_in_one_piece() {
        // Writing a YAML block can move the comment at the end of a line, so with a block on either
        // side the rest of the line is restored too.
        let has_block = new.shape == Shape::Block || old.shape == Shape::Block;
        let extent = |body, span: &Range<usize>| {
            span.start..if has_block { text::line_end(body, span.end) } else { span.end }
        };
        let range = extent(&document.body, &new.span);
        let spelling = &original.body[extent(&original.body, &old.span)];
        let is_same = document.body[range.clone()] == *spelling;
        if is_same || tidy(document, Splice { range, text: spelling.replace("\r\n", "\n") }) {
            return;
        }
    }
    for child in &old.children {
        let below = |path| [path, std::slice::from_ref(&child.segment)].concat();
        respell(document, &below(path), original, &below(old_path));
    }
}

/// Puts `spelling` in place of the value at `path`, if that changes no meaning, and says so.
pub(crate) fn spell(document: &mut Document, path: &[Segment], spelling: &str) -> bool {
    let Some(span) = document.outline.get(path).map(|node| node.span.clone()) else { return false };
    let now = document.body[span.clone()].trim_start();
    let range = span.end - now.len()..span.end;
    now == spelling || tidy(document, Splice { range, text: spelling.into() })
}

/// Removes the header of a TOML table that had none in `original`, if it no longer needs one.
pub(crate) fn drop_made_header(document: &mut Document, path: &[Segment], original: &Document) {
    if let Some((new, old)) = document.outline.get(path).zip(original.outline.get(path))
        && (new.shape, old.shape) == (Shape::Section, Shape::Implied)
    {
        tidy(document, Splice::delete(toml::header_lines(&document.body, new)));
    }
}

/// Makes the splice only if it changes no meaning.
fn tidy(document: &mut Document, splice: Splice) -> bool {
    let meaning = document.meaning.clone();
    splice_if_it_means(document, vec![splice], &meaning)
}

fn splice_if_it_means(document: &mut Document, splices: Vec<Splice>, intended: &Value) -> bool {
    let spliced = document.spliced(splices).ok().filter(|new| new.meaning == *intended);
    spliced.map(|new| *document = new).is_some()
}

/// A path as messages name it.
pub(crate) fn name(path: &[Segment]) -> String {
    match path {
        [] => "the top level".into(),
        _ => toml::dotted(path.iter().filter_map(Segment::key)),
    }
}

#[cfg(test)]
mod tests {
    use refit_api::EditFormat::Toml;

    use super::*;

    #[test]
    fn plain_keys_go_back_in_one_step_and_the_last_is_left() {
        let parse = |text| Document::parse(Toml, Some(text)).unwrap();
        let mut document = parse("a = 2 # one\nb = 2\nc = 2\n");
        let paths = ["a", "b", "c"].map(|key| vec![Segment::Key(key.into())]);
        restore_together(&mut document, &paths, &parse("a = 0x1 # one\n"));
        assert_eq!(document.text(), "a = 0x1 # one\nc = 2\n");
    }
}
