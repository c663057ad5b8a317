//! Revisions: what reaches the host, in one spelling, named by its hash.

mod content;
mod download;
mod hidden;
mod resolve;
mod secrets;
mod stored;

pub use self::{content::*, download::*, resolve::*, secrets::*, stored::*};
