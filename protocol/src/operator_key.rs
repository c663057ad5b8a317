//! The operator's signing key.

use crate::key::{KeyError, Seed, exactly, random};
use crate::signed::{Signable, Signed, SigningKey, VerifyingKey};

/// The Ed25519 key with which the operator signs what it tells nodes.
pub struct OperatorKey {
    seed: Seed,
    signing: SigningKey,
}

impl OperatorKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self::from_seed(random())
    }

    /// The key that [`Self::to_bytes`] stored.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        exactly(bytes).map(Self::from_seed)
    }

    fn from_seed(seed: Seed) -> Self {
        Self { seed, signing: SigningKey::new(&seed) }
    }

    /// The secret, for storage.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.seed
    }

    /// The public half, for `spec.operatorKeys`.
    pub fn public(&self) -> VerifyingKey {
        self.signing.public()
    }

    /// Signs a message in its own domain.
    pub fn sign<T: Signable>(&self, message: T) -> Signed<T> {
        self.signing.sign(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_key_is_the_same_key() {
        let key = OperatorKey::generate();
        assert_eq!(OperatorKey::from_bytes(&key.to_bytes()).unwrap().public(), key.public());
        assert_eq!(key.public().to_string().parse(), Ok(key.public()));
        assert_ne!(OperatorKey::generate().public(), key.public());
    }

    #[test]
    fn damaged_keys_are_refused_with_the_cause() {
        let short = KeyError::Length { expected: 32, found: 3 };
        assert_eq!(OperatorKey::from_bytes(b"abc").err().as_ref(), Some(&short));
        assert_eq!("YWJj".parse::<VerifyingKey>(), Err(short));
        assert_eq!("not base64".parse::<VerifyingKey>(), Err(KeyError::Encoding));
    }
}
