//! The local cluster, which needs no root: a real control plane with the real chart, and the
//! operator and the sidecars as plain processes. Each node is an address and a folder.

mod cluster;
mod fleet;
mod history;
mod holder;
mod node;
mod release;
pub mod standing;
mod tasks;
mod trail;

pub use cluster::{Cluster, Launch, MAX_NODES, PATIENCE, removal_task};
pub(crate) use cluster::{node_object, token};
pub use fleet::{FLEET_LABEL, Fleet};
pub use history::History;
pub use node::{Node, Server, Snapshot, page};
pub use release::{GATE, Spec, VERSION_FILE};
pub use trail::AuditWebhook;
