//! Keeps the content of Secret files out of whatever commands print.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
};

use parking_lot::RwLock;
use serde_json::Value;

/// Anything shorter would match ordinary words.
const SHORTEST: usize = 4;
/// A longer secret is matched in pieces of this length, so that a truncated copy is also found.
const PIECE: usize = 16;
/// How many bytes are needed on each side of a byte to tell whether it belongs to a secret.
pub(crate) const REACH: usize = PIECE - 1;
const STAND_IN: &[u8] = b"[secret]";

/// Holds the pieces of every secret that this sidecar has seen, grouped by length.
#[derive(Clone, Default)]
pub(crate) struct Redactor(Arc<RwLock<BTreeMap<usize, HashSet<Vec<u8>>>>>);

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

impl Redactor {
    /// Learns each line, and the value of each `key=value` or `key: value`.
    pub(crate) fn learn(&self, secret: &[u8]) {
        let mut known = self.0.write();
        for line in secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            let value = line.splitn(2, |byte| b"=:".contains(byte)).nth(1).unwrap_or_default();
            let unquoted = value.split(|byte| b"\"'".contains(byte)).map(<[u8]>::trim_ascii);
            for text in unquoted.chain([line]).filter(|text| text.len() >= SHORTEST) {
                let pieces = text.chunks_exact(PIECE).chain(text.rchunks(PIECE).take(1));
                known.entry(text.len().min(PIECE)).or_default().extend(pieces.map(Vec::from));
            }
        }
    }

    pub(crate) fn redact(&self, output: &[u8]) -> Vec<u8> {
        self.redact_part(output, 0..output.len())
    }

    /// Redacts and returns only `part`. The rest of `output` is searched too, to find secrets that
    /// cross its ends.
    pub(crate) fn redact_part(&self, output: &[u8], part: Range<usize>) -> Vec<u8> {
        let mut is_secret = vec![false; output.len()];
        for (length, pieces) in &*self.0.read() {
            for (at, _) in output.windows(*length).enumerate().filter(|it| pieces.contains(it.1)) {
                is_secret[at..at + length].fill(true);
            }
        }
        let (mut shown, mut rest) = (Vec::new(), &output[part.clone()]);
        for run in is_secret[part].chunk_by(bool::eq) {
            let bytes;
            (bytes, rest) = rest.split_at(run.len());
            shown.extend(if run[0] { STAND_IN } else { bytes });
        }
        shown
    }

    /// Key by key and value by value, so that it stays JSON.
    pub(crate) fn redact_json(&self, value: Value) -> Value {
        let text =
            |text: String| String::from_utf8_lossy(&self.redact(text.as_bytes())).into_owned();
        match value {
            Value::String(string) => Value::String(text(string)),
            Value::Number(number) => match text(number.to_string()) {
                shown if shown == number.to_string() => Value::Number(number),
                shown => Value::String(shown),
            },
            Value::Array(items) => items.into_iter().map(|it| self.redact_json(it)).collect(),
            Value::Object(fields) => Value::Object(
                fields.into_iter().map(|(key, it)| (text(key), self.redact_json(it))).collect(),
            ),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_values_and_parts_of_long_ones_are_hidden() {
        let (redactor, token) =
            (Redactor::default(), ('a'..='z').chain('A'..='Z').collect::<String>());
        redactor.learn(format!("{{\n  key = \"hunter2\"\npin=4711\n{token}\n").as_bytes());
        for (printed, shown) in [
            ("{ line 2: key = \"hunter2\"!", "{ line 2: [secret]!"),
            ("bad password hunter2", "bad password [secret]"),
            (&token, "[secret]"),
            (&token[..33], "[secret]G"),
        ] {
            assert_eq!(String::from_utf8(redactor.redact(printed.as_bytes())).unwrap(), shown);
        }
        assert_eq!(
            redactor.redact_json(json!({"a": ["hunter2", 4711, 1]})),
            json!({"a": ["[secret]", "[secret]", 1]})
        );
    }
}
