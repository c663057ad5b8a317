//! Sends a plan's actions, most urgent first, and backs off from the objects whose writes fail.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, future::ready, stream};
use refit_api::{Message, PluginName};
use refit_planner::{Action, Cache, Change, Key, Report};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::{executor::Executor, lease::Fence, penalties::Penalties};

/// How many writes are in flight together. At least that many of each plan are sent, so that a
/// storm of bad news cannot stop all writing.
const WRITES_AT_ONCE: usize = 32;

pub(crate) struct Writer {
    pub(crate) executor: Executor,
    pub(crate) fence: Fence,
    pub(crate) penalties: Penalties,
    /// When a node was last told to do something.
    pub(crate) dispatched_at: Option<Instant>,
    /// The refused write that the planner has been told of, for each release.
    refused: BTreeMap<PluginName, Message>,
}

#[derive(Default)]
pub(crate) struct Sent {
    pub(crate) written: Vec<Change>,
    pub(crate) deleted: Vec<Key>,
    /// When to plan again for the actions that are left.
    pub(crate) again_at: Option<Instant>,
}

impl Writer {
    pub(crate) fn new(executor: Executor, fence: Fence) -> Self {
        Self {
            executor,
            fence,
            penalties: Penalties::default(),
            dispatched_at: None,
            refused: BTreeMap::new(),
        }
    }

    /// Tells the planner of refused writes, so that a release can show why it is stuck. True if any
    /// refusal has changed.
    pub(crate) fn tell_refusals(&mut self, actions: &[Action], cache: &mut Cache) -> bool {
        let refusal = |action: &Action| {
            let release = action.needed_by()?;
            Some((release.clone(), self.penalties.refusal(&action.target())?.clone()))
        };
        let now = actions.iter().filter_map(refusal).collect();
        let before = std::mem::replace(&mut self.refused, now);
        for release in before.keys().chain(self.refused.keys()) {
            let cause = self.refused.get(release).cloned();
            cache.fleet.report(Report::Refusal { release: release.clone(), cause });
        }
        before != self.refused
    }

    /// `cache` is what the actions were planned on. Once `outdated` or after `send_for`, no more
    /// are sent. It returns with none in flight, so that the next plan can rest on their answers.
    pub(crate) async fn send(
        &mut self,
        actions: Vec<Action>,
        cache: &Cache,
        outdated: &CancellationToken,
        send_for: Duration,
    ) -> Sent {
        let (now, mut sent) = (Instant::now(), Sent::default());
        self.penalties.prune(now);
        let is_due = |(key, _): &(Key, Action)| {
            let until = self.penalties.until(key, now);
            sent.again_at = sent.again_at.into_iter().chain(until).min();
            until.is_none()
        };
        let is_fresh =
            |index| index < WRITES_AT_ONCE || !outdated.is_cancelled() && now.elapsed() < send_for;
        let executor = &self.executor;
        let due = actions.into_iter().map(|action| (action.target(), action)).filter(is_due);
        let answers: Vec<_> = stream::iter(due.enumerate())
            .take_while(|(index, _)| ready(self.fence.is_open() && is_fresh(*index)))
            .map(|(_, (key, action))| {
                if matches!(action, Action::WriteNodeCapability { urgent: true, .. }) {
                    self.dispatched_at = Some(Instant::now());
                }
                async move { (key, executor.apply(action, cache).await) }
            })
            .buffer_unordered(WRITES_AT_ONCE)
            .collect()
            .await;
        if answers.is_empty() {
            return sent;
        }

        for (key, result) in answers {
            match result {
                Ok(Some(change)) if cache.is_news(&change) => sent.written.push(change),
                // A write that changed nothing must not be planned again at once.
                Ok(Some(_)) => self.penalties.impose(key, Instant::now(), None),
                Ok(None) => sent.deleted.push(key),
                Err(error) => {
                    let refusal = diagnose(&key, &error, self.penalties.is_repeat(&key));
                    self.penalties.impose(key, Instant::now(), refusal);
                }
            }
        }
        Sent { again_at: Some(now), ..sent }
    }
}

/// Logs a failed write, and gives its cause if trying again is unlikely to help.
fn diagnose(Key(kind, name): &Key, error: &kube::Error, is_repeat: bool) -> Option<Message> {
    let status = if let kube::Error::Api(status) = error { Some(status) } else { None };
    // Another write got there first, and the watch is about to show it.
    if !is_repeat && status.is_some_and(|status| matches!(status.code, 404 | 409)) {
        debug!(?kind, name, %error, "a write was overtaken");
        return None;
    }
    warn!(?kind, name, %error, "a write failed");
    let status = status.filter(|status| matches!(status.code, 400 | 403 | 409 | 413 | 422))?;
    Some(format!("the API server refuses a write: {}", status.message).into())
}
