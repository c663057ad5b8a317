//! Collections between brackets, which JSON, YAML and TOML write alike.

use std::ops::Range;

use serde_json::Value;

use super::Syntax;
use crate::{
    meaning::{self, Segment},
    outline::{Child, Node, Place},
    text::{self, Splice},
};

/// A collection on one line, or `None` for a plain value.
pub(super) fn inline(syntax: &dyn Syntax, value: &Value) -> Option<String> {
    let members = meaning::members(value).into_iter();
    let members = members.map(|(segment, value)| label(syntax, &segment) + &syntax.inline(value));
    let members = members.collect::<Vec<_>>().join(", ");
    match value {
        Value::Array(_) => Some(format!("[{members}]")),
        _ => meaning::is_table(value).then(|| format!("{{{members}}}")),
    }
}

pub(super) fn label(syntax: &dyn Syntax, segment: &Segment) -> String {
    segment.key().map(|key| syntax.label(key)).unwrap_or_default()
}

/// Whether there is nothing between the brackets, not even a comment.
pub(crate) fn is_blank(text: &str, node: &Node) -> bool {
    node.children.is_empty() && !text[node.span.clone()].contains('#')
}

pub(crate) fn replace(
    syntax: &dyn Syntax,
    text: &str,
    parent: &Node,
    node: &Node,
    value: &Value,
) -> Vec<Splice> {
    let written = match parent.children.last() {
        Some(last) if !text::begins_line(text, last.start) => syntax.inline(value),
        _ => syntax.spread(text, text::indentation(text, node.span.start), value),
    };
    // YAML's `{key: }` has no text for its value, nor perhaps a space after the colon.
    let gap = if node.span.is_empty() { " " } else { "" };
    vec![Splice { range: node.span.clone(), text: format!("{gap}{written}") }]
}

pub(crate) fn insert(
    syntax: &dyn Syntax,
    text: &str,
    parent: &Node,
    segment: &Segment,
    value: &Value,
) -> Vec<Splice> {
    let label = label(syntax, segment);
    let Some(last) = parent.children.last() else {
        return vec![Splice::insert(inside(text, parent).start, label + &syntax.inline(value))];
    };
    let end = last.node.span.end;
    if !text::begins_line(text, last.start) {
        return vec![Splice::insert(end, format!(", {label}{}", syntax.inline(value)))];
    }
    let indentation = text::indentation(text, last.start);
    let line = format!("\n{indentation}{label}{}", syntax.spread(text, indentation, value));
    // The new line goes after a comment on the last one, unless the bracket closes there.
    let after = |at| text::line_end(text, at).min(parent.span.end - 1);
    match comma_after(text, last) {
        Some(comma) => vec![Splice::insert(after(comma), line + ",")],
        None => vec![Splice::insert(end, ","), Splice::insert(after(end), line)],
    }
}

pub(crate) fn remove(text: &str, Place { parent, child }: Place<'_>) -> Vec<Splice> {
    let inside = inside(text, parent);
    let around = [inside.start..child.start, child.node.span.end..inside.end];
    if parent.children.len() == 1 && !around.into_iter().any(|gap| text[gap].contains('#')) {
        return vec![Splice::delete(inside)];
    }
    let comma = comma_after(text, child);
    let end = comma.map_or(child.node.span.end, |comma| comma + 1);
    let ends_line = text::next_token(text, end) >= text::next_line(text, end);
    let member = if text::begins_line(text, child.start) && ends_line {
        text::whole_lines(text, child.start..end)
    } else if comma.is_some() && !ends_line {
        child.start..end + text::blanks(&text[end..])
    } else {
        let before = text[..child.start].trim_end_matches([' ', '\t']).len();
        if text::begins_line(text, child.start) { child.start..end } else { before..end }
    };
    let previous = parent.children.iter().rfind(|other| other.start < child.start);
    let spare = previous.filter(|_| comma.is_none()).and_then(|other| comma_after(text, other));
    spare.map(|comma| comma..comma + 1).into_iter().chain([member]).map(Splice::delete).collect()
}

/// What is between the brackets.
fn inside(text: &str, node: &Node) -> Range<usize> {
    text::next_token(text, node.span.start) + 1..node.span.end - 1
}

fn comma_after(text: &str, child: &Child) -> Option<usize> {
    Some(text::next_token(text, child.node.span.end)).filter(|&at| text[at..].starts_with(','))
}
