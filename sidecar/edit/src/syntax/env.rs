//! `NAME=value` lines, in the syntax that systemd's `EnvironmentFile` and `sh` have in common.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Syntax, invalid};
use crate::{
    EditError,
    meaning::Segment,
    outline::{Child, Node, Place, Shape},
    text::{self, Splice},
};

pub(super) struct Env;

/// What a backslash escapes between double quotes.
const SPECIAL: &str = "\"\\$`";

impl Syntax for Env {
    fn meaning(&self, text: &str) -> Result<Value, EditError> {
        Ok(variables(text)?.into_iter().map(|variable| (variable.name, variable.value)).collect())
    }

    /// Of a name that is assigned twice only the last counts, so only that one is edited. If any
    /// line that assigns it is shared, that line is given instead, so that the edit is refused.
    fn outline(&self, text: &str) -> Result<Node, EditError> {
        let all = variables(text)?;
        let mut last = BTreeMap::from_iter(all.iter().map(|it| (it.name, it)));
        for shared in all.iter().filter(|it| it.shares_its_line) {
            let words = shared.bare.split([' ', ';', '&', '|']);
            for name in words.filter_map(|it| Some(it.split_once('=')?.0)).chain([shared.name]) {
                last.get_mut(name).into_iter().for_each(|variable| *variable = shared);
            }
        }
        let children = last.into_iter().map(|(name, variable)| variable.as_child(name)).collect();
        Ok(Node { shape: Shape::Block, span: 0..0, children })
    }

    fn admit(&self, key: &[String], value: &Value) -> Result<Value, &'static str> {
        match value {
            _ if !matches!(key, [name] if is_name(name)) => {
                Err("an env file takes one name of letters, digits and underscores")
            }
            Value::String(string) if string.contains(|c: char| c.is_control() && c != '\t') => {
                Err("an env file takes no line breaks or control characters")
            }
            Value::String(_) => Ok(value.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string().into()),
            _ => Err("an env file takes a string, a number or a boolean"),
        }
    }

    fn inline(&self, value: &Value) -> String {
        let string = value.as_str().unwrap_or_default();
        if string.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=,+@%".contains(c)) {
            return string.into();
        }
        let escaped = string.chars().flat_map(|c| [SPECIAL.contains(c).then_some('\\'), Some(c)]);
        format!("\"{}\"", escaped.flatten().collect::<String>())
    }

    fn label(&self, key: &str) -> String {
        format!("{key}=")
    }

    fn insert(
        &self,
        text: &str,
        _: &Node,
        _: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice> {
        let label = super::flow::label(self, segment);
        vec![Splice::insert(text.len(), format!("{label}{}\n", self.inline(value)))]
    }

    fn remove(&self, text: &str, place: Place<'_>) -> Vec<Splice> {
        let all = variables(text).into_iter().flatten().map(|it| it.as_child(it.name));
        all.filter(|child| child.segment == place.child.segment)
            .map(|child| Splice::delete(text::whole_lines(text, child.start..child.node.span.end)))
            .collect()
    }
}

struct Variable<'a> {
    name: &'a str,
    value: String,
    start: usize,
    span: std::ops::Range<usize>,
    bare: String,
    shares_its_line: bool,
}

impl Variable<'_> {
    fn as_child(&self, name: &str) -> Child {
        let shape = if self.shares_its_line { Shape::SharedLine } else { Shape::Atom };
        let node = Node { shape, ..Node::atom(self.span.clone()) };
        Child { segment: Segment::Key(name.into()), start: self.start, node }
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Lines that assign nothing are passed over, as systemd does.
fn variables(text: &str) -> Result<Vec<Variable<'_>>, EditError> {
    let mut variables = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let mut end = text::line_end(text, start);
        if let Some((left, _)) = text[start..end].split_once('=')
            && let [name] | ["export", name] = left.split_whitespace().collect::<Vec<_>>()[..]
            && is_name(name)
        {
            let from = start + left.len() + 1;
            let Unquoted { value, length, bare } = unquote(&text[from..]).map_err(|cause| {
                invalid("NAME=value syntax", text::line_number(text, start), cause)
            })?;
            end = from + length;
            let shares_its_line = is_more_than_a_value(&bare, left.trim() != name);
            variables.push(Variable { name, value, start, span: from..end, bare, shares_its_line });
        }
        start = text::next_line(text, end);
    }
    Ok(variables)
}

/// To systemd the rest of a line is the value. To a shell the value ends at a blank, and more
/// variables or a command follow. Bare flags, as in `ARGS=-a -b`, can only be meant for systemd.
fn is_more_than_a_value(bare: &str, is_exported: bool) -> bool {
    let words = Vec::from_iter(bare.split_whitespace());
    let assigns = |word: &&str| word.split_once('=').is_some_and(|(name, _)| is_name(name));
    let are_flags = || !is_exported && words[0].starts_with('-') && !words.iter().any(assigns);
    bare.contains([';', '&', '|', '<', '>']) || words.len() > 1 && !are_flags()
}

struct Unquoted {
    value: String,
    /// In the text, less the blanks and the comment after it.
    length: usize,
    /// The text as a shell splits it, with `?` for each character that is quoted or escaped.
    bare: String,
}

/// The value that `text` starts with.
fn unquote(text: &str) -> Result<Unquoted, &'static str> {
    let (mut value, mut blanks, mut length) = (String::new(), String::new(), 0);
    let (mut bare, mut brackets) = (String::new(), 0u32);
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\n') => break,
            (None, '#') if !blanks.is_empty() => break,
            (None, ' ' | '\t' | '\r') => {
                blanks.push(c);
                bare.push(if brackets == 0 { ' ' } else { '?' });
                continue;
            }
            _ if length == 0 => blanks.clear(),
            _ => value.extend(blanks.drain(..)),
        }
        match (quote, c) {
            (None, '(') => brackets += 1,
            (None, ')') => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        bare.push(if quote.is_none() && brackets == 0 { c } else { '?' });
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => match chars.next() {
                None | Some('\n') => {}
                Some('\r') if chars.as_str().starts_with('\n') => drop(chars.next()),
                Some(next) if quote.is_none() || SPECIAL.contains(next) => value.push(next),
                Some(next) => value.extend([c, next]),
            },
            _ => value.push(c),
        }
        length = text.len() - chars.as_str().len();
    }
    quote.map_or(Ok(Unquoted { value, length, bare }), |_| Err("a quote is never closed"))
}
