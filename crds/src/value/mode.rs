//! File modes.

use serde::{Deserialize, Serialize};

use super::BadValue;
use crate::wire::{IntOrString, if_int, schema};

/// Permission bits: `"0644"`, `"644"`, or YAML's octal `0644`, which arrives as the number 420.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub struct Mode(u32);

const RULE: &str = "must be an octal mode in quotes, such as \"0644\": Kubernetes reads an unquoted number as decimal";

/// Numbers that are valid modes, but far likelier to be octal typed without its leading zero.
const LOOKS_OCTAL: [i64; 4] = [400, 440, 444, 500];

schema!(Mode, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 8,
    "pattern": "^0?[0-7]{3,4}$",
    "x-kubernetes-validations": [{
        "rule": if_int(&format!("self >= 0 && self <= 511 && !(self in {LOOKS_OCTAL:?})")),
        "message": RULE,
    }],
});

impl Mode {
    pub fn bits(self) -> u32 {
        self.0
    }
}

impl TryFrom<IntOrString> for Mode {
    type Error = BadValue;

    fn try_from(typed: IntOrString) -> Result<Self, BadValue> {
        match typed {
            IntOrString::Int(bits @ 0..=0o777) if !LOOKS_OCTAL.contains(&bits) => {
                Ok(Self(bits as u32))
            }
            IntOrString::Int(bits) => Err(BadValue::new(bits, RULE)),
            IntOrString::String(text) => match u32::from_str_radix(&text, 8) {
                Ok(bits @ 0..=0o7777) if text.len() >= 3 => Ok(Self(bits)),
                _ => Err(BadValue::new(text, RULE)),
            },
        }
    }
}

impl From<Mode> for IntOrString {
    fn from(mode: Mode) -> Self {
        Self::String(format!("{:04o}", mode.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_clear_spelling_is_the_same_mode() {
        for typed in [json!(0o644), json!("644"), json!("0644")] {
            assert_eq!(from_value::<Mode>(typed).unwrap().bits(), 0o644);
        }
    }

    #[test]
    fn octal_typed_as_decimal_is_refused() {
        for typed in [json!(644), json!(755), json!(400), json!("rwx"), json!("0888")] {
            assert!(from_value::<Mode>(typed).unwrap_err().to_string().contains(RULE));
        }
    }
}
