//! What a tree has at one path.

use serde::{Deserialize, Serialize};

/// `B` says where a file's content is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item<B> {
    File { content: B, mode: u32 },
    Link { target: String },
    Folder,
}

impl<B> Item<B> {
    pub fn map<C>(self, convert: impl FnOnce(B) -> C) -> Item<C> {
        match self {
            Self::File { content, mode } => Item::File { content: convert(content), mode },
            Self::Link { target } => Item::Link { target },
            Self::Folder => Item::Folder,
        }
    }
}
