//! Gives each download its holders and its bandwidth limit, counts its bytes, and reports holders
//! that serve wrong ones.

use anyhow::Result;
use axum::http::HeaderMap;
use prometheus::IntCounter;
use refit_api::{Digest, NodeClass, NodeName, Peer, Supply};
use refit_host::{Holder, Holders, News, Progress};
use tokio::sync::mpsc;

use super::{
    Channel,
    artifacts::{ARTIFACTS, TICKET},
};
use crate::options::Bandwidth;

/// A holder, and the digest for which it served other bytes.
pub(crate) type BadHolder = (NodeName, Digest);

#[derive(Clone)]
pub(crate) struct Sources {
    /// `None` while sharing is turned off.
    pub(super) channel: Option<Channel>,
    pub(super) bandwidth: Bandwidth,
    pub(super) from_origin: IntCounter,
    pub(super) from_peers: IntCounter,
    pub(super) bad_holders: mpsc::UnboundedSender<BadHolder>,
}

impl Sources {
    pub(crate) fn holders(&self, supply: Option<&Supply>, class: NodeClass) -> Holders {
        if supply.is_some_and(|it| it.holders.is_empty()) {
            return Holders::unseen();
        }
        let Some((channel, supply)) = self.channel.as_ref().zip(supply) else {
            return Holders::default();
        };
        let holder = |peer: &Peer| -> Result<Holder> {
            let mut headers = HeaderMap::new();
            headers.insert(TICKET, serde_json::to_string(&supply.ticket)?.try_into()?);
            let (client, root) = channel.client(peer, headers)?;
            Ok(Holder { name: peer.name.clone(), client, artifacts: root.join(ARTIFACTS)? })
        };
        let usable = supply.holders.iter().filter_map(|peer| {
            let skip = |error: &_| tracing::warn!(holder = %peer.name, "skipping it: {error:#}");
            holder(peer).inspect_err(skip).ok()
        });
        Holders::new(usable.collect(), self.bandwidth.bytes_per_second(class))
    }

    pub(crate) fn progress(&self, class: NodeClass) -> Progress {
        let Self { bandwidth, from_origin, from_peers, bad_holders, .. } = self.clone();
        Progress::capped(bandwidth.bytes_per_second(class)).reporting(move |news| match news {
            News::FromOrigin(bytes) => from_origin.inc_by(bytes),
            News::FromHolder(bytes) => from_peers.inc_by(bytes),
            News::Lie { holder, digest } => drop(bad_holders.send((holder, digest))),
        })
    }
}
