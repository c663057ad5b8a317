//! Where each value of a YAML file is.
//!
//! The parser is a port of libyaml, as Kubernetes' is, so it takes the same files. Its events
//! leave out dashes and colons, so a cursor follows the text beside them.

use std::collections::HashMap;

use libyaml_safer::{Event, EventData, Parser};

use super::invalid;
use crate::{
    EditError, MAX_BYTES,
    meaning::Segment,
    outline::{Child, Node, Shape},
    text,
};

/// The parser takes time in the square of the depth.
const MAX_DEPTH: usize = 64;

pub(super) fn read(text: &str) -> Result<Node, EditError> {
    // With a mask of one byte, everything keeps its span.
    let masked = mask_tags(text, "_");
    let mut parser = Parser::new();
    parser.set_input(masked.as_bytes());
    let mut reader =
        Reader { text, parser, cursor: 0, depth: 0, anchors: HashMap::new(), copied: 0 };
    let root = reader.root()?;
    Ok(root.unwrap_or(Node { shape: Shape::Block, ..Node::atom(0..0) }))
}

/// The parser panics on a tag that a comma ends, as in `[!a, b]`. Masked, it is a plain word.
pub(super) fn mask_tags(text: &str, mask: &str) -> String {
    if !text.contains('!') {
        return text.into();
    }
    let masked =
        |word: &str| if word.contains(',') { word.replace('!', mask) } else { word.into() };
    text.split_inclusive([' ', '\n']).map(masked).collect()
}

pub(super) fn next(parser: &mut Parser<&[u8]>) -> Result<Event, EditError> {
    parser.parse().map_err(|error| {
        let line = error.problem_mark().map_or(0, |mark| mark.line as usize);
        invalid("YAML", line + 1, error.problem())
    })
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<&'a [u8]>,
    /// The end of what has been read.
    cursor: usize,
    depth: usize,
    /// How many bytes an alias of each anchor stands for.
    anchors: HashMap<String, usize>,
    /// How many bytes all the aliases so far stand for.
    copied: usize,
}

impl Reader<'_> {
    /// `None` for a file with nothing in it.
    fn root(&mut self) -> Result<Option<Node>, EditError> {
        let mut root = None;
        loop {
            let event = next(&mut self.parser)?;
            match event.data {
                EventData::StreamEnd => return Ok(root.filter(|root: &Node| !root.span.is_empty())),
                EventData::DocumentStart { .. } if root.is_some() => {
                    return Err(EditError::Ambiguous {
                        line: event.start_mark.line as usize + 1,
                        cause: "a second document begins",
                        remedy: "give each document a file of its own",
                    });
                }
                EventData::StreamStart { .. }
                | EventData::DocumentStart { .. }
                | EventData::DocumentEnd { .. } => {}
                _ => root = Some(self.node(&event)?),
            }
        }
    }

    /// Holds the node to the limits on depth and on what aliases copy.
    fn node(&mut self, event: &Event) -> Result<Node, EditError> {
        let refuse =
            |cause| EditError::Excessive { line: event.start_mark.line as usize + 1, cause };
        if let EventData::Alias { anchor } = &event.data {
            self.copied = self.copied.saturating_add(*self.anchors.get(anchor).unwrap_or(&0));
        }
        if self.copied > MAX_BYTES {
            return Err(refuse(format!("its aliases stand for more than {} MiB", MAX_BYTES >> 20)));
        }
        if self.depth > MAX_DEPTH {
            return Err(refuse(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        let (anchor, copied_before) = (properties(event).and_then(|it| it.0), self.copied);
        // An alias inside its own anchor has no end.
        self.anchors.extend(anchor.map(|name| (name.into(), usize::MAX)));
        self.depth += 1;
        let node = self.locate(event)?;
        self.depth -= 1;
        let size = node.span.len() + self.copied - copied_before;
        self.anchors.extend(anchor.map(|name| (name.into(), size)));
        Ok(node)
    }

    fn locate(&mut self, event: &Event) -> Result<Node, EditError> {
        let (start, end) = (event.start_mark.index as usize, event.end_mark.index as usize);
        let is_flow = self.text[start..end].ends_with(['[', '{']);
        let (shape, children) = match event.data {
            EventData::SequenceStart { .. } | EventData::MappingStart { .. } => {
                let has_keys = matches!(event.data, EventData::MappingStart { .. });
                // A list that is not indented reports its first dash as its start.
                let opening = self.text[start..end].trim_end_matches(|c| c == '-' && !has_keys);
                self.cursor = self.cursor.max(start + opening.len());
                let children = self.members(has_keys, is_flow)?;
                (if is_flow { Shape::Flow } else { Shape::Block }, children)
            }
            _ => {
                // A block scalar takes in the empty lines after it, and a missing one has no text.
                if start < end {
                    self.cursor = self.text[..end].trim_end_matches([' ', '\r', '\n']).len();
                }
                (Shape::Atom, Vec::new())
            }
        };
        let has_links = properties(event) != Some((None, None));
        let merges = children.iter().any(|child| child.segment.key() == Some("<<"));
        let shape = if has_links || merges { Shape::Linked } else { shape };
        Ok(Node { shape, span: start.min(self.cursor)..self.cursor, children })
    }

    fn members(&mut self, has_keys: bool, is_flow: bool) -> Result<Vec<Child>, EditError> {
        let mut children = Vec::new();
        loop {
            let mut event = next(&mut self.parser)?;
            if matches!(event.data, EventData::SequenceEnd | EventData::MappingEnd) {
                if is_flow {
                    self.cursor = event.end_mark.index as usize;
                }
                return Ok(children);
            }
            if is_flow {
                self.pass(',');
            }
            let start = text::next_token(self.text, self.cursor);
            let mut segment = Segment::Index(children.len());
            if has_keys {
                let key = self.node(&event)?;
                segment = Segment::Key(match event.data {
                    EventData::Scalar { value, .. } => value,
                    _ => self.text[key.span].into(),
                });
                self.pass(':');
                event = next(&mut self.parser)?;
            } else if !is_flow {
                self.pass('-');
            }
            let after_mark = self.cursor;
            let mut node = self.node(&event)?;
            if !is_flow {
                node.span.start = after_mark.min(node.span.end);
            }
            children.push(Child { segment, start: start.min(node.span.start), node });
        }
    }

    /// Passes the next token if it is `mark`.
    fn pass(&mut self, mark: char) {
        let at = text::next_token(self.text, self.cursor);
        if self.text[at..].starts_with(mark) {
            self.cursor = at + 1;
        }
    }
}

/// A node's anchor and tag. `None` for an alias.
fn properties(event: &Event) -> Option<(Option<&str>, Option<&str>)> {
    match &event.data {
        EventData::Scalar { anchor, tag, .. }
        | EventData::SequenceStart { anchor, tag, .. }
        | EventData::MappingStart { anchor, tag, .. } => Some((anchor.as_deref(), tag.as_deref())),
        _ => None,
    }
}
