//! TOML, whose tables are spread over headers, dotted keys and braces.

use std::ops::Range;

use serde_json::{Value, json};
use toml_edit::{Document, Item, Table};

use super::{Syntax, flow, invalid};
use crate::{
    EditError,
    meaning::{self, Segment},
    outline::{Child, Node, Place, Shape},
    text::{self, Splice},
};

pub(super) struct Toml;

impl Syntax for Toml {
    fn meaning(&self, text: &str) -> Result<Value, EditError> {
        Ok(item_meaning(parse(text)?.as_item()))
    }

    fn outline(&self, text: &str) -> Result<Node, EditError> {
        Ok(Node { shape: Shape::Section, span: 0..0, ..table_outline(parse(text)?.as_table()) })
    }

    fn admit(&self, _: &[String], value: &Value) -> Result<Value, &'static str> {
        objection(value).map_or_else(|| Ok(value.clone()), Err)
    }

    fn inline(&self, value: &Value) -> String {
        flow::inline(self, value).unwrap_or_else(|| match value {
            Value::String(string) => text::quoted(string),
            _ => meaning::as_verbatim(value).map_or_else(|| value.to_string(), str::to_owned),
        })
    }

    fn label(&self, key: &str) -> String {
        dotted([key]) + " = "
    }

    fn insert(
        &self,
        text: &str,
        root: &Node,
        path: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice> {
        let tables: Vec<&Node> =
            [root].into_iter().chain(root.along(path).map(|child| &child.node)).collect();
        let table = tables[tables.len() - 1];
        let keys: Vec<&str> = path.iter().chain([segment]).filter_map(Segment::key).collect();
        if table.shape == Shape::Implied || table.shape == Shape::Section && is_sections(value) {
            let (keys, value) = match segment {
                Segment::Index(_) => (&keys[..], json!([value])),
                Segment::Key(_) if is_sections(value) => (&keys[..], value.clone()),
                Segment::Key(key) => (&keys[..keys.len() - 1], json!({ key: value })),
            };
            let at = if path.is_empty() { text.len() } else { after_comments(text, table.end()) };
            let sections = sections(keys, &value, header_indentation(text, table));
            return vec![Splice::insert(at, &sections[usize::from(at == 0)..])];
        }
        let dots = tables.iter().rev().take_while(|table| table.shape == Shape::Dotted).count();
        let key = dotted(keys[keys.len() - 1 - dots..].iter().copied());
        let (at, indentation) = match last_value(table) {
            Some(last) => {
                (text::next_line(text, last.end), text::indentation(text, last.start).into())
            }
            None if path.is_empty() => (top(text), String::new()),
            None => (
                text::next_line(text, table.span.end),
                deeper(text::indentation(text, table.span.start)),
            ),
        };
        vec![Splice::insert(at, format!("{indentation}{key} = {}\n", self.inline(value)))]
    }

    fn remove(&self, text: &str, place: Place<'_>) -> Vec<Splice> {
        lines(text, &place.child.node).into_iter().map(Splice::delete).collect()
    }
}

/// Keys with dots between them, quoted where they need it.
pub(crate) fn dotted<'a>(keys: impl IntoIterator<Item = &'a str>) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let spell = |key: &str| {
        if !key.is_empty() && key.chars().all(is_bare) { key.into() } else { text::quoted(key) }
    };
    keys.into_iter().map(spell).collect::<Vec<_>>().join(".")
}

fn objection(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => Some("TOML has no null"),
        _ if value.is_u64() && !value.is_i64() => Some("TOML has no integer this large"),
        _ => meaning::members(value).into_iter().find_map(|(_, member)| objection(member)),
    }
}

fn is_sections(value: &Value) -> bool {
    let lists_tables = |list: &Vec<Value>| !list.is_empty() && list.iter().all(meaning::is_table);
    meaning::is_table(value) || value.as_array().is_some_and(lists_tables)
}

/// A table or a list of tables, each header after an empty line.
fn sections(keys: &[&str], value: &Value, indentation: &str) -> String {
    let name = dotted(keys.iter().copied());
    let section = |table: &Value| {
        let members = meaning::members(table);
        let (below, own): (Vec<_>, Vec<_>) = members.iter().partition(|(_, v)| is_sections(v));
        let mut written = match value {
            Value::Array(_) => format!("\n{indentation}[[{name}]]\n"),
            _ if own.is_empty() && !below.is_empty() => String::new(),
            _ => format!("\n{indentation}[{name}]\n"),
        };
        for (segment, value) in own {
            let label = flow::label(&Toml, segment);
            written += &format!("{}{label}{}\n", deeper(indentation), Toml.inline(value));
        }
        for (segment, value) in below {
            written += &sections(&[keys, segment.key().as_slice()].concat(), value, indentation);
        }
        written
    };
    value.as_array().map_or_else(|| section(value), |list| list.iter().map(section).collect())
}

/// A file that indents its headers indents their keys further.
fn deeper(indentation: &str) -> String {
    [indentation, if indentation.is_empty() { "" } else { "  " }].concat()
}

