//! The node's key, kept in the state folder.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use refit_protocol::NodeKey;

use crate::store::replace;

const FILE: &str = "node.key";

/// The stored key, or else a new one, which is on disk before it is used. The operator takes a new
/// key to mean that the node was set up again, and audits that.
pub(crate) fn load_or_create_key(state_dir: &Path) -> anyhow::Result<NodeKey> {
    let path = state_dir.join(FILE);
    match fs::read(&path).map(|bytes| NodeKey::from_bytes(&bytes)) {
        Ok(Ok(key)) => return Ok(key),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) if error.kind() != ErrorKind::IsADirectory => {
            return Err(error).with_context(|| format!("cannot read {}", path.display()));
        }
        _ => {
            tracing::error!(path = %path.display(), "the node's key is damaged, and is replaced");
            fs::rename(&path, state_dir.join(format!("damaged-{:08x}-{FILE}", fastrand::u32(..))))?;
        }
    }
    let key = NodeKey::generate();
    let stored = fs::create_dir_all(state_dir).and_then(|()| replace(&path, &key.to_bytes()));
    stored.with_context(|| {
        format!("cannot write {}; --state-dir must be writable", path.display())
    })?;
    Ok(key)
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
    fn a_damaged_key_is_set_aside_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), "short").unwrap();
        let key = load_or_create_key(folder.path()).unwrap();
        assert_eq!(load_or_create_key(folder.path()).unwrap().public(), key.public());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
