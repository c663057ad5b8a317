//! What a run knows of its task, and the calls that it has under way.

use std::time::Duration;

use refit_api::{Content, Dispatch, NodeClass, SyncTask, SyncTaskStatus, TaskPhase};

use crate::{
    Failure, Identity, Now, OnHost, Ready, Record, Request, Settings, answer::TaskId, inbox::Inbox,
    retry::Retry,
};

pub(crate) struct Run {
    pub(super) id: TaskId,
    /// `None` if the run resumes the claim in the record.
    pub(super) dispatch: Option<Dispatch>,
    pub(super) is_verified: bool,
    pub(super) commitment: Commitment,
    pub(super) began: Duration,
    pub(super) stored: Stored,
    pub(super) work: Work,
    pub(super) call: Option<Call>,
    pub(super) is_announced: bool,
    /// Whether a write has met a conflict since the last one that was stored.
    pub(super) has_conflicted: bool,
    pub(super) retry: Retry,
}

/// How far the node is committed to the task. Once anything was sent, the run must reach its end
/// whatever the inbox says.
#[derive(PartialEq)]
pub(super) enum Commitment {
    None,
    /// A claim or a receipt was sent for this resource version, and it is not known whether that
    /// was stored.
    Sent(Option<String>),
    Claimed,
}

pub(super) enum Stored {
    Unknown,
    Task(Box<SyncTask>),
    Gone,
}

/// The one API call that is under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Read,
    Write,
}

pub(super) enum Work {
    /// An earlier sidecar may have left the change with the host.
    CutShort,
    Unstarted,
    Read(Box<Content>),
    Preparing {
        bytes: u64,
        report_at: Duration,
    },
    Prepared(Result<Ready, Failure>),
    Applying {
        is_resumed: bool,
        is_cancelled: bool,
    },
    Applied,
}

impl Work {
    pub(super) fn deadline(&self) -> Option<Duration> {
        match self {
            Self::Preparing { report_at, .. } => Some(*report_at),
            _ => None,
        }
    }
}

/// The rest of the agent, as a run sees it.
pub(crate) struct Context<'a> {
    pub(crate) identity: &'a Identity,
    pub(crate) settings: &'a Settings,
    pub(crate) inbox: &'a Inbox,
    pub(crate) host: &'a OnHost,
    pub(crate) is_reverting: bool,
    pub(crate) now: Now,
    pub(crate) record: &'a mut Record,
    pub(crate) requests: &'a mut Vec<Request>,
}

impl Context<'_> {
    pub(super) fn class(&self) -> NodeClass {
        self.inbox.spec().and_then(|spec| spec.class).unwrap_or(self.identity.class)
    }
}

impl Run {
    pub(super) fn write(
        &mut self,
        mut task: Box<SyncTask>,
        cx: &mut Context,
        change: impl FnOnce(&mut SyncTaskStatus),
    ) {
        change(task.status.get_or_insert_default());
        let phase = task.phase();
        if phase != TaskPhase::Pending && self.commitment == Commitment::None {
            self.commitment = Commitment::Sent(task.metadata.resource_version.clone());
        }
        if let Some(node) = cx.inbox.spec().filter(|_| phase.is_final()) {
            cx.identity.key.sign_receipt(&node.system_uuid, &mut task);
        }
        self.call(Call::Write, Request::WriteTask(task), cx);
    }

    pub(super) fn call(&mut self, call: Call, request: Request, cx: &mut Context) {
        self.call = Some(call);
        cx.requests.push(request);
    }
}