fn header_indentation<'a>(text: &'a str, table: &Node) -> &'a str {
    let mut nearest = table.children.iter().rev().map(|child| &child.node).chain([table]);
    let section = nearest.find(|node| node.shape == Shape::Section);
    section.map_or("", |section| text::indentation(text, section.span.start))
}

/// The start of the line after `end`, and after the comments that belong to it rather than to a
/// header below. They are often keys, commented out, that have to stay in their section.
fn after_comments(text: &str, end: usize) -> usize {
    let next = text::next_line(text, end);
    let lines = text[next..].split_inclusive('\n');
    let comments = lines.take_while(|line| line.trim_start().starts_with('#'));
    let after = next + comments.map(str::len).sum::<usize>();
    if text[after..text::line_end(text, after)].trim().is_empty() { after } else { next }
}

/// Where the first key of the top level goes: below the comments that open the file.
fn top(text: &str) -> usize {
    let opening = text.split_inclusive('\n').take_while(|line| line.starts_with('#'));
    opening.map(str::len).sum()
}

/// The last value that is written under the table's own header.
fn last_value(table: &Node) -> Option<Range<usize>> {
    let values = table.children.iter().filter_map(|child| match child.node.shape {
        Shape::Dotted => last_value(&child.node),
        _ => child.node.is_in_one_piece().then(|| child.node.span.clone()),
    });
    values.max_by_key(|span| span.end)
}

/// The lines that make up a value.
fn lines(text: &str, node: &Node) -> Vec<Range<usize>> {
    if node.is_in_one_piece() {
        return vec![text::whole_lines(text, node.span.clone())];
    }
    let below = node.children.iter().flat_map(|child| lines(text, &child.node));
    below.chain((node.shape == Shape::Section).then(|| header_lines(text, node))).collect()
}

/// A section's header, with the empty line before it.
pub(crate) fn header_lines(text: &str, section: &Node) -> Range<usize> {
    let header = text::whole_lines(text, section.span.clone());
    let above = text[..header.start].split_inclusive('\n').next_back();
    header.start - above.filter(|line| line.trim().is_empty()).map_or(0, str::len)..header.end
}

fn parse(text: &str) -> Result<Document<&str>, EditError> {
    Document::parse(text).map_err(|error| {
        let line = text::line_number(text, error.span().unwrap_or_default().start);
        invalid("TOML", line, error.message())
    })
}

fn item_meaning(item: &Item) -> Value {
    let table = |table: &Table| table.iter().map(|(key, item)| (key, item_meaning(item))).collect();
    match item {
        Item::None => Value::Null,
        Item::Value(value) => value_meaning(value),
        Item::Table(one) => table(one),
        Item::ArrayOfTables(list) => list.iter().map(table).collect::<Vec<Value>>().into(),
    }
}

fn value_meaning(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::{Array, Boolean, Datetime, Float, InlineTable, Integer, String};
    match value {
        String(string) => json!(string.value()),
        Integer(integer) => json!(integer.value()),
        Boolean(boolean) => json!(boolean.value()),
        Float(float) if float.value().is_finite() => json!(float.value()),
        Float(float) => meaning::verbatim(&float.value().to_string().to_lowercase()),
        Datetime(date) => meaning::verbatim(&date.value().to_string()),
        Array(list) => list.iter().map(value_meaning).collect(),
        InlineTable(table) => {
            table.iter().map(|(key, value)| (key, value_meaning(value))).collect()
        }
    }
}

fn child(segment: Segment, key: Option<&toml_edit::Key>, node: Node) -> Child {
    let start = key.and_then(toml_edit::Key::span).map_or(node.span.start, |span| span.start);
    Child { segment, start, node }
}

fn table_outline(table: &Table) -> Node {
    let shape = match (table.is_dotted(), table.is_implicit()) {
        (true, _) => Shape::Dotted,
        (_, true) => Shape::Implied,
        _ => Shape::Section,
    };
    let children = table.iter().filter_map(|(key, item)| {
        let node = match item {
            Item::None => return None,
            Item::Value(value) => value_outline(value),
            Item::Table(table) => table_outline(table),
            Item::ArrayOfTables(list) => Node {
                shape: Shape::Implied,
                span: 0..0,
                children: entries(list.iter().map(table_outline)),
            },
        };
        Some(child(Segment::Key(key.into()), table.key(key), node))
    });
    Node { shape, span: table.span().unwrap_or_default(), children: children.collect() }
}

fn value_outline(value: &toml_edit::Value) -> Node {
    let span = value.span().unwrap_or_default();
    let is_dotted =
        |value: &toml_edit::Value| value.as_inline_table().is_some_and(|t| t.is_dotted());
    let children = match value {
        toml_edit::Value::Array(list) => entries(list.iter().map(value_outline)),
        toml_edit::Value::InlineTable(table) if !table.iter().any(|(_, v)| is_dotted(v)) => table
            .iter()
            .map(|(key, value)| {
                child(Segment::Key(key.into()), table.key(key), value_outline(value))
            })
            .collect(),
        _ => return Node::atom(span),
    };
    Node { shape: Shape::Flow, span, children }
}

fn entries(nodes: impl Iterator<Item = Node>) -> Vec<Child> {
    nodes.enumerate().map(|(index, node)| child(Segment::Index(index), None, node)).collect()
}
