//! A file's text with its meaning and outline.

use refit_api::EditFormat;
use serde_json::Value;

use crate::{
    EditError, MAX_BYTES,
    meaning::{self, Segment},
    outline::{Node, Place, Shape},
    syntax::{self, Syntax},
    text::{self, Splice},
};

/// In a k3s or RKE2 template, this stands for the whole config that they write by default.
pub(crate) const BASE_TEMPLATE: &str = "{{ template \"base\" . }}\n";

pub(crate) struct Document {
    pub(crate) syntax: &'static dyn Syntax,
    /// The text with no byte order mark, and with a line break at its end.
    pub(crate) body: String,
    pub(crate) meaning: Value,
    pub(crate) outline: Node,
    marks: String,
    /// The part of a template that is not TOML.
    prelude: String,
    lacks_last_break: bool,
}

impl Document {
    pub(crate) fn parse(format: EditFormat, text: Option<&str>) -> Result<Self, EditError> {
        let is_template = format == EditFormat::Template;
        let mut text = text.unwrap_or(if is_template { BASE_TEMPLATE } else { "" }).to_owned();
        let last_action = text.rfind("{{").filter(|_| is_template);
        let rest = text.split_off(last_action.map_or(0, |at| text::next_line(&text, at)));
        if last_action.is_some() && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Self { prelude: text, ..Self::read(syntax::of(format), &rest)? })
    }

    /// What a literal means in this format. `None` if it is more or less than one value.
    pub(crate) fn meaning_of(&self, literal: &str) -> Option<Value> {
        let member = self.syntax.label("key") + literal.trim();
        let alone = Self::read(self.syntax, &self.syntax.enclose(member)).ok()?;
        let [only] = &alone.outline.children[..] else { return None };
        let is_whole = alone.body[only.node.span.clone()].trim() == literal.trim();
        (is_whole && matches!(only.node.shape, Shape::Atom | Shape::Flow))
            .then(|| alone.meaning["key"].clone())
    }

    fn read(syntax: &'static dyn Syntax, text: &str) -> Result<Self, EditError> {
        if text.len() > MAX_BYTES {
            return Err(EditError::TooLarge);
        }
        // Strip every byte order mark: if a parser skipped a second one, all its offsets would be
        // wrong.
        let (marks, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
        let lacks_last_break = !text.is_empty() && !text.ends_with('\n');
        let body = text.to_owned() + if lacks_last_break { text::newline(text) } else { "" };
        // The outline goes first, since it refuses files that would take too much time or memory to
        // read.
        let outline = syntax.outline(&body)?;
        let meaning = syntax.meaning(text)?;
        Ok(Self {
            syntax,
            body,
            meaning,
            outline,
            marks: marks.into(),
            prelude: String::new(),
            lacks_last_break,
        })
    }

    pub(crate) fn text(&self) -> String {
        self.prelude.clone() + &self.with_original_ends(&self.body)
    }

    fn with_original_ends(&self, body: &str) -> String {
        match body.strip_suffix('\n').filter(|_| self.lacks_last_break) {
            Some(body) => [&self.marks, body.strip_suffix('\r').unwrap_or(body)].concat(),
            None => [&self.marks, body].concat(),
        }
    }

    /// The document after the splices, with no check of what it then means.
    pub(crate) fn spliced(&self, splices: Vec<Splice>) -> Result<Self, EditError> {
        let spliced =
            Self::read(self.syntax, &self.with_original_ends(&text::spliced(&self.body, splices)))?;
        Ok(Self { prelude: self.prelude.clone(), ..spliced })
    }

    pub(crate) fn place(&self, path: &[Segment]) -> Option<Place<'_>> {
        let (segment, above) = path.split_last()?;
        let parent = self.outline.get(above)?;
        Some(Place { parent, child: parent.child(segment)? })
    }

    /// The line of the value at `path`, or of the nearest one above it.
    pub(crate) fn line(&self, path: &[Segment]) -> usize {
        let start = self.outline.along(path).last().map_or(0, |child| child.start);
        text::line_number(&self.body, start)
    }

    /// Refuses a path that names more than one place, or a place that others refer to.
    pub(crate) fn check_unambiguous(&self, path: &[Segment]) -> Result<(), EditError> {
        let nodes = (0..=path.len()).map_while(|depth| self.outline.get(&path[..depth]));
        for (depth, node) in nodes.enumerate() {
            let obstacle = match node.shape {
                Shape::Linked => Some((
                    "an anchor, alias, tag or merge key is in the way",
                    "write the value out",
                )),
                Shape::SharedLine => Some((
                    "a shell would read more than this variable from the line",
                    "quote the value, or give the rest a line of its own",
                )),
                Shape::Continued => Some(("the value goes on in the next line", "join the lines")),
                _ => None,
            };
            if let Some((cause, remedy)) = obstacle {
                return Err(EditError::Ambiguous {
                    line: self.line(&path[..depth]),
                    cause,
                    remedy,
                });
            }
            let mut named = node.children.iter().filter(|c| Some(&c.segment) == path.get(depth));
            if let Some(second) = named.nth(1) {
                return Err(EditError::Ambiguous {
                    line: text::line_number(&self.body, second.start),
                    cause: "the key appears a second time",
                    remedy: "remove one of them",
                });
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, path: &[Segment]) -> Option<&Value> {
        meaning::get(&self.meaning, path)
    }
}
