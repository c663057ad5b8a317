//! What the mesh's thread and its readers share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use refit_api::{NodeCapability, PluginName};
use refit_heartbeat::{BootId, Participant, Settings, Time};
use refit_protocol::NodeKey;
use tracing::{debug, warn};

pub(super) struct State {
    pub name: String,
    pub mesh: Participant,
    /// The role labels of this node and its peers.
    pub roles: BTreeMap<String, Vec<String>>,
    /// The plugins that this node has.
    pub plugins: Vec<PluginName>,
}

impl State {
    pub(super) fn new(name: &str, key: Arc<NodeKey>, settings: Settings) -> Self {
        Self {
            name: name.into(),
            mesh: Participant::new(name, key, BootId(refit_protocol::random()), settings),
            roles: BTreeMap::new(),
            plugins: Vec::new(),
        }
    }

    pub(super) fn observe(&mut self, now: Time, node: &NodeCapability) {
        let spec = &node.spec;
        for entry in self.mesh.observe(now, spec) {
            warn!("ignoring {entry}");
        }
        let peer_roles = spec.peers.iter().map(|peer| (peer.name.to_string(), peer.roles.clone()));
        self.roles = peer_roles.chain([(self.name.clone(), spec.roles.clone())]).collect();
        let plugins = node.status.iter().flat_map(|status| &status.plugins);
        self.plugins = plugins.map(|plugin| plugin.name.clone()).collect();
    }

    pub(super) fn receive(&mut self, now: Time, source: SocketAddr, packet: &[u8]) {
        // Anyone can cause these, so they are counted and kept out of the usual log.
        if let Err(reason) = self.mesh.receive(now, source, packet) {
            debug!(%source, "dropped a packet: {reason}");
        }
    }

    pub(super) fn active_peers(&self) -> usize {
        self.mesh.detector.peers().iter().filter(|peer| peer.is_alive()).count()
    }
}
