//! Numbers of nodes: a count, or a share of some total.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::BadValue;
use crate::wire::{IntOrString, if_int, schema, stored_as_text};

/// From 1% to 100%.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(pub(crate) u8);

const PERCENT_RULE: &str = "must be a whole percentage from 1% to 100%";
const AMOUNT_RULE: &str = "must be a count of at least 1, or a whole percentage from 1% to 100%";

stored_as_text!(Percent);
schema!(Percent, {
    "type": "string",
    "maxLength": 8,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^([1-9][0-9]?|100)%$')",
        "message": PERCENT_RULE,
    }],
});

impl Percent {
    /// Rounds up, so that no share of a non-empty total is nothing.
    pub fn of(self, total: usize) -> usize {
        (total * usize::from(self.0)).div_ceil(100)
    }
}

impl FromStr for Percent {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.strip_suffix('%').map(str::parse) {
            Some(Ok(percent @ 1..=100)) => Ok(Self(percent)),
            _ => Err(BadValue::new(text, PERCENT_RULE)),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// A count of nodes, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum Amount {
    Count(u32),
    Share(Percent),
}

schema!(Amount, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 8,
    "pattern": "^(([1-9][0-9]?|100)%|[1-9][0-9]*)$",
    "x-kubernetes-validations": [{"rule": if_int("self >= 1"), "message": AMOUNT_RULE}],
});

impl Amount {
    pub const A_TENTH: Self = Self::Share(Percent(10));

    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Share(percent) => percent.of(total),
        }
    }
}

impl TryFrom<IntOrString> for Amount {
    type Error = BadValue;

    fn try_from(typed: IntOrString) -> Result<Self, BadValue> {
        let text = match typed {
            IntOrString::Int(count) => count.to_string(),
            IntOrString::String(text) => text,
        };
        match text.parse() {
            Ok(count @ 1..) => Ok(Self::Count(count)),
            _ => text.parse().map(Self::Share).map_err(|_| BadValue::new(text, AMOUNT_RULE)),
        }
    }
}

impl From<Amount> for IntOrString {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Int(count.into()),
            Amount::Share(percent) => Self::String(percent.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn percentages_round_up() {
        let tenth: Amount = from_value(json!("10%")).unwrap();
        assert_eq!([0, 1, 10, 11].map(|total| tenth.of(total)), [0, 1, 1, 2]);
    }

    #[test]
    fn an_amount_that_would_stall_a_rollout_is_refused() {
        for typed in [json!(0), json!(-1), json!("0%"), json!("101%"), json!("ten")] {
            assert!(from_value::<Amount>(typed).unwrap_err().to_string().contains(AMOUNT_RULE));
        }
    }
}
