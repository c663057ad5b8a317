//! Lengths of time, as people type them.

use std::{fmt, str::FromStr, time::Duration};

use super::BadValue;
use crate::wire::{schema, stored_as_text};

/// A length of time of up to a year, in whole milliseconds: `90s`, `1h30m`, `2d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(Duration);

const RULE: &str = "must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d";
const LONGEST: Duration = Duration::from_hours(366 * 24);
const UNITS: [(&str, u128); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

stored_as_text!(Span);
schema!(Span, {
    "type": "string",
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": "self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')",
        "message": RULE,
    }],
});

impl Span {
    pub const ZERO: Self = Self(Duration::ZERO);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000).min(LONGEST))
    }
}

impl FromStr for Span {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok()
            .filter(|duration| *duration <= LONGEST)
            .map(Self::from)
            .ok_or_else(|| BadValue::new(text, RULE))
    }
}

// Spelled out here because this text is hashed into revisions, and must never change.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (unit, millis) in UNITS {
            if left >= millis {
                write!(f, "{}{unit}", left / millis)?;
                left %= millis;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_lengths_have_one_spelling() {
        for (typed, stored) in
            [("90s", "1m30s"), ("48h", "2d"), ("1500ms", "1s500ms"), ("0m", "0s")]
        {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), stored);
        }
    }

    #[test]
    fn what_is_not_a_duration_is_refused() {
        for typed in ["", "10", "-5s", "400d", "1 month", "99999999999999999999s"] {
            assert_eq!(typed.parse::<Span>(), Err(BadValue::new(typed, RULE)));
        }
    }

    proptest::proptest! {
        #[test]
        fn every_span_reads_back(millis in 0..LONGEST.as_millis() as u64) {
            let span = Span::from(Duration::from_millis(millis));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }
}
