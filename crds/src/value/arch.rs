//! Processor architectures.

use std::{fmt, str::FromStr};

use super::BadValue;
use crate::wire::{schema, stored_as_text};

/// An architecture, displayed as Kubernetes names it. `uname -m` spellings are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(&'static str);

/// Each name, followed by its other spellings.
const SPELLINGS: [&[&str]; 6] = [
    &["amd64", "x86_64"],
    &["arm64", "aarch64"],
    &["arm", "armv7l", "armv7"],
    &["ppc64le"],
    &["riscv64"],
    &["s390x"],
];

stored_as_text!(Arch);
schema!(Arch, { "type": "string", "enum": SPELLINGS.concat() });

impl Arch {
    pub const AMD64: Self = Self("amd64");
    pub const ARM64: Self = Self("arm64");
}

impl FromStr for Arch {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        SPELLINGS
            .iter()
            .find(|spellings| spellings.contains(&text))
            .map(|spellings| Self(spellings[0]))
            .ok_or_else(|| BadValue::new(text, "is not an architecture that Kubernetes runs on"))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
