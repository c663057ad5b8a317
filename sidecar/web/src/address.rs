//! Pure: the parts of a URL that say whom it reaches.

use reqwest::Url;

/// Without the credentials and the query, either of which can be a secret.
pub fn redacted(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), host_and_port(url), url.path())
}

pub(crate) fn host_and_port(url: &Url) -> &str {
    url.authority().rsplit('@').next().unwrap_or_default()
}

/// Unlike [`Url::origin`], this also works for `oci://`.
pub fn is_same_origin(a: &Url, b: &Url) -> bool {
    a.scheme() == b.scheme() && host_and_port(a).eq_ignore_ascii_case(host_and_port(b))
}
