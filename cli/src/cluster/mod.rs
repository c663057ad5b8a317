//! Access to the cluster, with the permissions of the user who runs the command.

mod client;
mod connection;
mod leader;
mod view;

pub(crate) use self::{
    client::{Cluster, is_denied, no_release, refusal, status_of, write_params},
    connection::ConnectionOptions,
    view::{View, refuse_invalid},
};
