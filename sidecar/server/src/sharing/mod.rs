//! Artifacts from peers, for peers, and ahead of the node's turn.

mod channel;
mod shelf;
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
    shelf::Shelf,
    sources::{Lie, Sources},
    staging::{Agenda, Stager},
};
use crate::options::Options;

pub(crate) struct Sharing {
    pub(crate) sources: Sources,
    pub(crate) lies: mpsc::UnboundedReceiver<Lie>,
    operator_keys: watch::Sender<Vec<VerifyingKey>>,
    agenda: watch::Sender<Agenda>,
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
        let (report_lie, lies) = mpsc::unbounded_channel();
        let sources = Sources {
            channel,
            bandwidth: options.bandwidth,
            from_origin: fetched.with_label_values(&["Origin"]),
            from_peers: fetched.with_label_values(&["Peer"]),
            lies: report_lie,
        };
        let (agenda, operator_keys) = (watch::Sender::default(), watch::Sender::default());
        Ok(Self { sources, lies, operator_keys, agenda })
    }

    /// Starts to stage into the host's cache, and gives the routes that serve it on the channel.
    pub(crate) fn serve(
        &self,
        options: &Options,
        host: &Host,
        clock: ApiClock,
        registry: &Registry,
    ) -> prometheus::Result<Router> {
        let Self { sources, operator_keys, agenda, .. } = self;
        let served = opts!("refit_artifact_served_bytes_total", "Artifacts' bytes sent to peers.");
        let served = register(registry, IntCounter::with_opts(served))?;
        if sources.channel.is_some() {
            let guardrails = options.settings().guardrails;
            let stager = Stager { host: host.clone(), sources: sources.clone(), guardrails };
            tokio::spawn(stager.run(agenda.subscribe()));
        }
        // All uploads share one cap. The node's class decides which, and a label can change that.
        let throttle = |class| Throttle::new(options.bandwidth.bytes_per_second(class));
        let (on_edge, elsewhere) = (throttle(NodeClass::Edge), throttle(NodeClass::Server));
        let (agenda, found) = (agenda.subscribe(), host.probe().class);
        let throttle = move || match agenda.borrow().class.unwrap_or(found) {
            NodeClass::Edge => on_edge.clone(),
            _ => elsewhere.clone(),
        };
        Ok(Shelf::routes(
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
        self.agenda.send_modify(|it| (it.entries, it.class) = (spec.staging.clone(), spec.class));
    }

    /// A node downloads one thing at a time, so staging must make way for a task.
    pub(crate) fn set_has_task(&self, has_task: bool) {
        self.agenda.send_if_modified(|it| replace(&mut it.has_task, has_task) != has_task);
    }
}
