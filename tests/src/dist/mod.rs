//! `make dist`: all that it takes to install Refit with no checkout, and its publication.

mod archives;
mod bill;
mod folder;
mod publish;

pub use self::archives::write as write_archives;
pub use self::folder::{chart_in, write};
pub use self::publish::Destination;
