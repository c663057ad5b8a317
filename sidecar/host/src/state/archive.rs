//! The `.deb` and `.rpm` files in revisions' packs.

use serde::{Deserialize, Serialize};

use super::{
    folder::State,
    pack::{Blob, Pack},
};
use crate::package::{Before, Package};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub(crate) package: Package,
    pub(crate) blob: Blob,
    /// What the host had before, if the revision installs this package. `None` for a version that
    /// is kept only to go back to.
    pub(crate) before: Option<Before>,
    /// The name of the artifact that it is.
    pub(crate) artifact: Option<String>,
}

impl Archive {
    pub(crate) fn is(&self, id: &str, version: &str) -> bool {
        self.package.version == version && self.package.id() == id
    }
}

/// The package files of several packs.
pub(crate) struct Archives(Vec<(Pack, Vec<Archive>)>);

impl Archives {
    /// A pack that is missing or damaged has none.
    pub(crate) fn of(state: &State, packs: impl IntoIterator<Item = String>) -> Self {
        #[derive(Deserialize)]
        struct Index {
            packages: Vec<Archive>,
        }
        let open = |path: String| {
            let pack = Pack(state.root.open_file(&path).ok()?);
            pack.index().ok().map(|Index { packages }| (pack, packages))
        };
        Self(packs.into_iter().filter_map(open).collect())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Archive> {
        self.0.iter().flat_map(|it| &it.1)
    }

    pub(crate) fn find(&self, id: &str, version: &str) -> Option<(&Pack, &Archive)> {
        self.0
            .iter()
            .find_map(|(pack, all)| Some((pack, all.iter().find(|it| it.is(id, version))?)))
    }
}
