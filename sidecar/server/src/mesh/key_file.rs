//! The node's key, kept in the state folder.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use refit_protocol::NodeKey;

use crate::store::replace;

const FILE: &str = "node.key";

/// The stored key, or on the first start a new one, which is on disk before anyone learns of it.
pub(crate) fn load_or_create_key(state_dir: &Path) -> anyhow::Result<NodeKey> {
    let path = state_dir.join(FILE);
    match fs::read(&path) {
        Ok(bytes) => NodeKey::from_bytes(&bytes).with_context(|| {
            format!("{} is damaged; delete it to give this node a new key", path.display())
        }),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let key = NodeKey::generate();
            let stored =
                fs::create_dir_all(state_dir).and_then(|()| replace(&path, &key.to_bytes()));
            stored.with_context(|| {
                format!("cannot write {}; --state-dir must be writable", path.display())
            })?;
            Ok(key)
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_key_is_private_and_outlives_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let state_dir = folder.path().join("state");
        let first = load_or_create_key(&state_dir).unwrap();
        assert_eq!(load_or_create_key(&state_dir).unwrap().public(), first.public());
        let mode = fs::metadata(state_dir.join(FILE)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }

    #[test]
    fn a_damaged_key_is_reported_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), "short").unwrap();
        let error = format!("{:#}", load_or_create_key(folder.path()).err().unwrap());
        assert!(error.contains("delete it") && error.contains("5 bytes instead of 32"), "{error}");
        assert_eq!(fs::read(folder.path().join(FILE)).unwrap(), b"short");
    }
}
