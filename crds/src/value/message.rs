//! Text for people, bounded so that no failure can swell an object.

use std::{fmt, ops::Deref};

use serde::{Deserialize, Serialize};

use crate::wire::schema;

/// At most 1 KiB of text with no terminal escapes. A longer one loses its middle, since the
/// start names the cause and the end has the last of the failing output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Message(String);

const MAX_BYTES: usize = 1024;
const HEAD_BYTES: usize = 384;
const GAP: &str = " [...] ";

schema!(Message, { "type": "string", "maxLength": MAX_BYTES });

impl Message {
    /// The first line, which names the cause. Any output follows it.
    pub fn headline(&self) -> &str {
        self.lines().next().unwrap_or_default()
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
        if text.len() <= MAX_BYTES {
            return Self(text);
        }
        let head = text.floor_char_boundary(HEAD_BYTES);
        let tail = text.ceil_char_boundary(text.len() - (MAX_BYTES - HEAD_BYTES - GAP.len()));
        Self([&text[..head], GAP, &text[tail..]].concat())
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_cause_and_its_last_words() {
        let message = Message::from(format!("cause: {}\x1b[2Jlast words", "é".repeat(4000)));
        assert!(message.len() <= MAX_BYTES);
        assert!(message.starts_with("cause: é") && message.ends_with("é [2Jlast words"));
        assert_eq!(Message::from(&*message), message);
    }
}
