//! A row of command-line flags in one string, such as `--v=2 --node-ip 10.0.0.1`.

use std::ops::Range;

use refit_api::flag_name;

/// Each flag with the words that follow it. Blanks between quotes divide nothing.
fn spans(row: &str) -> Vec<Range<usize>> {
    let (mut spans, mut quote, mut is_between) = (Vec::<Range<usize>>::new(), None, true);
    for (at, c) in row.char_indices() {
        if c.is_whitespace() && quote.is_none() {
            is_between = true;
            continue;
        }
        if "'\"".contains(c) && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        let end = at + c.len_utf8();
        match spans.last_mut() {
            // A flag with an `=` has its value already.
            Some(last) if !is_between || (c != '-' && !row[last.clone()].contains('=')) => {
                last.end = end
            }
            _ => spans.push(at..end),
        }
        is_between = false;
    }
    spans
}

/// The flags of these names, as they are spelled.
pub(crate) fn named<'a>(row: &'a str, names: &[String]) -> Vec<&'a str> {
    let all = spans(row).into_iter().map(|span| &row[span]);
    all.filter(|flag| names.contains(&flag_name(flag))).collect()
}

/// The row with `flags` in place of those that have one of the names. New ones go last.
pub(crate) fn merged(row: &str, names: &[String], mut flags: Vec<&str>) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for span in spans(row) {
        let (gap, old, name) =
            (&row[done..span.start], &row[span.clone()], flag_name(&row[span.clone()]));
        let new = flags.iter().position(|it| flag_name(it) == name).map(|at| flags.remove(at));
        if let Some(flag) = new.or((!names.contains(&name)).then_some(old)) {
            result += if result.is_empty() && done > 0 { "" } else { gap };
            result += flag;
        }
        done = span.end;
    }
    for flag in flags {
        result += if result.is_empty() { "" } else { " " };
        result += flag;
    }
    result + &row[done..]
}
