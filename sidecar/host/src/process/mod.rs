//! Commands: argv with no shell, a clean environment, and no process left behind.

mod child;
mod command;
mod output;
mod refusal;
pub(crate) mod shim;
mod tool;

pub(crate) use child::{PATH, Process};
pub(crate) use command::Command;
pub(crate) use output::Tail;
pub(crate) use tool::{Output, Tools};
