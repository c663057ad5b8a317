//! How key material is made and parsed.

use aws_lc_rs::rand;
use base64::prelude::{BASE64_STANDARD, Engine};

/// The only secret that is stored; every key derives from one.
pub(crate) type Seed = [u8; 32];

/// Why some bytes or text are not a key or a signature.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("it is not base64")]
    Encoding,
    #[error("it has {found} bytes instead of {expected}")]
    Length { expected: usize, found: usize },
    #[error("it is a low-order X25519 point, which would give a guessable pair key")]
    Weak,
}

/// Bytes that nobody can predict, for keys and nonces.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).expect("AWS-LC aborts rather than report a failed random source");
    bytes
}

pub(crate) fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], KeyError> {
    bytes.try_into().map_err(|_| KeyError::Length { expected: N, found: bytes.len() })
}

pub(crate) fn from_base64<const N: usize>(text: &str) -> Result<[u8; N], KeyError> {
    exactly(&BASE64_STANDARD.decode(text).map_err(|_| KeyError::Encoding)?)
}

/// Serde stops at arrays of 32, so 64-byte values are kept as two halves.
pub(crate) fn halves(bytes: [u8; 64]) -> [[u8; 32]; 2] {
    let (halves, _) = bytes.as_chunks();
    [halves[0], halves[1]]
}
