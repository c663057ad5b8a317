//! Where an artifact comes from. None of it is part of the revision.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

pub(super) const MAX_MIRRORS: usize = 16;

/// Where one digest can be downloaded from. Variables in the URLs are not yet expanded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mirrors {
    /// The digest that the download must have.
    pub digest: Digest,
    /// The URLs, in the order to try them.
    #[schemars(length(max = MAX_MIRRORS), inner(length(max = 2048)))]
    pub urls: Vec<String>,
    /// The cosign signature that it must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<SignatureSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignatureSource {
    /// The signer's public key, in PEM.
    #[schemars(length(max = 2048))]
    pub public_key: String,
    /// The detached signature or the bundle itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16_384))]
    pub inline: Option<String>,
    /// Where to download the signature if it is not inline, in the order to try.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MIRRORS), inner(length(max = 2112)))]
    pub urls: Vec<String>,
}
