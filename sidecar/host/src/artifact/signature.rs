//! Pure: checks what `cosign sign-blob --key` wrote against the hashes of a download, and what
//! `cosign sign` did against its message.

use aws_lc_rs::{
    digest::{Algorithm, SHA256, SHA384, SHA512},
    signature::{self as schemes, ParsedPublicKey, VerificationAlgorithm},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use refit_api::Reason;
use refit_web::Signed;
use serde_json::Value;

use super::hashes::Hashes;
use crate::Failure;

/// cosign 2.6 and 3 choose the hash by the curve. Earlier ones sign a SHA-256 with every key.
const SCHEMES: [(&dyn VerificationAlgorithm, &Algorithm); 6] = [
    (&schemes::ECDSA_P256_SHA256_ASN1, &SHA256),
    (&schemes::ECDSA_P384_SHA384_ASN1, &SHA384),
    (&schemes::ECDSA_P384_SHA256_ASN1, &SHA256),
    (&schemes::ECDSA_P521_SHA512_ASN1, &SHA512),
    (&schemes::ECDSA_P521_SHA256_ASN1, &SHA256),
    (&schemes::RSA_PKCS1_2048_8192_SHA256, &SHA256),
];

/// Where the Sigstore bundle, and the older one of cosign 2, keep the signature.
const IN_BUNDLES: [&str; 2] = ["/messageSignature/signature", "/base64Signature"];

/// A public key, parsed for each signature scheme that fits it.
pub(super) struct Signer(Vec<(ParsedPublicKey, &'static Algorithm)>);

impl Signer {
    pub(super) fn parse(pem: &str) -> Result<Self, Failure> {
        let body = pem.split("-----").nth(2).unwrap_or_default();
        let der = decode(body.as_bytes()).unwrap_or_default();
        let parsed = |(scheme, hash)| Some((ParsedPublicKey::new(scheme, &der).ok()?, hash));
        let ways: Vec<_> = SCHEMES.into_iter().filter_map(parsed).collect();
        if ways.is_empty() {
            return Err(bad("signature.publicKey is no ECDSA or RSA key in PEM; use cosign.pub"));
        }
        Ok(Self(ways))
    }

    /// What [`Self::verify`] needs to know of a download.
    pub(super) fn hashes(&self) -> impl Iterator<Item = &'static Algorithm> {
        self.0.iter().map(|(_, hash)| *hash)
    }

    pub(super) fn has_signed(&self, Signed { message, signature }: &Signed) -> bool {
        let signature = decode(signature.as_bytes()).unwrap_or_default();
        self.0.iter().any(|(key, _)| key.verify_sig(message.as_bytes(), &signature).is_ok())
    }

    /// Returns the signature in base64. Of a bundle only the signature is used, since the digest
    /// and key in it come from the same untrusted source.
    pub(super) fn verify(&self, document: &[u8], hashes: &Hashes) -> Result<Vec<u8>, Failure> {
        let signature = extract(document)?;
        let is_signed = self.0.iter().any(|(key, hash)| {
            hashes.by(hash).is_some_and(|hash| key.verify_digest_sig(&hash, &signature).is_ok())
        });
        if is_signed {
            return Ok(BASE64_STANDARD.encode(signature).into());
        }
        Err(bad(&format!("it is no signature of {} by signature.publicKey", hashes.wanted())))
    }
}

/// A detached signature is base64, or with `--b64=false` the bytes themselves.
fn extract(document: &[u8]) -> Result<Vec<u8>, Failure> {
    let Ok(bundle @ Value::Object(_)) = serde_json::from_slice(document) else {
        return Ok(decode(document).unwrap_or_else(|| document.into()));
    };
    let signature = IN_BUNDLES.iter().find_map(|place| bundle.pointer(place)?.as_str());
    signature
        .and_then(|signature| decode(signature.as_bytes()))
        .ok_or_else(|| bad("the bundle has no signature of a blob; make it with cosign sign-blob"))
}

fn decode(base64: &[u8]) -> Option<Vec<u8>> {
    let unbroken: Vec<_> = base64.iter().copied().filter(|b| !b.is_ascii_whitespace()).collect();
    BASE64_STANDARD.decode(unbroken).ok()
}

fn bad(message: &str) -> Failure {
    Failure::new(Reason::BadSignature, message)
}
