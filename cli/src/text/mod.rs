//! Pure: lays out text for people. Nothing that enters a [`Line`] can steer a terminal.

mod line;
mod page;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::{
    line::{Line, Tone, is_dangerous},
    page::{Page, Report},
};

/// "1 node", "2 nodes".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub(crate) fn some_of(names: &[impl ToString], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(ToString::to_string).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A duration in its two largest units, such as `1h01m`.
pub(crate) fn short_duration(time: Duration) -> String {
    let seconds = time.as_secs();
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// In UTC, to the second.
pub(crate) fn time(at: Option<Timestamp>) -> String {
    or_dash(at.map(|at| format!("{at:.0}")))
}

/// A dash for a missing value. No cell of a table is empty, so scripts can split rows at white
/// space.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).filter(|it| !it.is_empty()).unwrap_or("-".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_and_times_are_shortened() {
        assert_eq!(some_of(&["a", "b"], 2), "a, b");
        assert_eq!(some_of(&["a", "b", "c"], 2), "a, b and 1 more");
        let lengths = [59, 61, 3660, 90_000].map(|it| short_duration(Duration::from_secs(it)));
        assert_eq!(lengths, ["59s", "1m01s", "1h01m", "1d01h"]);
    }
}
