//! Version requirements. Kernels such as `5.10.0-23-amd64` and distributions are not semver.

use std::{cmp::Ordering, fmt, str::FromStr};

use super::BadValue;
use crate::wire::{schema, stored_as_text};

/// Comparisons that must all hold, such as `>=5.4, <6.2`. Each compares as many numbers as it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VersionRange {
    text: String,
    bounds: Vec<(&'static [Ordering], Vec<u32>)>,
}

const RULE: &str = "must be comparisons such as \">=5.4\" or \">=5.4, <6.2\"";
const OPERATORS: [(&str, &[Ordering]); 5] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
];

stored_as_text!(VersionRange);
schema!(VersionRange, {
    "type": "string",
    "maxLength": 64,
    "x-kubernetes-validations": [{
        "rule": "(self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')",
        "message": RULE,
    }],
});

impl VersionRange {
    /// Reads the leading numbers of `release`. One that has none is in no range.
    pub fn contains(&self, release: &str) -> bool {
        let mut parts =
            release.trim_start_matches('v').split(|c: char| c != '.' && !c.is_ascii_digit());
        let numbers =
            parts.next().unwrap_or_default().split('.').map_while(|n| n.parse::<u32>().ok());
        numbers.clone().next().is_some()
            && self.bounds.iter().all(|(accepted, bound)| {
                let padded = numbers.clone().chain(std::iter::repeat(0)).take(bound.len());
                accepted.contains(&padded.cmp(bound.iter().copied()))
            })
    }
}

impl FromStr for VersionRange {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bound = |comparison: &str| {
            OPERATORS.iter().find_map(|(operator, accepted)| {
                let version = comparison.trim().strip_prefix(operator)?.trim();
                let numbers = version.split('.').map(|n| n.parse().ok()).collect::<Option<_>>()?;
                Some((*accepted, numbers))
            })
        };
        let bounds = text.split(',').map(bound).collect::<Option<_>>();
        Ok(Self { text: text.into(), bounds: bounds.ok_or_else(|| BadValue::new(text, RULE))? })
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distribution_kernels_compare_by_their_leading_numbers() {
        let range: VersionRange = ">=5.4, <=6.1".parse().unwrap();
        for inside in ["5.4.0", "5.10.0-23-amd64", "6.1.112+", "5.15.153.1-microsoft-standard"] {
            assert!(range.contains(inside), "{inside}");
        }
        for outside in ["4.18.0-553.el8_10.x86_64", "5.3.18", "6.2.0", "unknown"] {
            assert!(!range.contains(outside), "{outside}");
        }
    }
}
