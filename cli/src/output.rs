//! Writes to standard output and standard error. All output goes through here, so that it is
//! escaped.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use anyhow::Result;
use clap::ValueEnum;
use console::Term;
use serde::Serialize;

pub(crate) use crate::text::Report;
use crate::text::{Page, Tone, is_dangerous};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn show(self, report: &impl Report) -> Result<()> {
        let text = match self {
            Self::Text if let Some(document) = report.document() => escape(document) + "\n",
            Self::Text => {
                let width = Term::stdout().size_checked().map(|(_, columns)| columns.into());
                Page::of(report, width).finish(console::colors_enabled())
            }
            Self::Json => escape(&serde_json::to_string_pretty(report)?) + "\n",
            Self::Yaml => escape(&yaml(report)?),
        };
        write(&text)?;
        report.exit_status()
    }
}

/// Quotes whatever Kubernetes would read as something else, and folds no line.
pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

/// JSON and YAML leave some characters bare that a terminal would act on.
fn escape(document: &str) -> String {
    let pieces = document.split_inclusive(|c| c != '\n' && is_dangerous(c));
    pieces
        .map(|piece| match piece.char_indices().next_back() {
            Some((at, last)) if last != '\n' && is_dangerous(last) => {
                format!("{}\\u{:04x}", &piece[..at], u32::from(last)).into()
            }
            _ => Cow::Borrowed(piece),
        })
        .collect()
}

pub(crate) fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub(crate) fn note(text: &str) {
    write_stderr(Tone::Warning, "note: ", text);
}

pub(crate) fn error(error: &anyhow::Error) {
    write_stderr(Tone::Bad, "error: ", &causes(error));
}

/// Joins an error with its causes. It skips a cause that the text has already, since libraries
/// often repeat theirs.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

fn write_stderr(tone: Tone, label: &str, text: &str) {
    let mut page = Page::new(None);
    page.paragraph(tone.on(label), text);
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(page.finish(console::colors_enabled_stderr()).as_bytes());
}

/// Draws each frame over the one before, and leaves the last one on the terminal.
pub(crate) struct Screen {
    size: (u16, u16),
    lines: usize,
}

impl Screen {
    /// `None` unless standard output is a terminal that can move its cursor.
    pub(crate) fn open() -> Option<Self> {
        let size = Term::stdout().size_checked()?;
        std::env::var_os("TERM").is_some_and(|it| it != "dumb").then_some(Self { size, lines: 0 })
    }

    pub(crate) fn draw(&mut self, report: &impl Report) -> io::Result<()> {
        let size = Term::stdout().size();
        let rewind = match self.lines {
            // A resize has rewrapped the old frame, so its height is unknown.
            _ if size != self.size => "\x1b[H\x1b[2J".into(),
            0 => String::new(),
            lines => format!("\r\x1b[{lines}A"),
        };
        // The last row holds the cursor, and text in the last column would be erased with the rest.
        let [rows, columns] = [size.0, size.1].map(|it| usize::from(it).saturating_sub(1));
        let mut page = Page::of(report, Some(columns));
        page.crop(rows);
        let frame = page.finish(console::colors_enabled());
        *self = Self { size, lines: frame.lines().count() };
        write(&format!("{rewind}{}\x1b[J", frame.replace('\n', "\x1b[K\n")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn documents_keep_their_values_and_carry_no_escape() {
        let value = json!({"a": "\x1b[2J\u{9b}2J\x7f\u{202e}é", "b": ["on", "1.10", "0644", "x\n\u{9b}y\n"]});
        let (json, yaml) = (escape(&value.to_string()), escape(&yaml(&value).unwrap()));
        assert!(!format!("{json}{yaml}").contains(|c| c != '\n' && is_dangerous(c)));
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value);
    }
}
