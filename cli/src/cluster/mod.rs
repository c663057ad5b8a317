//! The cluster, as one user may see it.

mod client;
mod connection;
mod leader;
mod view;

pub(crate) use self::{
    client::{Cluster, is_denied, no_release, refusal, write_params},
    connection::Access,
    view::{View, refuse_invalid},
};
