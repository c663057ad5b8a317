//! Files of one setting to a line: a first word and the rest, or `name=value` in `[sections]`.
//!
//! A name may have several lines, so it always means a list.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Syntax, invalid};
use crate::{
    EditError,
    meaning::{self, Segment},
    outline::{Child, Node, Place, Shape},
    text::{self, Splice},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lines {
    Words,
    Ini,
}

/// What follows one of these in OpenSSH's files holds only for some connections.
const CONDITIONS: [&str; 2] = ["Match", "Host"];

/// A setting, or with no name a section's header.
struct Line<'a> {
    section: Option<&'a str>,
    name: Option<&'a str>,
    start: usize,
    /// Between the name and the value.
    separator: &'a str,
    value: Range<usize>,
    is_continued: bool,
}

impl Lines {
    /// Also gives the end of the part that holds without a condition.
    fn read(self, text: &str) -> (Vec<Line<'_>>, usize) {
        let (mut lines, mut section, mut next) = (Vec::<Line>::new(), None, 0);
        let mut is_continuation = false;
        while next < text.len() {
            let (start, end) = (next + text::blanks(&text[next..]), text::line_end(text, next));
            let (line, is_indented) = (text[start..end.max(start)].trim_end(), start > next);
            let begins = std::mem::replace(&mut next, text::next_line(text, start));
            let is_comment = line.starts_with('#') || (self == Self::Ini && line.starts_with(';'));
            let continues =
                std::mem::replace(&mut is_continuation, !is_comment && line.ends_with('\\'));
            if is_comment || line.is_empty() {
                continue;
            }
            let header = line
                .strip_prefix('[')
                .and_then(|it| it.split_once(']'))
                .filter(|_| self == Self::Ini);
            if continues
                || (self == Self::Ini && is_indented && header.is_none() && !line.contains('='))
            {
                lines.last_mut().into_iter().for_each(|last| last.is_continued = true);
            } else if let Some((title, _)) = header {
                section = Some(title.trim());
                lines.push(Line {
                    section,
                    name: None,
                    start,
                    separator: "",
                    value: start..end,
                    is_continued: false,
                });
            } else if let Some((name, value)) = self.split(line) {
                if self == Self::Words && CONDITIONS.iter().any(|it| it.eq_ignore_ascii_case(name))
                {
                    return (lines, begins);
                }
                let separator = &line[name.len()..value.start];
                let value = start + value.start..start + value.end;
                lines.push(Line {
                    section,
                    name: Some(name),
                    start,
                    separator,
                    value,
                    is_continued: false,
                });
            }
        }
        (lines, text.len())
    }

    /// The name, and where in the line the value is.
    fn split(self, line: &str) -> Option<(&str, Range<usize>)> {
        let (name, end) = match self {
            Self::Ini => (line.split_once('=')?.0.trim_end(), line.len()),
            Self::Words => {
                let comment = [" #", "\t#"].iter().filter_map(|it| line.find(it)).min();
                (
                    line.split([' ', '\t', '=']).next()?,
                    line[..comment.unwrap_or(line.len())].trim_end().len(),
                )
            }
        };
        let rest = line[name.len()..end.max(name.len())].trim_start();
        let rest = rest.strip_prefix('=').unwrap_or(rest).trim_start();
        (!name.is_empty()).then(|| (name, end - rest.len()..end))
    }

    /// Normalizes blanks, since files align their words with any mix of tabs and spaces.
    fn tidy(self, value: &str) -> String {
        match self {
            Self::Words => Vec::from_iter(value.split_whitespace()).join(" "),
            Self::Ini => value.trim().into(),
        }
    }

    fn admit_one(self, value: &Value) -> Result<Value, &'static str> {
        let text = match value {
            Value::String(text) => self.tidy(text),
            Value::Number(_) => value.to_string(),
            Value::Bool(_) => {
                return Err("write the word that the file takes, in quotes, such as \"yes\"");
            }
            _ => {
                return Err(
                    "this format takes a string or a number, or a list of them for several lines",
                );
            }
        };
        let hides_something =
            self == Self::Words && (text.starts_with(['#', '=']) || text.contains(" #"));
        let breaks =
            value.as_str().is_some_and(|it| it.contains(|c: char| c.is_control() && c != '\t'));
        if breaks || text.ends_with('\\') || hides_something {
            return Err("a value has one line, and no comment");
        }
        Ok(text.into())
    }
}

impl Line<'_> {
    fn key(&self) -> Vec<Segment> {
        self.section.into_iter().chain(self.name).map(|name| Segment::Key(name.into())).collect()
    }
}

impl Syntax for Lines {
    fn meaning(&self, text: &str) -> Result<Value, EditError> {
        let mut all = json!({});
        for line in self.read(text).0 {
            let key = line.key();
            let known = meaning::get(&all, &key[..1]).filter(|_| line.section.is_some());
            if known.is_some_and(Value::is_array) {
                let cause = "a section has the name of a key that stands before all sections";
                return Err(invalid("INI", text::line_number(text, line.start), cause));
            }
            if line.name.is_some() {
                let path = [key, vec![Segment::Index(usize::MAX)]].concat();
                meaning::put(&mut all, &path, Some(&self.tidy(&text[line.value]).into()));
            } else if known.is_none() {
                meaning::put(&mut all, &key, Some(&json!({})));
            }
        }
        Ok(all)
    }

