//! What a task asks of the host: first what needs no claim, and then the change.

use std::time::Duration;

use refit_api::{
    Content, Disruption, MAX_PLUGINS, Operation, PluginName, Reason, Secrets, SyncTask,
};

use super::{Call, Context, Run, Stored, Work};
use crate::{ApiError, Failure, Now, Order, Ready, Request};

const PROGRESS_EVERY: Duration = Duration::from_secs(30);

impl Run {
    /// Whether the host is being changed, or may be in the middle of a change.
    pub(crate) fn is_applying(&self) -> bool {
        matches!(self.work, Work::CutShort | Work::Applying { .. })
    }

    /// Whether this sidecar began the running change, which is then counted in the claim's
    /// `starts`.
    pub(crate) fn is_in_attempt(&self) -> bool {
        matches!(self.work, Work::Applying { is_resumed: false, .. })
    }

    /// The plugin for whose change the node's pods are being evicted.
    pub(crate) fn draining_for(&self) -> Option<&PluginName> {
        let Stored::Task(task) = &self.stored else { return None };
        task.changes().filter(|_| task.status.as_ref().is_some_and(|it| it.awaits_drain))
    }

    pub(crate) fn is_collecting(&self) -> bool {
        matches!(self.work, Work::Preparing { .. })
            && matches!(&self.stored, Stored::Task(it) if it.spec.operation == Operation::Inventory)
    }

    pub(crate) fn on_revision(&mut self, answer: Result<Box<Content>, ApiError>, now: Now) {
        self.call = None;
        let failure = |reason, cause: &str| {
            let message = format!("the task's ControllerRevision {cause}");
            Work::Prepared(Err(Failure::new(reason, message)))
        };
        self.work = match answer {
            Ok(content) => Work::Read(content),
            Err(ApiError::NotFound) => failure(Reason::FetchFailed, "does not exist"),
            Err(ApiError::Refused(why)) => {
                failure(Reason::FetchFailed, &format!("cannot be read: {why}"))
            }
            Err(ApiError::Malformed(why)) => {
                failure(Reason::Unsupported, &format!("needs a newer sidecar on this node: {why}"))
            }
            Err(ApiError::Conflict | ApiError::Unavailable) => {
                self.retry.back_off(now.uptime);
                Work::Unstarted
            }
        };
    }

    pub(crate) fn on_progress(&mut self, fetched_bytes: u64) {
        if let Work::Preparing { bytes, .. } = &mut self.work {
            *bytes = fetched_bytes;
        }
    }

    pub(crate) fn on_prepared(&mut self, result: Result<Ready, Failure>) {
        self.work = Work::Prepared(result);
    }

    pub(crate) fn on_applied(&mut self) {
        self.work = Work::Applied;
    }

    pub(crate) fn on_nothing_to_resume(&mut self) {
        self.work = Work::Unstarted;
    }

    /// Says whether the run waits for the host. None of this needs the API server.
    pub(super) fn wait_for_host(&mut self, cx: &mut Context) -> bool {
        if matches!(self.work, Work::CutShort)
            && let Some(claim) = &cx.record.claim
            && let Some(plugin) = claim.changes().cloned()
        {
            cx.requests.push(Request::Resume { plugin, revision: claim.goal.clone() });
            self.work = Work::Applying { is_resumed: true, is_cancelled: false };
        }
        let Work::Applying { is_cancelled, .. } = &mut self.work else { return false };
        if !*is_cancelled && cx.inbox.revokes(&self.id.name) {
            *is_cancelled = true;
            cx.requests.push(Request::CancelInstall);
        }
        true
    }

