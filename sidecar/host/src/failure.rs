//! Why a change failed, in the words that a task's status takes.

use std::{error::Error, io};

use refit_api::{Forbidden, Message, Reason};
pub(crate) use refit_archive::size;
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

/// The innermost cause of an HTTP error. The outer ones say little, and quote the URL.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().unwrap_or(&error).to_string()
}
