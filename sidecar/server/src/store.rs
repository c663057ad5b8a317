//! One value in one JSON file of the state folder.
//!
//! Errors are only logged. These files just help a restart, and a node whose disk is full must
//! still be able to remove a plugin and report that.

use std::{
    fs::{self, File},
    io::{self, Write},
    marker::PhantomData,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

pub(crate) struct Store<T> {
    path: PathBuf,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, value: PhantomData }
    }

    pub(crate) fn load(&self) -> Option<T> {
        match fs::read(&self.path).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
            Ok(value) => Some(value),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                tracing::error!(path = %self.path.display(), %error, "going on without this file");
                None
            }
        }
    }

    /// The value is on the disk when this returns. A crash leaves the old one or the new.
    pub(crate) async fn save(&self, value: &T) {
        let (path, json) = (self.path.clone(), serde_json::to_vec(value));
        let saved = tokio::task::spawn_blocking(move || replace(&path, &json?)).await;
        if let Err(error) = saved.unwrap_or_else(|panic| Err(panic.into())) {
            tracing::error!(path = %self.path.display(), %error, "cannot save this file");
        }
    }
}

/// Only the owner can read the new file.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_missing_or_damaged_file_reads_as_nothing_and_can_be_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::<Vec<u8>>::new(folder.path().join("tasks.json"));
        assert_eq!(store.load(), None);
        fs::write(&store.path, "[1,").unwrap();
        assert_eq!(store.load(), None);
        store.save(&vec![1, 2]).await;
        assert_eq!(store.load(), Some(vec![1, 2]));
        let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(&store.path).unwrap());
        assert_eq!(mode & 0o777, 0o600);
    }
}
