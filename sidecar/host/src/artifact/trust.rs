//! The certificate authorities that downloads trust. The sidecar's image has none of its own.

use std::{env, fs};

use refit_api::Access;
use reqwest::Certificate;

use crate::{Failure, site::Site};

/// Where Debian and Alpine, Red Hat (two), SUSE and the rest keep their bundle.
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The system's bundle, the sidecar's CA file and `SSL_CERT_FILE`, and the release's own `ca.crt`.
/// There may be none of them.
pub(super) fn authorities(site: &Site, access: &Access) -> Result<Vec<Certificate>, Failure> {
    let system = site.system_root()?;
    let mut bundles = Vec::from_iter(BUNDLES.iter().find_map(|path| system.read(path).ok()));
    bundles.extend(env::var_os("SSL_CERT_FILE").and_then(|path| fs::read(path).ok()));
    bundles.extend(access.certificate_authority.clone().map(String::into_bytes));
    if let Some(path) = &site.downloads.ca_file {
        let unreadable = |error| format!("cannot read the CA file {}: {error}", path.display());
        bundles.push(fs::read(path).map_err(|error| Failure::unavailable(unreadable(error)))?);
    }
    let text = String::from_utf8_lossy(&bundles.join(&b'\n')).into_owned();
    let blocks = text.split_inclusive("-----END CERTIFICATE-----");
    Ok(blocks.flat_map(|pem| Certificate::from_pem_bundle(pem.as_bytes())).flatten().collect())
}
