//! Downloads artifacts from peers, serves them to peers, and stages them before the node's turn.

mod artifacts;
mod channel;
mod sources;
mod staging;

use std::{mem::replace, sync::Arc};

use axum::Router;
use prometheus::{IntCounter, IntCounterVec, Registry, opts};
use refit_api::{NodeCapabilitySpec, NodeClass};
use refit_host::{Host, Throttle};
use refit_protocol::VerifyingKey;
use refit_service::{ApiClock, register};
use tokio::sync::{mpsc, watch};

pub(crate) use self::channel::{Caller, Channel};
use self::{
    artifacts::ArtifactServer,
    sources::{BadHolder, Sources},
    staging::{Stager, StagingInput},
};
use crate::options::Options;

pub(crate) struct Sharing {
    pub(crate) sources: Sources,
    pub(crate) bad_holders: mpsc::UnboundedReceiver<BadHolder>,
    operator_keys: watch::Sender<Vec<VerifyingKey>>,
    staging: watch::Sender<StagingInput>,
}

impl Sharing {
    /// With no channel, it only counts downloads.
    pub(crate) fn new(
        options: &Options,
        channel: Option<Channel>,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let fetched = opts!("refit_artifact_fetched_bytes_total", "Artifacts' bytes downloaded.");
        let fetched = register(registry, IntCounterVec::new(fetched, &["source"]))?;
        let (report_bad_holder, bad_holders) = mpsc::unbounded_channel();
        let sources = Sources {
            channel,
            bandwidth: options.bandwidth,
            from_origin: fetched.with_label_values(&["Origin"]),
            from_peers: fetched.with_label_values(&["Peer"]),
            bad_holders: report_bad_holder,
        };
        let (staging, operator_keys) = (watch::Sender::default(), watch::Sender::default());
        Ok(Self { sources, bad_holders, operator_keys, staging })
    }

    /// Starts to stage into the host's cache, and gives the routes that serve it on the channel.
    pub(crate) fn serve(
        &self,
        options: &Options,
        host: &Host,
        clock: ApiClock,
        registry: &Registry,
    ) -> prometheus::Result<Router> {
        let Self { sources, operator_keys, staging, .. } = self;
        let served = opts!("refit_artifact_served_bytes_total", "Artifacts' bytes sent to peers.");
        let served = register(registry, IntCounter::with_opts(served))?;
        if sources.channel.is_some() {
            let guardrails = options.settings().guardrails;
            let stager = Stager { host: host.clone(), sources: sources.clone(), guardrails };
            tokio::spawn(stager.run(staging.subscribe()));
        }
        // All uploads share one cap. The node's class decides which, and a label can change that.
        let throttle = |class| Throttle::new(options.bandwidth.bytes_per_second(class));
        let (on_edge, elsewhere) = (throttle(NodeClass::Edge), throttle(NodeClass::Server));
        let (staging, found) = (staging.subscribe(), host.probe().class);
        let throttle = move || match staging.borrow().class.unwrap_or(found) {
            NodeClass::Edge => on_edge.clone(),
            _ => elsewhere.clone(),
        };
        Ok(ArtifactServer::routes(
            host.clone(),
            clock,
            operator_keys.subscribe(),
            served,
            Arc::new(throttle),
        ))
    }

    pub(crate) fn observe(&self, spec: &NodeCapabilitySpec) {
        let keys = spec.operator_keys.iter().filter_map(|key| key.parse().ok());
        self.operator_keys.send_replace(keys.collect());
        self.staging.send_modify(|it| (it.entries, it.class) = (spec.staging.clone(), spec.class));
    }

    /// A node downloads one thing at a time, so staging must make way for a task.
    pub(crate) fn set_has_task(&self, has_task: bool) {
        self.staging.send_if_modified(|it| replace(&mut it.has_task, has_task) != has_task);
    }
}
