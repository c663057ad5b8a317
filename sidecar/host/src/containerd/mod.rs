//! The host's containerd. It is no kind of change of its own: it resolves to files, edits, a restart
//! and a check.

mod installation;
mod keys;
mod resolve;

pub(crate) use installation::Installation;
pub(crate) use keys::not_in_effect;
pub(crate) use resolve::resolve;
