//! A value that is text to the host, and that people type as a number when it is one.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::wire::{IntOrString, schema};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "IntOrString")]
pub struct Setting(String);

schema!(Setting, { "x-kubernetes-int-or-string": true, "maxLength": 1024 });

impl From<IntOrString> for Setting {
    fn from(typed: IntOrString) -> Self {
        match typed {
            IntOrString::Int(number) => Self(number.to_string()),
            IntOrString::String(text) => Self(text),
        }
    }
}

impl From<&str> for Setting {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Deref for Setting {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
