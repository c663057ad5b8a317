//! YAML, and how its blocks are written.

use serde_json::Value;

use super::{Syntax, flow, yaml_meaning, yaml_outline};
use crate::{
    EditError,
    meaning::{self, Segment},
    outline::{Node, Place, Shape},
    text::{self, Splice},
};

pub(super) struct Yaml;

impl Syntax for Yaml {
    fn meaning(&self, text: &str) -> Result<Value, EditError> {
        yaml_meaning::read(text)
    }

    fn outline(&self, text: &str) -> Result<Node, EditError> {
        yaml_outline::read(text)
    }

    fn inline(&self, value: &Value) -> String {
        flow::inline(self, value).unwrap_or_else(|| match value {
            Value::String(string) => spell(string),
            // YAML 1.1 takes an exponent only after a point.
            Value::Number(number) if !number.to_string().contains('.') => {
                number.to_string().replace('e', ".0e")
            }
            _ => meaning::as_verbatim(value).map_or_else(|| value.to_string(), str::to_owned),
        })
    }

    fn label(&self, key: &str) -> String {
        spell(key) + ": "
    }

    fn insert(
        &self,
        text: &str,
        root: &Node,
        path: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice> {
        let (at, column) = match root.get(path).and_then(|parent| parent.children.last()) {
            Some(last) => (text::next_line(text, last.node.span.end), column(text, last.start)),
            None => (text.len(), 0),
        };
        let member = Layout::of(text, value).member(segment, value, column);
        vec![Splice::insert(at, format!("{:column$}{member}\n", ""))]
    }

    fn replace(&self, text: &str, Place { child, .. }: Place<'_>, value: &Value) -> Vec<Splice> {
        let span = child.node.span.clone();
        let written =
            Layout::of(text, value).value(&child.segment, value, column(text, child.start));
        let line_end = text::line_end(text, span.start);
        // A comment on the key's line stays there, whether a block comes or goes below it.
        let (on_line, below) = written.split_at(written.find('\n').unwrap_or(written.len()));
        let (head, rest) = if text::next_token(text, span.start) > line_end && !span.is_empty() {
            (span.start..span.start, line_end..text::line_end(text, span.end))
        } else {
            let end = text::line_end(text, span.end);
            (span, end..end)
        };
        vec![
            Splice { range: head, text: on_line.into() },
            Splice { range: rest, text: below.into() },
        ]
    }

    fn remove(&self, text: &str, Place { parent, child }: Place<'_>) -> Vec<Splice> {
        let next = parent.children.iter().find(|other| other.start > child.start);
        vec![Splice::delete(match next {
            // It shares its line with a dash, where the next member moves up to.
            Some(next) if parent.shape == Shape::Block && !text::begins_line(text, child.start) => {
                child.start..next.start
            }
            _ => text::whole_lines(text, child.start..child.node.span.end),
        })]
    }
}

fn column(text: &str, at: usize) -> usize {
    text[text::line_start(text, at)..at].chars().count()
}

/// How far a file indents what is below a key.
struct Layout {
    table: usize,
    list: usize,
}

impl Layout {
    /// Finds the file's indentation. A plain `value` needs none, so the file is not searched for
    /// it.
    fn of(text: &str, value: &Value) -> Self {
        let text = if meaning::is_collection(value) { text } else { "" };
        let lines = text.lines().filter(|line| text::next_token(line, 0) < line.len());
        let first = |is_list: bool| {
            lines.clone().zip(lines.clone().skip(1)).find_map(|(key, below)| {
                let column = key.len() - key.trim_start_matches([' ', '-']).len();
                let indent = text::blanks(below).checked_sub(column)?;
                let is_entry = below.trim_start().starts_with("- ");
                (key.ends_with(':') && is_entry == is_list && (is_list || indent > 0))
                    .then_some(indent)
            })
        };
        let table = first(false).unwrap_or(2);
        Self { table, list: first(true).unwrap_or(table) }
    }

    /// A member whose key or dash is at `column`.
    fn member(&self, segment: &Segment, value: &Value, column: usize) -> String {
        let lead = segment.key().map_or("-".into(), |key| spell(key) + ":");
        lead + &self.value(segment, value, column)
    }

    /// What follows that member's colon or dash.
    fn value(&self, segment: &Segment, value: &Value, column: usize) -> String {
        let members = meaning::members(value);
        if members.is_empty() {
            return format!(" {}", Yaml.inline(value));
        }
        let column = match segment {
            Segment::Index(_) => column + "- ".len(),
            Segment::Key(_) if value.is_array() => column + self.list,
            Segment::Key(_) => column + self.table,
        };
        let line_break = format!("\n{:column$}", "");
        let members: Vec<_> = members.iter().map(|(s, v)| self.member(s, v, column)).collect();
        [if segment.key().is_some() { &line_break } else { " " }, &members.join(&line_break)]
            .concat()
    }
}

/// Plain only where every version of YAML reads a string: Kubernetes reads 1.1, in which `on` is
/// a boolean and `0755` and `1:30` are numbers.
fn spell(string: &str) -> String {
    let mut words = yaml_meaning::OLD_BOOLEANS.iter().chain(&["true", "false", "null"]);
    let is_plain = string.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && string.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !words.any(|word| word.eq_ignore_ascii_case(string));
    if is_plain { string.into() } else { text::quoted(string) }
}
