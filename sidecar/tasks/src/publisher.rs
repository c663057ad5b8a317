//! Keeps the stored status equal to the wanted one: one write at a time, and none for no change.

use std::time::Duration;

use refit_api::{NodeCapability, NodeCapabilityStatus};

use crate::{ApiError, Now, Request, retry::Retry};

#[derive(Debug)]
pub(crate) struct Publisher {
    sending: Option<NodeCapabilityStatus>,
    /// The last status sent and the server's answer, or `None` if it may not be what is stored.
    /// Both are kept, so that a field which the server prunes is not written again and again.
    written: Option<(NodeCapabilityStatus, Snapshot)>,
    watched: Snapshot,
    retry: Retry,
}

/// The sidecar's fields in one version of the object.
#[derive(Debug, Default)]
struct Snapshot {
    /// The resource version, to tell a watch that lags from a write that came after ours.
    version: u64,
    status: NodeCapabilityStatus,
}

impl From<&NodeCapability> for Snapshot {
    fn from(node: &NodeCapability) -> Self {
        let version = node.metadata.resource_version.as_ref().and_then(|text| text.parse().ok());
        let status = node.status.clone().unwrap_or_default();
        Self {
            version: version.unwrap_or_default(),
            status: NodeCapabilityStatus { liveness: None, ..status },
        }
    }
}

impl Publisher {
    pub(crate) fn new(retry: Retry) -> Self {
        Self { sending: None, written: None, watched: Snapshot::default(), retry }
    }

    pub(crate) fn observe(&mut self, node: &NodeCapability, now: Now) {
        self.watched = node.into();
        self.notice_overwrite(now);
    }

    pub(crate) fn on_written(&mut self, answer: Result<Box<NodeCapability>, ApiError>, now: Now) {
        self.written = self.sending.take().zip(answer.ok().as_deref().map(Snapshot::from));
        match self.written {
            Some(_) => self.retry.reset(),
            None => self.retry.back_off(now.uptime),
        }
        self.notice_overwrite(now);
    }

    /// A write that timed out, even an earlier sidecar's, can still land after a later one.
    fn notice_overwrite(&mut self, now: Now) {
        let watched = &self.watched;
        let is_overwritten = |(_, answer): &mut (_, Snapshot)| {
            watched.version > answer.version && watched.status != answer.status
        };
        if self.written.take_if(is_overwritten).is_some() {
            self.retry.back_off(now.uptime);
        }
    }

    /// Asks for a write if one is needed and due. Says whether `wanted` is stored.
    pub(crate) fn publish(
        &mut self,
        wanted: NodeCapabilityStatus,
        now: Now,
        requests: &mut Vec<Request>,
    ) -> bool {
        if self.written.as_ref().is_some_and(|(sent, _)| *sent == wanted) {
            return true;
        }
        if self.sending.is_none() && self.retry.is_due(now.uptime) {
            self.written = None;
            self.sending = Some(wanted.clone());
            requests.push(Request::WriteStatus(wanted.into()));
        }
        false
    }

    /// Lets the next write go without waiting out an earlier failure.
    pub(crate) fn skip_backoff(&mut self) {
        self.retry.reset();
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.retry.deadline()
    }
}
