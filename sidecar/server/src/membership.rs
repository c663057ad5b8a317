//! Tells the mesh who its peers are, and remembers them.
//!
//! The peers are saved because a sidecar may start while a plugin cuts it off from the API server.
//! Only its peers can then tell it that the plugin is revoked.

use refit_api::{NodeCapability, NodeCapabilitySpec, Peer};
use serde::{Deserialize, Serialize};

use crate::{mesh::Mesh, store::Store};

pub(crate) struct Membership {
    mesh: Mesh,
    store: Store<Known>,
    /// What the mesh was last told.
    known: Option<Known>,
    has_used_saved: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    incarnation: u64,
    /// Only the fields that seldom change, so that a dispatch costs no write to the disk.
    spec: NodeCapabilitySpec,
}

impl Membership {
    pub(crate) fn new(mesh: Mesh, store: Store<Known>) -> Self {
        Self { mesh, store, known: None, has_used_saved: false }
    }

    pub(crate) async fn observe(&mut self, node: &NodeCapability, incarnation: u64) {
        self.mesh.set_incarnation(incarnation);
        self.mesh.observe(node);
        let spec = NodeCapabilitySpec {
            peers: node.spec.peers.clone(),
            roles: node.spec.roles.clone(),
            operator_keys: node.spec.operator_keys.clone(),
            ..NodeCapabilitySpec::default()
        };
        let known = Known { incarnation, spec };
        if self.known.as_ref() != Some(&known) {
            self.store.save(self.known.insert(known)).await;
        }
    }

    pub(crate) fn last_peers(&self) -> Vec<Peer> {
        self.store.load().map(|known| known.spec.peers).unwrap_or_default()
    }

    /// Falls back on the last start's peers, unless this one has seen the node's object.
    pub(crate) fn use_saved_peers(&mut self, node_name: &str) {
        if self.known.is_none()
            && !std::mem::replace(&mut self.has_used_saved, true)
            && let Some(Known { incarnation, spec }) = self.store.load()
        {
            tracing::info!(peers = spec.peers.len(), "using the peers of the last start");
            self.mesh.set_incarnation(incarnation);
            self.mesh.observe(&NodeCapability::new(node_name, spec));
        }
    }
}
