//! Why a file is not edited. Trying again helps with none of these.

/// The largest file that is edited.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error(
        "an edited file may have at most {} MiB; use a drop-in file, or replace the whole file",
        MAX_BYTES >> 20
    )]
    TooLarge,
    #[error("line {line}: {cause}; use a drop-in file, or replace the whole file")]
    Excessive { line: usize, cause: String },
    #[error("line {line}: not valid {format}: {cause}; repair the file, or correct the format")]
    Syntax { format: &'static str, line: usize, cause: String },
    #[error("line {line}: {key} is {found}, where {needed} is needed; correct the key")]
    WrongKind { line: usize, key: String, found: &'static str, needed: &'static str },
    #[error("line {line}: {cause}, so it is unclear what to edit; {remedy}")]
    Ambiguous { line: usize, cause: &'static str, remedy: &'static str },
    #[error("{key}: {cause}; give it another value")]
    Value { key: String, cause: &'static str },
    #[error(
        "line {line}: {key} cannot be changed without changing what the rest of the file means; \
         write that part more plainly, or replace the whole file"
    )]
    Entangled { line: usize, key: String },
}
