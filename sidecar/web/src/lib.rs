//! Asks web servers and container registries, for nodes and for `kubectl refit`.

mod address;
mod error;
mod http;
mod manifest;
mod registry;
mod signatures;

pub use address::{is_same_origin, redacted};
pub use error::{Error, root_cause};
pub use http::{DOCUMENT, Get, STALL_TIMEOUT, Web, broken, document, refusal};
pub use manifest::{ImageConfig, Manifest};
pub use registry::{Repository, refuse_manifest};
pub use signatures::Signed;
