//! Lines, splices and quotes: what is the same in the text of every format.

use std::ops::Range;

/// Text to put in place of a range. Its lines end in `\n`, whatever the file's do.
#[derive(Debug)]
pub(crate) struct Splice {
    pub(crate) range: Range<usize>,
    pub(crate) text: String,
}

impl Splice {
    pub(crate) fn insert(at: usize, text: impl Into<String>) -> Self {
        Self { range: at..at, text: text.into() }
    }

    pub(crate) fn delete(range: Range<usize>) -> Self {
        Self { range, text: String::new() }
    }
}

/// How the first line ends, which new lines follow.
pub(crate) fn newline(text: &str) -> &'static str {
    if text[..next_line(text, 0)].ends_with("\r\n") { "\r\n" } else { "\n" }
}

pub(crate) fn spliced(text: &str, mut splices: Vec<Splice>) -> String {
    splices.sort_by_key(|splice| (splice.range.start, splice.range.end));
    let mut result = String::with_capacity(text.len());
    let (mut done, newline) = (0, newline(text));
    for splice in splices {
        result += &text[done..splice.range.start.max(done)];
        result += &splice.text.replace('\n', newline);
        done = splice.range.end.max(done);
    }
    result + &text[done..]
}

pub(crate) fn line_number(text: &str, at: usize) -> usize {
    1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count()
}

pub(crate) fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

pub(crate) fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |newline| at + newline + 1)
}

/// Where the line that `at` is on ends, before its line break.
pub(crate) fn line_end(text: &str, at: usize) -> usize {
    at + text[at..next_line(text, at)].trim_end_matches(['\r', '\n']).len()
}

pub(crate) fn whole_lines(text: &str, range: Range<usize>) -> Range<usize> {
    line_start(text, range.start)..next_line(text, range.end)
}

/// The indentation of the line that `at` is on.
pub(crate) fn indentation(text: &str, at: usize) -> &str {
    let line = &text[line_start(text, at)..];
    &line[..blanks(line)]
}

/// How many spaces and tabs `text` starts with.
pub(crate) fn blanks(text: &str) -> usize {
    text.len() - text.trim_start_matches([' ', '\t']).len()
}

pub(crate) fn begins_line(text: &str, at: usize) -> bool {
    text[line_start(text, at)..at].trim().is_empty()
}

/// The first place from `at` on that is neither white space nor in a comment.
pub(crate) fn next_token(text: &str, mut at: usize) -> usize {
    loop {
        at = text.len() - text[at..].trim_start_matches([' ', '\t', '\r', '\n']).len();
        if !text[at..].starts_with('#') {
            return at;
        }
        at = next_line(text, at);
    }
}

/// A string in double quotes, with the escapes that JSON, TOML and YAML share.
pub(crate) fn quoted(string: &str) -> String {
    let escaped = string.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        // YAML takes these for line breaks, or forbids them.
        '\0'..='\x1f'
        | '\x7f'..='\u{9f}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
