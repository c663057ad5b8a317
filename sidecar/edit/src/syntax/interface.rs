//! What each format must be able to do.

use serde_json::Value;

use crate::{
    EditError,
    meaning::Segment,
    outline::{Node, Place},
    text::{self, Splice},
};

/// One file format. `insert`, `replace` and `remove` are for collections without brackets, and
/// [`flow`](super::flow) edits those with brackets.
pub(crate) trait Syntax {
    /// A file with nothing in it means an empty table.
    fn meaning(&self, text: &str) -> Result<Value, EditError>;

    fn outline(&self, text: &str) -> Result<Node, EditError>;

    /// What the value will mean once it is written, or why the format cannot hold it.
    fn admit(&self, _key: &[String], value: &Value) -> Result<Value, &'static str> {
        Ok(value.clone())
    }

    /// Whether each key means the list of its lines, and so is gone with the last of them.
    fn has_only_lists(&self) -> bool {
        false
    }

    /// A value on one line.
    fn inline(&self, value: &Value) -> String;

    /// A key, with all that stands between it and its value.
    fn label(&self, key: &str) -> String;

    /// A whole file with one member.
    fn enclose(&self, member: String) -> String {
        member
    }

    /// A value among members that have a line each, the first of which has this indentation.
    fn spread(&self, _text: &str, _indentation: &str, value: &Value) -> String {
        self.inline(value)
    }

    /// Adds a member to the collection at `path`.
    fn insert(
        &self,
        text: &str,
        root: &Node,
        path: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice>;

    fn replace(&self, _text: &str, place: Place<'_>, value: &Value) -> Vec<Splice> {
        vec![Splice { range: place.child.node.span.clone(), text: self.inline(value) }]
    }

    fn remove(&self, text: &str, place: Place<'_>) -> Vec<Splice> {
        vec![Splice::delete(text::whole_lines(text, place.child.start..place.child.node.span.end))]
    }
}

/// `cause` is a parser's message, less the position that some append to it.
pub(super) fn invalid(format: &'static str, line: usize, cause: &str) -> EditError {
    let cause = cause.split(" at line ").next().unwrap_or(cause).trim().replace('\n', ", ");
    EditError::Syntax { format, line, cause }
}
