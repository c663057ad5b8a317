//! What a revision wants at each path.

use std::{borrow::Cow, collections::BTreeMap};

use refit_api::{Body, PinnedFile};
use refit_archive::{DEFAULT_MODE, path};
use serde::{Deserialize, Serialize};

use crate::{
    Failure,
    account::Accounts,
    root::Owner,
    site::Site,
    state::{Blob, Item, Manifest},
};

/// Borrowed wherever it can be, since a revision can have 200,000 of them.
pub(super) type Path<'a> = Cow<'a, str>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(super) item: Item<Data>,
    /// `None` is the sidecar's own user.
    pub(super) owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_secret: bool,
    /// Its file capabilities, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) capabilities: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Data {
    Packed(Blob),
    Text(String),
}

impl Data {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Packed(blob) => blob.len,
            Self::Text(text) => text.len() as u64,
        }
    }
}

impl Wanted {
    pub(super) fn is_folder(&self) -> bool {
        self.item == Item::Folder
    }
}

impl From<Item<Data>> for Wanted {
    fn from(item: Item<Data>) -> Self {
        Self { item, owner: None, is_secret: false, capabilities: None }
    }
}

/// The revision's own files, by their paths as typed. `files` are as tailored to this node.
pub(super) fn shipped<'a>(
    site: &Site,
    manifest: &'a Manifest,
    files: &'a [PinnedFile],
) -> Result<Vec<(Path<'a>, Wanted)>, Failure> {
    let is_needed = files.iter().any(|file| file.owner.is_some());
    let accounts = if is_needed { Accounts::read(&site.system_root()?) } else { None };
    let mut owners = BTreeMap::new();
    for file in files {
        let owner = accounts.as_ref().zip(file.owner.as_ref()).map(|(all, name)| all.find(name));
        let is_tree = matches!(file.body, Body::Artifact { .. });
        owners.insert(&*file.path, (owner.transpose()?, is_tree));
    }
    // An archive's files take the owner of the nearest destination above them.
    let owner_of = |path: &str| {
        let above = || path::ancestors(path).filter_map(|up| owners.get(up)).find(|it| it.1);
        owners.get(path).or_else(above)?.0
    };
    let secrets = files.iter().filter(|file| matches!(file.body, Body::Secret(_)));
    let secrets = Vec::from_iter(secrets.map(|file| &file.path));
    let wanted = |(path, item): (&'a String, &Item)| {
        let is_secret = secrets.contains(&path);
        (
            path.into(),
            Wanted {
                item: item.clone().map(Data::Packed),
                owner: owner_of(path),
                is_secret,
                capabilities: manifest.capabilities.get(path).cloned(),
            },
        )
    };
    // An archive need not list its folders.
    let folders = path::folders_above(manifest.layout.keys().filter(|_| accounts.is_some()));
    let owned = folders.into_iter().filter_map(|it| {
        Some((it.into(), Wanted { owner: Some(owner_of(it)?), ..Item::Folder.into() }))
    });
    let tailored = BTreeMap::from_iter(files.iter().filter_map(|file| match &file.body {
        Body::Text(text) if file.expand || !manifest.layout.contains_key(&file.path) => {
            let mode = file.mode.map_or(DEFAULT_MODE, |it| it.bits());
            let item = Item::File { content: Data::Text(text.clone()), mode };
            Some((Path::from(&file.path), Wanted { owner: owner_of(&file.path), ..item.into() }))
        }
        _ => None,
    }));
    let packed =
        Vec::from_iter(manifest.layout.iter().filter(|it| !tailored.contains_key(&**it.0)));
    Ok(packed.into_iter().map(wanted).chain(tailored).chain(owned).collect())
}
