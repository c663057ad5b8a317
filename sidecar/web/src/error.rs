//! Why a request has brought nothing of use.

use refit_api::Reason;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

impl Error {
    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self { reason: Reason::FetchFailed, message: message.into() }
    }

    pub(crate) fn bad_artifact(message: impl Into<String>) -> Self {
        Self { reason: Reason::BadArtifact, message: message.into() }
    }

    pub(crate) fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {self}"), ..self }
    }
}

/// The innermost cause of an HTTP error. The outer ones say little, and quote the URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    causes.last().unwrap_or(&error).to_string()
}
