//! Content digests.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest;

use super::BadValue;
use crate::wire::{schema, stored_as_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Algorithm {
    Sha256,
    Sha512,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    pub fn implementation(self) -> &'static digest::Algorithm {
        match self {
            Self::Sha256 => &digest::SHA256,
            Self::Sha512 => &digest::SHA512,
        }
    }
}

/// `sha256:<hex>` or `sha512:<hex>`. Either case is read, and so is a line of `sha256sum`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest {
    algorithm: Algorithm,
    hex: String,
}

const RULE: &str = "must be sha256: and 64 hex digits, or sha512: and 128";

stored_as_text!(Digest);
schema!(Digest, {
    "type": "string",
    "maxLength": 400,
    "x-kubernetes-validations": [{
        "rule": r"self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')",
        "message": RULE,
    }],
});

impl Digest {
    /// From the output of `algorithm`.
    pub fn new(algorithm: Algorithm, output: digest::Digest) -> Self {
        Self { algorithm, hex: hex::encode(output) }
    }

    pub fn sha256(bytes: &[u8]) -> Self {
        Self::new(Algorithm::Sha256, digest::digest(&digest::SHA256, bytes))
    }

    /// The SHA-256 of a value's JSON, which is canonical as long as its maps are ordered.
    pub fn of_json(value: &impl serde::Serialize) -> Self {
        Self::sha256(
            &serde_json::to_vec(value).expect("the API's types have only text as map keys"),
        )
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn hex(&self) -> &str {
        &self.hex
    }

    /// Enough of the digest to tell things apart in a name.
    pub fn short(&self) -> &str {
        &self.hex[..10]
    }
}

impl FromStr for Digest {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let word = text.split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
        [Algorithm::Sha256, Algorithm::Sha512]
            .into_iter()
            .find_map(|algorithm| {
                let hex = word.strip_prefix(&format!("{}:", algorithm.name())).unwrap_or(&word);
                let length = hex::decode(hex).ok()?.len();
                (length == algorithm.implementation().output_len())
                    .then(|| Self { algorithm, hex: hex.into() })
            })
            .ok_or_else(|| BadValue::new(text, RULE))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), self.hex)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_read_however_it_was_pasted() {
        let digest = Digest::sha256(b"plugin");
        let hex = digest.hex();
        for typed in [digest.to_string().to_uppercase(), hex.into(), format!("{hex}  a.tgz\n")] {
            assert_eq!(typed.parse().as_ref(), Ok(&digest));
        }
    }

    #[test]
    fn a_digest_of_the_wrong_length_for_its_algorithm_is_refused() {
        let hex = Digest::sha256(b"plugin").hex;
        for typed in [format!("sha512:{hex}"), format!("sha256:{hex}{hex}"), hex[1..].into()] {
            assert_eq!(typed.parse::<Digest>(), Err(BadValue::new(&typed, RULE)));
        }
    }
}
