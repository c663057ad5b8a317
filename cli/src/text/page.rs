//! Lines, paragraphs and tables, fitted to a width.

use anyhow::Result;
use serde::Serialize;

use super::{Line, Tone};

/// The width of bars and grids when the output is not a terminal.
const USUAL_WIDTH: usize = 80;
const NARROWEST_TEXT: usize = 16;
const GUTTER: usize = 2;

/// A command's answer, for people and for programs.
pub(crate) trait Report: Serialize {
    fn render(&self, _: &mut Page) {}

    /// YAML to print as it is, in place of a page, which would trim and wrap its lines.
    fn document(&self) -> Option<&str> {
        None
    }

    /// If this is an error, the command fails with it after it has shown the report.
    fn exit_status(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Page {
    /// `None` in a pipe, where no text is wrapped, so that it can be searched.
    width: Option<usize>,
    lines: Vec<Line>,
}

impl Page {
    pub(crate) fn new(width: Option<usize>) -> Self {
        Self { width, lines: Vec::new() }
    }

    pub(crate) fn of(report: &impl Report, width: Option<usize>) -> Self {
        let mut page = Self::new(width);
        report.render(&mut page);
        page
    }

    pub(crate) fn width(&self) -> usize {
        self.width.unwrap_or(USUAL_WIDTH)
    }

    pub(crate) fn line(&mut self, line: impl Into<Line>) {
        self.lines.push(line.into());
    }

    pub(crate) fn heading(&mut self, title: &str) {
        self.line("");
        self.line(Tone::Strong.on(title));
    }

    /// Every line of `text` starts to the right of `label`, so none can pass for another label.
    pub(crate) fn paragraph(&mut self, label: impl Into<Line>, text: &str) {
        let mut label = label.into();
        let indent = label.width();
        for line in text.trim_end().split('\n') {
            self.flow(label, line.split(' ').map(Line::from), 1);
            label = Line::default().padded(indent);
        }
    }

    /// Puts `pieces` to the right of `label`, `gap` apart, and breaks lines between them.
    pub(crate) fn flow(&mut self, label: Line, pieces: impl IntoIterator<Item = Line>, gap: usize) {
        let indent = label.width();
        let room =
            self.width.map_or(usize::MAX, |it| it.saturating_sub(indent).max(NARROWEST_TEXT));
        let (mut line, mut used) = (label, None);
        for piece in pieces {
            let start = match used {
                None => 0,
                Some(used) if used + gap + piece.width() <= room => {
                    line = line + " ".repeat(gap);
                    used + gap
                }
                Some(_) => {
                    self.line(std::mem::replace(&mut line, Line::default().padded(indent)));
                    0
                }
            };
            used = Some(start + piece.width());
            line = line + piece;
        }
        self.line(line);
    }

    /// As kubectl prints one: a row is never wrapped or cut.
    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [Line; N]>,
    ) {
        let header = header.map(|title| Tone::Strong.on(title));
        let rows: Vec<_> = std::iter::once(header).chain(rows).collect();
        let widths: [usize; N] =
            std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
        for row in rows {
            let cells =
                row.into_iter().zip(widths).map(|(cell, width)| cell.padded(width + GUTTER));
            self.line(cells.fold(Line::default(), |line, cell| line + cell));
        }
    }

    /// Cuts what would not fit a screen of this width and height.
    pub(crate) fn crop(&mut self, height: usize) {
        if self.lines.len() > height {
            let hidden = self.lines.split_off(height.saturating_sub(1)).len();
            self.line(Tone::Faint.on(format!("… {hidden} more lines")));
        }
        let width = self.width();
        self.lines = self.lines.drain(..).map(|line| line.cropped(width)).collect();
    }

    pub(crate) fn finish(&self, is_coloured: bool) -> String {
        self.lines.iter().map(|line| line.finish(is_coloured) + "\n").collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paragraph_hangs_from_its_label_and_wraps_only_on_a_terminal() {
        let shown = |width| {
            let mut page = Page::new(width);
            page.paragraph("Why  ", "one two three four five\nsix");
            page.finish(false)
        };
        assert_eq!(shown(Some(24)), "Why  one two three four\n     five\n     six\n");
        assert_eq!(shown(None), "Why  one two three four five\n     six\n");
    }

    #[test]
    fn a_table_is_aligned_and_a_screen_is_never_overrun() {
        let mut page = Page::new(Some(16));
        page.table(["A", "B"], [["long", "x"], ["y", "z"]].map(|row| row.map(Line::from)));
        assert_eq!(page.finish(false), "A     B\nlong  x\ny     z\n");
        page.crop(2);
        assert_eq!(page.finish(false), "A     B\n… 2 more lines\n");
    }
}
