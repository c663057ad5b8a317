//! Where in a file's text each value is.

use std::ops::Range;

use crate::meaning::Segment;

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) shape: Shape,
    /// The value's text. In a YAML block it starts right after the colon or dash, and for a TOML
    /// section it is the header.
    pub(crate) span: Range<usize>,
    pub(crate) children: Vec<Child>,
}

#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) segment: Segment,
    /// Where the member begins: at its key, its dash, or else its value.
    pub(crate) start: usize,
    pub(crate) node: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Replaced as a whole, if at all.
    Atom,
    /// Members between brackets, with commas.
    Flow,
    /// One member below the other.
    Block,
    /// YAML with an anchor, alias, tag or merge key, whose meaning reaches beyond its text.
    Linked,
    /// A variable of an env file whose line holds another one, or a command.
    SharedLine,
    /// A setting that goes on in the next line.
    Continued,
    /// A table with a header, or the top level.
    Section,
    /// A TOML table that only the headers beneath it name, or a list of `[[sections]]` or of lines.
    Implied,
    /// A TOML table that dotted keys make.
    Dotted,
}

impl Node {
    pub(crate) fn atom(span: Range<usize>) -> Self {
        Self { shape: Shape::Atom, span, children: Vec::new() }
    }

    pub(crate) fn child(&self, segment: &Segment) -> Option<&Child> {
        self.children.iter().find(|child| child.segment == *segment)
    }

    /// The members along `path`, as far as they exist.
    pub(crate) fn along(&self, path: &[Segment]) -> impl Iterator<Item = &Child> {
        path.iter().scan(self, |node, segment| {
            let child = node.child(segment)?;
            *node = &child.node;
            Some(child)
        })
    }

    pub(crate) fn get(&self, path: &[Segment]) -> Option<&Self> {
        path.iter().try_fold(self, |node, segment| Some(&node.child(segment)?.node))
    }

    /// Whether the span is the whole value. A TOML table can be spread over the file.
    pub(crate) fn is_in_one_piece(&self) -> bool {
        !matches!(self.shape, Shape::Section | Shape::Implied | Shape::Dotted | Shape::Continued)
    }

    /// Where the last of its text ends.
    pub(crate) fn end(&self) -> usize {
        self.children.iter().map(|child| child.node.end()).fold(self.span.end, usize::max)
    }
}

/// A member and the collection that it is in.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) parent: &'a Node,
    pub(crate) child: &'a Child,
}
