//! The state folder: its lock, its format, and one folder for each plugin.

mod archive;
mod displaced;
mod folder;
mod pack;
pub(crate) mod paths;
mod reserve;
mod revision;

pub(crate) use archive::{Archive, Archives};
pub use folder::OpenError;
pub(crate) use folder::{State, is_damage};
pub(crate) use pack::{Blob, CopyError, Pack, PackWriter};
pub(crate) use revision::{Item, Layout, Manifest, Revision};