    fn outline(&self, text: &str) -> Result<Node, EditError> {
        let mut root = Node { shape: Shape::Section, span: 0..0, children: Vec::new() };
        // Where each name is among its siblings, since a file may have very many.
        let mut places = std::collections::BTreeMap::new();
        for line in self.read(text).0 {
            let mut node = &mut root;
            let levels = [
                ((line.section, None), line.section, Shape::Section),
                ((line.section, line.name), line.name, Shape::Implied),
            ];
            for (place, name, shape) in levels {
                let Some(name) = name else { continue };
                let index = *places.entry(place).or_insert(node.children.len());
                if index == node.children.len() {
                    let new = Node { shape, ..Node::atom(line.value.clone()) };
                    node.children.push(Child {
                        segment: Segment::Key(name.into()),
                        start: line.start,
                        node: new,
                    });
                }
                node = &mut node.children[index].node;
            }
            if line.name.is_some() {
                node.shape = if line.is_continued { Shape::Continued } else { node.shape };
                let segment = Segment::Index(node.children.len());
                node.children.push(Child {
                    segment,
                    start: line.start,
                    node: Node::atom(line.value),
                });
            }
        }
        Ok(root)
    }

    fn admit(&self, key: &[String], value: &Value) -> Result<Value, &'static str> {
        let is_word = |name: &String| {
            let forbidden: &[_] =
                if *self == Self::Ini { &['[', ']', '=', '#', ';'] } else { &[' ', '=', '#'] };
            !name.is_empty()
                && name.trim() == name
                && !name.contains(forbidden)
                && !name.contains(char::is_control)
        };
        match (self, key) {
            (_, [.., last]) if !key.iter().all(is_word) || last.ends_with('\\') => {
                Err("the key is no name that such a file can have")
            }
            (Self::Words, [name]) if CONDITIONS.iter().any(|it| it.eq_ignore_ascii_case(name)) => {
                Err("it begins a block, which no edit can make; use a drop-in file")
            }
            (_, [_]) | (Self::Ini, [_, _]) => match value {
                Value::Array(lines) if !lines.is_empty() => {
                    lines.iter().map(|it| self.admit_one(it)).collect()
                }
                _ => self.admit_one(value),
            },
            _ => Err("the key is one word, or in an INI file a section and a name"),
        }
    }

    fn has_only_lists(&self) -> bool {
        true
    }

    fn inline(&self, value: &Value) -> String {
        value.as_str().unwrap_or_default().into()
    }

    fn label(&self, key: &str) -> String {
        format!("{key}{}", if *self == Self::Ini { '=' } else { ' ' })
    }

    /// After the last line of its name, else of its section. A new section goes last.
    fn insert(
        &self,
        text: &str,
        _: &Node,
        path: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice> {
        let (lines, end) = self.read(text);
        let (mut key, mut value, mut new) =
            ([path, std::slice::from_ref(segment)].concat(), value, String::new());
        if let Some((name, inner)) = meaning::members(value).pop().filter(|_| value.is_object()) {
            new = format!("[{}]\n", segment.key().unwrap_or_default());
            key.push(name);
            value = inner;
        }
        key.retain(|segment| segment.key().is_some());
        let name = key.last().and_then(Segment::key).unwrap_or_default();
        let model = lines
            .iter()
            .rfind(|it| *self == Self::Ini && it.name.is_some() && !it.value.is_empty());
        let label = model.map_or(self.label(name), |it| format!("{name}{}", it.separator));
        for line in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            new += &format!("{}\n", format!("{label}{}", self.inline(line)).trim_end());
        }
        let last = |key: &[Segment]| lines.iter().rposition(|line| line.key().starts_with(key));
        let neighbour = last(&key).or_else(|| last(&key[..1]));
        let first_header = lines.iter().find(|it| it.name.is_none() && key.len() == 1);
        let start_of = |line: &Line| text::line_start(text, line.start);
        let at = match neighbour {
            // Where it goes on over more lines, only the next setting shows its end.
            Some(i) if lines[i].is_continued => lines.get(i + 1).map_or(end, start_of),
            Some(i) => text::next_line(text, lines[i].value.end),
            None => first_header.map_or(end, start_of),
        };
        vec![Splice::insert(at, new)]
    }

    /// A word with no value has no blank after it.
    fn replace(&self, text: &str, place: Place<'_>, value: &Value) -> Vec<Splice> {
        let (mut range, mut new) = (place.child.node.span.clone(), self.inline(value));
        let before = &text[..range.start];
        if *self == Self::Words && new.is_empty() {
            range.start = before.trim_end_matches([' ', '\t']).len();
        } else if *self == Self::Words && !before.ends_with([' ', '\t', '=']) {
            new.insert(0, ' ');
        }
        vec![Splice { range, text: new }]
    }

    fn remove(&self, text: &str, place: Place<'_>) -> Vec<Splice> {
        let Child { start, node, .. } = place.child;
        let own = (node.shape != Shape::Implied)
            .then(|| Splice::delete(text::whole_lines(text, *start..node.span.end)));
        let inner =
            node.children.iter().flat_map(|child| self.remove(text, Place { parent: node, child }));
        own.into_iter().chain(inner).collect()
    }
}
