//! Strict parsing. A newer Refit may have written fields that this one does not know, and to ignore
//! them would apply only part of a change.

use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Unreadable {
    pub field: String,
    pub cause: String,
}

/// Parses a value, and fails on any field or variant that this version does not know.
pub fn read_whole<T: DeserializeOwned>(stored: &Value) -> Result<T, Unreadable> {
    let mut unknown = None;
    // `?` is how the path shows a step into an `Option`.
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string().replace(".?", ""));
    let value =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(stored, &mut note))
            .map_err(|error| Unreadable {
                field: error.path().to_string(),
                cause: error.inner().to_string(),
            })?;
    let cause = concat!("Refit ", env!("CARGO_PKG_VERSION"), " does not know this field");
    unknown.map_or(Ok(value), |field| Err(Unreadable { field, cause: cause.into() }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Content, PluginReleaseSpec};

    #[test]
    fn a_field_or_a_kind_from_a_newer_version_is_refused_by_name() {
        let file = |body| json!({"path": "/a", "body": body});
        let refusal = |content| read_whole::<Content>(&content).unwrap_err().to_string();
        assert!(read_whole::<Content>(&json!({"files": [file(json!({"text": ""}))]})).is_ok());
        assert!(refusal(json!({"files": [file(json!({"fifo": ""}))]})).contains("`fifo`"));
        let nested = json!({"collector": {"command": ["a"], "user": "b"}});
        assert!(refusal(nested).starts_with("collector.user: Refit "));

        let spec = json!({"version": "1", "files": [{"path": "/a", "content": "", "acl": ""}]});
        let refusal = PluginReleaseSpec::parse(&spec).unwrap_err().to_string();
        assert!(refusal.contains("acl") && refusal.contains("does not know"), "{refusal}");
    }
}
