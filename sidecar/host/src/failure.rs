//! Why a change failed, in the words that a task's status takes.

use std::io;

use refit_api::{Forbidden, Message, Reason};
pub(crate) use refit_archive::size;
pub(crate) use refit_web::root_cause;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: Message,
}

impl Failure {
    pub(crate) fn new(reason: Reason, message: impl Into<Message>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn bad_artifact(message: impl Into<Message>) -> Self {
        Self::new(Reason::BadArtifact, message)
    }

    pub(crate) fn unsupported(message: impl Into<Message>) -> Self {
        Self::new(Reason::Unsupported, message)
    }

    pub(crate) fn unavailable(message: impl Into<Message>) -> Self {
        Self::new(Reason::FetchFailed, message)
    }

    pub(crate) fn unwritable(error: io::Error) -> Self {
        Self::new(Reason::WriteFailed, format!("cannot write to the state folder: {error}"))
    }

    pub(crate) fn about(self, subject: &str) -> Self {
        Self::new(self.reason, format!("{subject}: {}", self.message))
    }
}

/// An I/O error that nothing has explained otherwise comes from the node's own disk.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(Reason::WriteFailed, error.to_string()))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

impl From<refit_archive::Error> for Failure {
    fn from(error: refit_archive::Error) -> Self {
        Self::bad_artifact(error.to_string())
    }
}

impl From<Forbidden> for Failure {
    fn from(forbidden: Forbidden) -> Self {
        Self::new(Reason::Forbidden, forbidden.to_string())
    }
}

impl From<refit_web::Error> for Failure {
    fn from(refit_web::Error { reason, message }: refit_web::Error) -> Self {
        Self::new(reason, message)
    }
}
