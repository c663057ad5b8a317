//! Finds the signatures that `cosign sign` has attached to an image, and reads what they vouch for.

use base64::{Engine, prelude::BASE64_STANDARD};
use refit_api::Digest;
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{error::Error, http, manifest::Manifest, registry::Repository};

const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// The same key may have attested other things of an image, such as a scan that it failed.
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
/// The most signatures that are read in each of cosign's two formats.
const MAX_SIGNATURES: usize = 32;

/// A message, and someone's signature of it in base64. Nobody has checked that yet.
#[derive(Debug, Serialize, Deserialize)]
pub struct Signed {
    pub message: String,
    pub signature: String,
}

impl Signed {
    /// A DSSE envelope is signed together with its type and the lengths of both.
    fn of_bundle(bundle: &[u8]) -> Option<Self> {
        let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
        let payload =
            String::from_utf8(BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?).ok()?;
        let kind = envelope["payloadType"].as_str()?;
        let message = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
        Some(Self { message, signature: envelope["signatures"][0]["sig"].as_str()?.into() })
    }

    /// Whether the message says that the image is signed, in the words of cosign 2 or of cosign 3.
    pub fn vouches_for(&self, image: &Digest) -> bool {
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        if let ["DSSEv1", _, STATEMENT, _, payload] =
            self.message.splitn(5, ' ').collect::<Vec<_>>()[..]
        {
            let statement = json(payload);
            let mut subjects = statement["subject"].as_array().into_iter().flatten();
            return statement["predicateType"] == PREDICATE
                && subjects.any(|it| it["digest"][image.algorithm().name()] == *image.hex());
        }
        json(&self.message)["critical"]["image"]["docker-manifest-digest"] == image.to_string()
    }
}

impl Repository<'_> {
    pub async fn signatures(&self, image: &Digest) -> Result<Vec<Signed>, Error> {
        let (tag, mut found) = (image.to_string().replace(':', "-"), Vec::new());
        let blob = async |digest: &Digest| http::document(self.blob(digest, 0).await?).await;
        // cosign 2 keeps them under a tag.
        let tagged = if_present(self.manifest(&format!("{tag}.sig")).await?).await?;
        for layer in tagged.iter().flat_map(|it| &it.layers).rev().take(MAX_SIGNATURES) {
            if let Some(signature) = layer.annotations.get(ANNOTATION).cloned() {
                let message = String::from_utf8_lossy(&blob(&layer.digest).await?).into();
                found.push(Signed { message, signature });
            }
        }
        // cosign 3 makes them referrers, which an older registry lists under a tag too.
        let index = match self.referrers(image).await? {
            answer if answer.status() == StatusCode::OK => if_present(answer).await?,
            _ => if_present(self.manifest(&tag).await?).await?,
        };
        for referrer in index.iter().flat_map(|it| &it.manifests).rev().take(MAX_SIGNATURES) {
            let manifest = if_present(self.manifest(&referrer.digest.to_string()).await?).await?;
            let mut layers = manifest.iter().flat_map(|it| &it.layers);
            // An attestation can be larger than a signature ever is.
            let bundle =
                layers.find(|it| it.media_type.starts_with(BUNDLE) && it.size <= http::DOCUMENT);
            if let Some(bundle) = bundle {
                found.extend(Signed::of_bundle(&blob(&bundle.digest).await?));
            }
        }
        Ok(found)
    }
}

async fn if_present(response: Response) -> Result<Option<Manifest>, Error> {
    match response.status() {
        StatusCode::NOT_FOUND => Ok(None),
        _ => Ok(Manifest::parse(&http::document(response).await?).ok()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_signature_of_this_very_image_vouches_for_it() {
        let (image, other) = (Digest::sha256(b"a"), Digest::sha256(b"b"));
        let bundle = |predicate| {
            let statement = json!({"predicateType": predicate, "subject": [{"digest": {"sha256": image.hex()}}]});
            let payload = BASE64_STANDARD.encode(statement.to_string());
            let envelope =
                json!({"payload": payload, "payloadType": STATEMENT, "signatures": [{"sig": ""}]});
            Signed::of_bundle(json!({"dsseEnvelope": envelope}).to_string().as_bytes()).unwrap()
        };
        assert!(bundle(PREDICATE).vouches_for(&image) && !bundle(PREDICATE).vouches_for(&other));
        assert!(!bundle("https://example.com/scan").vouches_for(&image));
    }
}
