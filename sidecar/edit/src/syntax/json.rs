//! JSON, strictly: the programs that read these files take no comments.

use jsonc_parser::{ast, common::Ranged};
use serde_json::{Value, json};

use super::{Syntax, flow, invalid};
use crate::{
    EditError,
    meaning::{self, Segment},
    outline::{Child, Node, Shape},
    text::{self, Splice},
};

pub(super) struct Json;

impl Syntax for Json {
    fn meaning(&self, text: &str) -> Result<Value, EditError> {
        if text.trim().is_empty() {
            return Ok(json!({}));
        }
        serde_json::from_str(text).map_err(|e| invalid("JSON", e.line(), &e.to_string()))
    }

    fn outline(&self, text: &str) -> Result<Node, EditError> {
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())
            .map_err(|e| invalid("JSON", e.line_display(), &e.kind().to_string()))?;
        let nothing = Node { shape: Shape::Block, ..Node::atom(0..0) };
        Ok(parsed.value.as_ref().map_or(nothing, outline))
    }

    fn inline(&self, value: &Value) -> String {
        flow::inline(self, value).unwrap_or_else(|| value.to_string())
    }

    fn label(&self, key: &str) -> String {
        format!("{}: ", json!(key))
    }

    fn enclose(&self, member: String) -> String {
        format!("{{{member}}}")
    }

    fn spread(&self, text: &str, indentation: &str, value: &Value) -> String {
        let members = meaning::members(value);
        if members.is_empty() {
            return self.inline(value);
        }
        let mut indents = text.lines().map(|line| (line, text::indentation(line, 0)));
        let unit = indents.find(|(line, indent)| !indent.is_empty() && line != indent);
        let deeper = [indentation, unit.map_or("  ", |(_, indent)| indent)].concat();
        let lines = members.iter().map(|(segment, value)| {
            format!("\n{deeper}{}{}", flow::label(self, segment), self.spread(text, &deeper, value))
        });
        let (open, close) = if value.is_array() { ('[', ']') } else { ('{', '}') };
        format!("{open}{}\n{indentation}{close}", lines.collect::<Vec<_>>().join(","))
    }

    /// Only an empty file has no brackets.
    fn insert(
        &self,
        text: &str,
        _: &Node,
        _: &[Segment],
        segment: &Segment,
        value: &Value,
    ) -> Vec<Splice> {
        let whole = meaning::nested(std::slice::from_ref(segment), value);
        vec![Splice::insert(text.len(), self.spread(text, "", &whole) + "\n")]
    }
}

fn outline(value: &ast::Value<'_>) -> Node {
    let child = |segment, start, value| Child { segment, start, node: outline(value) };
    let span = value.start()..value.end();
    let children = match value {
        ast::Value::Object(object) => (object.properties.iter())
            .map(|field| {
                child(Segment::Key(field.name.as_str().into()), field.start(), &field.value)
            })
            .collect(),
        ast::Value::Array(array) => (array.elements.iter().enumerate())
            .map(|(index, entry)| child(Segment::Index(index), entry.start(), entry))
            .collect(),
        _ => return Node::atom(span),
    };
    Node { shape: Shape::Flow, span, children }
}
