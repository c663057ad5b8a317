//! One line of text, in runs of one tone each.

use std::ops::Add;

use console::{Style, measure_text_width};

/// A colour or weight. It is only emphasis: the text must say the same without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Warning,
    Bad,
}

/// Whether it is a control character, or one that reorders the text around it.
pub(crate) fn is_dangerous(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Tone {
    /// The only way to put text into a [`Line`], so that dangerous characters are always escaped.
    pub(crate) fn on(self, text: impl ToString) -> Line {
        let mut safe = String::new();
        for c in text.to_string().chars() {
            match c {
                '\t' => safe.push_str("    "),
                c if is_dangerous(c) => safe.extend(c.escape_default()),
                c => safe.push(c),
            }
        }
        Line(vec![(self, safe)])
    }

    fn style(self) -> Style {
        let style = Style::new();
        match self {
            Self::Plain => style,
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Busy => style.cyan(),
            Self::Warning => style.yellow(),
            Self::Bad => style.red(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Line(Vec<(Tone, String)>);

impl Line {
    /// A bar of `cells` cells, which is full only when `done` is `total`.
    pub(crate) fn bar(tone: Tone, done: usize, total: usize, cells: usize) -> Self {
        let full = (done.min(total) * cells).checked_div(total).unwrap_or(0);
        tone.on("█".repeat(full)) + Tone::Faint.on("░".repeat(cells - full))
    }

    /// In a terminal's columns.
    pub(crate) fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| measure_text_width(text)).sum()
    }

    pub(crate) fn padded(self, width: usize) -> Self {
        let missing = width.saturating_sub(self.width());
        self + " ".repeat(missing)
    }

    pub(crate) fn cropped(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let mut left = width.saturating_sub(1);
        let runs = self.0.into_iter().map(|(tone, text)| {
            let kept = console::truncate_str(&text, left, "").into_owned();
            left = left.saturating_sub(measure_text_width(&text));
            (tone, kept)
        });
        Self(runs.collect()) + "…"
    }

    pub(super) fn finish(&self, is_coloured: bool) -> String {
        let runs = self.0.iter().filter(|(_, text)| !text.is_empty());
        let paint = |(tone, text): &(Tone, String)| {
            tone.style().force_styling(is_coloured).apply_to(text).to_string()
        };
        runs.map(paint).collect::<String>().trim_end().to_owned()
    }
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Tone::Plain.on(text.as_ref())
    }
}

impl<T: Into<Self>> Add<T> for Line {
    type Output = Self;

    fn add(mut self, more: T) -> Self {
        self.0.extend(more.into().0);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_out() {
        let line = Line::from("a\x1b[2J\u{9b}\r\n\u{202e}é");
        assert_eq!(line.finish(true), r"a\u{1b}[2J\u{9b}\r\n\u{202e}é");
    }

    #[test]
    fn colour_is_added_only_on_request() {
        let line = Tone::Bad.on("x") + "y";
        assert_eq!([line.finish(false), line.finish(true)], ["xy", "\x1b[31mx\x1b[0my"]);
    }

    #[test]
    fn cropping_counts_columns() {
        assert_eq!((Line::from("日本語") + "abc").cropped(6).finish(false), "日本…");
    }
}
