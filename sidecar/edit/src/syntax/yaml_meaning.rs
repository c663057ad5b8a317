//! What a YAML file means. Its outline has already refused whatever is excessive.

use std::collections::HashMap;

use libyaml_safer::{Event, EventData, Parser, ScalarStyle};
use serde_json::{Map, Value, json};

use super::{invalid, yaml_outline};
use crate::{EditError, meaning};

/// YAML 1.1, which Kubernetes reads, takes these for booleans, and 1.2 for strings.
pub(super) const OLD_BOOLEANS: [&str; 6] = ["y", "n", "yes", "no", "on", "off"];
/// A character for private use, which stands for a masked `!`.
const MASK: &str = "\u{10fffd}";

/// Reads the first document.
pub(super) fn read(text: &str) -> Result<Value, EditError> {
    let mut masked = yaml_outline::mask_tags(text, MASK);
    // The parser can panic on a last line with no break.
    let unbroken_end = (!masked.ends_with('\n')).then(|| {
        masked.push('\n');
        masked.len() as u64
    });
    let mut parser = Parser::new();
    parser.set_input(masked.as_bytes());
    let mut reader = Reader { parser, anchors: HashMap::new(), unbroken_end };
    loop {
        let event = yaml_outline::next(&mut reader.parser)?;
        if !matches!(event.data, EventData::StreamStart { .. } | EventData::DocumentStart { .. }) {
            return Ok(reader.value(event)?.filter(|it| !it.is_null()).unwrap_or(json!({})));
        }
    }
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    anchors: HashMap<String, Value>,
    /// Where the text ends, if its last line break was added.
    unbroken_end: Option<u64>,
}

impl Reader<'_> {
    /// `None` if the event ends a collection or the file.
    fn value(&mut self, event: Event) -> Result<Option<Value>, EditError> {
        let (anchor, value) = match event.data {
            EventData::Alias { anchor } => {
                let unknown =
                    || invalid("YAML", event.start_mark.line as usize + 1, "unknown anchor");
                (None, self.anchors.get(&anchor).ok_or_else(unknown)?.clone())
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let mut value = value.replace(MASK, "!");
                if Some(event.end_mark.index) == self.unbroken_end && value.ends_with('\n') {
                    value.pop();
                }
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                (anchor, is_plain.then(|| typed(&value)).flatten().unwrap_or(value.into()))
            }
            EventData::SequenceStart { anchor, .. } => {
                (anchor, std::iter::from_fn(|| self.next().transpose()).collect::<Result<_, _>>()?)
            }
            EventData::MappingStart { anchor, .. } => (anchor, self.table()?.into()),
            _ => return Ok(None),
        };
        self.anchors.extend(anchor.map(|name| (name, value.clone())));
        Ok(Some(value))
    }

    fn next(&mut self) -> Result<Option<Value>, EditError> {
        yaml_outline::next(&mut self.parser).and_then(|event| self.value(event))
    }

    fn table(&mut self) -> Result<Map<String, Value>, EditError> {
        let mut table = Map::new();
        loop {
            let event = yaml_outline::next(&mut self.parser)?;
            let line = event.start_mark.line as usize + 1;
            let name = match &event.data {
                EventData::Scalar { value, .. } => Some(value.replace(MASK, "!")),
                _ => None,
            };
            let Some(key) = self.value(event)? else { return Ok(table) };
            let (name, value) = (name.unwrap_or_else(|| key.to_string()), self.next()?);
            if table.insert(name, value.unwrap_or_default()).is_some() {
                return Err(invalid("YAML", line, "a key appears a second time"));
            }
        }
    }
}

/// A plain scalar, unless it is a string. One that JSON lacks, or that readers disagree about, is
/// kept as it is spelled, and so equals no value that an edit asks for.
fn typed(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_one_of =
        |text: &str, words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    let is_digits = !unsigned.is_empty() && unsigned.bytes().all(|it| it.is_ascii_digit());
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|it| text.starts_with(it.0));
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if is_one_of(text, &OLD_BOOLEANS) || is_one_of(unsigned, &[".inf", ".nan"]) => {
            meaning::verbatim(text)
        }
        _ if is_digits && unsigned.len() > 1 && unsigned.starts_with('0') => {
            meaning::verbatim(text)
        }
        _ if is_digits => serde_json::from_str(text.trim_start_matches('+')).ok()?,
        _ => match radix {
            Some((_, radix)) => u64::from_str_radix(&text[2..], radix).ok()?.into(),
            None => text.parse().ok().filter(|it: &f64| it.is_finite())?.into(),
        },
    })
}
