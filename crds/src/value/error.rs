//! Why a value is refused.

/// A value that is not what its field takes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} {rule}")]
pub struct BadValue {
    value: String,
    rule: &'static str,
}

impl BadValue {
    pub(super) fn new(value: impl ToString, rule: &'static str) -> Self {
        Self { value: value.to_string(), rule }
    }
}
