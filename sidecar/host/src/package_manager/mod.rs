//! The host's apt, dnf or zypper. Only [`gather`] downloads; all else needs no network.

mod commands;
mod gather;
mod manager;
mod work_dir;

pub(crate) use gather::{gather, wishes};
pub(crate) use manager::{DATABASES, Manager};
pub(crate) use work_dir::WorkDir;
