//! What can go wrong with an inventory.

/// Why an inventory cannot be sent, or an answer or a snapshot cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is too large (over {limit} bytes); have the plugins' collectors print less")]
    TooLarge { limit: usize },
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    #[error("its content does not have the hash that it claims")]
    WrongHash,
    #[error("it does not lead from the stored inventory to the hash that it claims")]
    BrokenChain,
}

impl Error {
    pub(crate) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}