    /// Gets everything ready that needs no claim. `None` while that is under way.
    pub(super) fn prepare(
        &mut self,
        task: &SyncTask,
        cx: &mut Context,
    ) -> Option<Result<Ready, Failure>> {
        let spec = &task.spec;
        let next_report = cx.now.uptime + PROGRESS_EVERY;
        let request = match &mut self.work {
            Work::Unstarted => match (refusal(task, cx), &spec.revision, task.changes()) {
                (Some(failure), ..) => return Some(Err(failure)),
                (None, Some(revision), _) => {
                    self.call(Call::Read, Request::ReadRevision(revision.clone()), cx);
                    return None;
                }
                (None, None, Some(plugin)) if spec.disruption != Disruption::None => {
                    Request::PrepareRemoval(plugin.clone())
                }
                _ if spec.operation == Operation::Inventory => Request::PrepareInventory {
                    base: self.dispatch.as_ref().and_then(|it| it.inventory_base.clone()),
                },
                _ => return Some(Ok(Ready::Change(Disruption::None))),
            },
            Work::Read(content) => match unseal(task, cx) {
                Ok(secrets) => Request::Prepare(Box::new(Order {
                    plugin: spec.plugin.clone()?,
                    revision: spec.revision.clone()?,
                    content: (**content).clone(),
                    variant: spec.variant,
                    labels: spec.labels.clone(),
                    disruption: spec.disruption,
                    mirrors: spec.mirrors.clone(),
                    supply: self.dispatch.as_ref().and_then(|it| it.supply.clone()),
                    secrets,
                    class: cx.class(),
                })),
                Err(failure) => return Some(Err(failure)),
            },
            Work::Preparing { bytes, report_at } if *report_at <= cx.now.uptime => {
                *report_at = next_report;
                let bytes = *bytes;
                let reported = task.status.as_ref().map_or(0, |status| status.fetched_bytes);
                if bytes > 0 && bytes != reported {
                    self.write(task.clone().into(), cx, |status| status.fetched_bytes = bytes);
                }
                return None;
            }
            Work::Prepared(result) => return Some(result.clone()),
            Work::CutShort | Work::Preparing { .. } | Work::Applying { .. } | Work::Applied => {
                return None;
            }
        };
        cx.requests.push(request);
        self.work = Work::Preparing { bytes: 0, report_at: next_report };
        None
    }

    pub(super) fn apply(&mut self, task: &SyncTask, cx: &mut Context) {
        if let Some(claim) = &mut cx.record.claim {
            claim.starts += 1;
        }
        self.work = Work::Applying { is_resumed: false, is_cancelled: false };
        cx.requests.push(match (task.spec.operation, task.spec.plugin.clone()) {
            (Operation::Install, _) => Request::Install { keep: task.spec.keep.clone() },
            (Operation::Remove, Some(plugin)) => Request::Remove(plugin),
            (_, Some(plugin)) => Request::Verify(vec![plugin]),
            (_, None) => Request::Verify(cx.host.keys().cloned().collect()),
        });
    }

    pub(super) fn discard(&self, cx: &mut Context) {
        if matches!(self.work, Work::Preparing { .. } | Work::Prepared(Ok(_))) {
            cx.requests.push(Request::Discard);
        }
    }
}

/// Why this node will not take the task, whatever its revision holds.
fn refusal(task: &SyncTask, cx: &Context) -> Option<Failure> {
    let plugin = task.spec.plugin.as_ref()?;
    let is_installed = cx.host.contains_key(plugin);
    let unsupported = |message: String| Some(Failure::new(Reason::Unsupported, message));
    match task.spec.operation {
        Operation::Verify if !is_installed => unsupported(format!("the node has no {plugin}")),
        Operation::Install if !is_installed && cx.host.len() >= MAX_PLUGINS => unsupported(
            format!("the node has {MAX_PLUGINS} plugins, which is the most; remove one"),
        ),
        Operation::Install => {
            let forbidden = cx.settings.guardrails.check_class(cx.class(), plugin).err()?;
            Some(Failure::new(Reason::Forbidden, forbidden.to_string()))
        }
        _ => None,
    }
}

/// Opens the task's secrets. It fails as `FetchFailed` because the operator retries that, and seals
/// the next task to the key that the node has by then.
fn unseal(task: &SyncTask, cx: &Context) -> Result<Secrets, Failure> {
    let Some(sealed) = &task.spec.sealed else { return Ok(Secrets::default()) };
    let opened = cx.identity.key.open(sealed);
    opened.map_err(|error| Failure::new(Reason::FetchFailed, error.to_string()))
}
