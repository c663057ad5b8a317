//! One step for a file, link or folder, and what it does in each phase.

use std::{
    fs::File,
    io::{self, Write},
};

use serde::{Deserialize, Serialize};

use super::{
    held::Original,
    wanted::{Data, Wanted},
};
use crate::{
    resource::{
        Action, Footprint, Phase, Workspace,
        spares::{link_spare, put_back},
    },
    root::{Owner, Permissions},
    state::Item,
};

const ACL: &str = "system.posix_acl_access";
const CAPABILITIES: &str = "security.capability";
const FOLDER_MODE: u32 = 0o755;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Moves the plugin's own file out of a folder's way, or its folder out of a file's.
    Clear {
        path: String,
    },
    MakeFolder {
        path: String,
        owner: Option<Owner>,
    },
    GiveFolder {
        path: String,
        from: Owner,
        to: Owner,
    },
    Put {
        path: String,
        source: Source,
        replaces: bool,
    },
    Remove {
        path: String,
    },
    /// Removes a folder after the commit, if it is empty by then.
    Prune {
        path: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    Revision(Wanted),
    Original(Box<Original>),
}

impl Action for Step {
    fn run(&self, phase: Phase, at: &Workspace) -> io::Result<bool> {
        let (root, new, old) = (at.root, &at.spares.new, &at.spares.old);
        match (self, phase) {
            (Self::Clear { path }, Phase::Stage) => root.rename(path, old)?,
            (Self::Clear { path } | Self::Remove { path }, Phase::Undo) => {
                put_back(root, old, path)?
            }
            (Self::Clear { .. }, Phase::Finish) => root.remove_tree(old)?,

            (Self::MakeFolder { path, owner }, Phase::Stage) => {
                root.make_folder(path, FOLDER_MODE)?;
                root.set_owner(path, *owner)?;
            }
            (Self::MakeFolder { path, .. }, Phase::Undo)
            | (Self::Prune { path }, Phase::Finish) => root.remove_folder_if_empty(path)?,
            (Self::GiveFolder { path, to, .. }, Phase::Apply)
            | (Self::GiveFolder { path, from: to, .. }, Phase::Undo)
                if root.stat(path)?.is_some() =>
            {
                root.set_owner(path, Some(*to))?
            }

            (Self::Put { path, source, replaces }, Phase::Stage) => {
                source
                    .stage(replaces.then_some(path), at)
                    .map_err(|error| root.blame(path, error))?;
                if *replaces {
                    link_spare(root, path, old)?;
                }
            }
            (Self::Put { path, replaces, .. }, Phase::Apply) => {
                if *replaces && root.stat(old)?.is_none() {
                    root.rename(path, old)?;
                }
                root.rename(new, path)?;
            }
            (Self::Put { path, replaces, .. }, Phase::Undo) => {
                root.remove_file(new)?;
                if *replaces { put_back(root, old, path)? } else { root.remove_file(path)? }
            }

            // A service may delete its own file as it stops.
            (Self::Remove { path }, Phase::Apply) if root.stat(path)?.is_some() => {
                root.rename(path, old)?
            }
            (Self::Remove { .. } | Self::Put { replaces: true, .. }, Phase::Finish) => {
                root.remove_file(old)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn is_independent(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::Remove { .. })
    }

    fn describe(&self) -> Vec<String> {
        match self {
            Self::Put { path, source: Source::Original(_), .. } | Self::Remove { path } => {
                vec![format!("- {path}")]
            }
            Self::Put { path, replaces: true, .. } | Self::GiveFolder { path, .. } => {
                vec![format!("~ {path}")]
            }
            Self::Put { path, .. } => vec![format!("+ {path}")],
            Self::Clear { .. } | Self::MakeFolder { .. } | Self::Prune { .. } => Vec::new(),
        }
    }

    fn footprint(&self) -> Option<Footprint<'_>> {
        let plain = |path| Footprint { path, ..Footprint::default() };
        Some(match self {
            Self::Clear { path } | Self::GiveFolder { path, .. } | Self::Remove { path } => {
                plain(path)
            }
            Self::Prune { path } => Footprint { is_cleanup: true, ..plain(path) },
            Self::MakeFolder { path, .. } => {
                Footprint { bytes: Some(1), is_new: true, ..plain(path) }
            }
            Self::Put { path, source: Source::Original(original), .. } => {
                let size =
                    if let Item::File { content, .. } = original.item { content.len } else { 0 };
                Footprint { bytes: Some(size), ..plain(path) }
            }
            Self::Put { path, source: Source::Revision(Wanted { item, .. }), replaces } => {
                let (size, mode) = if let Item::File { content, mode } = item {
                    (content.len(), *mode)
                } else {
                    (0, 0)
                };
                Footprint {
                    bytes: Some(size),
                    is_program: mode & 0o111 != 0,
                    is_new: !replaces,
                    ..plain(path)
                }
            }
        })
    }
}

impl Source {
    /// Writes the new version under its spare name. A file takes the attributes of the one that it
    /// replaces, and an original has its own.
    fn stage(&self, replaced: Option<&String>, at: &Workspace) -> io::Result<()> {
        let (root, path) = (at.root, &at.spares.new);
        let (item, owner, mut attributes, originals) = match self.clone() {
            Self::Revision(Wanted { item, owner, .. }) => (item, owner, None, None),
            Self::Original(it) => {
                let pack = it.open_pack(&at.site.state, at.plugin)?;
                (it.item.map(Data::Packed), Some(it.owner), it.attributes, Some(pack))
            }
        };
        let (content, mode) = match item {
            Item::File { content, mode } => (content, mode),
            Item::Link { target } => {
                root.symlink(path, &target)?;
                return root.set_permissions(
                    path,
                    None,
                    &Permissions { mode: 0, owner, attributes },
                );
            }
            Item::Folder => return root.make_folder(path, FOLDER_MODE),
        };
        if let Some(replaced) = replaced.filter(|_| attributes.is_none()) {
            attributes = root.permissions(replaced)?.and_then(|it| it.attributes);
        }
        // Only its mode and owner say who may read a Secret.
        if let Self::Revision(Wanted { is_secret: true, .. }) = self {
            attributes.get_or_insert_default().remove(ACL);
        }
        if let Self::Revision(Wanted { capabilities: Some(hex), .. }) = self
            && Owner::sidecar().user == 0
        {
            attributes.get_or_insert_default().insert(CAPABILITIES.into(), hex.clone());
        }
        let mut file = root.create(path)?;
        match (content, originals.as_ref().or(at.pack)) {
            (Data::Text(text), _) => file.write_all(text.as_bytes())?,
            (Data::Packed(blob), Some(pack)) => pack.install(blob, &file)?,
            (_, None) => return Err(io::Error::other("the state folder has lost its copy")),
        }
        root.set_permissions(path, Some(&file), &Permissions { mode, owner, attributes })?;
        at.syncs_each.then_some(&file).map_or(Ok(()), File::sync_all)
    }
}
