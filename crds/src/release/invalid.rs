//! Why a spec is refused.

/// A spec that cannot be rolled out, and the field to blame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec{}{field}: {cause}", if field.is_empty() { "" } else { "." })]
pub struct InvalidSpec {
    field: String,
    cause: String,
}

impl InvalidSpec {
    pub fn new(field: impl ToString, cause: impl ToString) -> Self {
        Self { field: field.to_string(), cause: cause.to_string() }
    }

    /// For a cause that no one field is to blame for.
    pub fn whole(cause: impl ToString) -> Self {
        Self::new("", cause)
    }

    pub(crate) fn in_variant(self, index: usize) -> Self {
        Self { field: format!("variants[{index}].{}", self.field), ..self }
    }
}
